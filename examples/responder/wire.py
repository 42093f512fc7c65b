"""RoCEv2 packets on a UDP socket, and the connection that the grader expects."""

import socket
import struct
import sys
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Iterator

ADDRESS, PEER, PORT = "127.0.0.77", "127.0.0.78", 4791
QPN, PEER_QPN = 0x22, 0x11
FIRST_PSN = 0xFFFFFA  # so that it soon wraps
PKEY = 0xFFFF
MTU = 1024
RKEY, REGION_START, REGION_LENGTH = 0x100, 0x10000, 16384


class Opcode(IntEnum):
    WRITE_FIRST = 0x06
    WRITE_MIDDLE = 0x07
    WRITE_LAST = 0x08
    WRITE_ONLY = 0x0A
    READ = 0x0C
    READ_FIRST = 0x0D  # this and the next three are responses
    READ_MIDDLE = 0x0E
    READ_LAST = 0x0F
    READ_ONLY = 0x10
    ACK = 0x11


class Syndrome(IntEnum):
    ACK = 0x1F
    NAK_SEQUENCE = 0x60
    NAK_INVALID = 0x61
    NAK_ACCESS = 0x62


BTH = struct.Struct(">BBHII")
RETH = struct.Struct(">QII")
ICRC_LENGTH = 4
MASK24 = 0xFFFFFF


@dataclass
class Request:
    """A packet's fields. Nothing about them has been checked."""

    opcode: int
    version: int
    pkey: int
    qpn: int
    ack_wanted: bool
    psn: int
    icrc_ok: bool
    payload: bytes = b""
    # From the RETH, which only a READ and the first packet of a WRITE have.
    address: int = 0
    rkey: int = 0
    length: int = 0


def icrc(source: str, source_port: int, dest: str, packet: bytes) -> bytes:
    """Return the ICRC of a packet, given from its BTH to its padding."""
    udp_length = 8 + len(packet) + ICRC_LENGTH
    # What a router may change counts as ones. Both ends send ID 0, and set DF.
    ip = struct.pack(">BBHHHBBH", 0x45, 0xFF, 20 + udp_length, 0, 0x4000, 0xFF, 17, 0xFFFF)
    ip += socket.inet_aton(source) + socket.inet_aton(dest)
    udp = struct.pack(">HHHH", source_port, PORT, udp_length, 0xFFFF)
    covered = b"\xff" * 8 + ip + udp + packet[:4] + b"\xff" + packet[5:]
    return struct.pack("<I", zlib.crc32(covered))


def parse(datagram: bytes, source: str, source_port: int) -> Request | None:
    """Return a datagram's fields, or None if it is too short to have them."""
    packet, trailer = datagram[:-ICRC_LENGTH], datagram[-ICRC_LENGTH:]
    if len(packet) < BTH.size:
        return None
    opcode, flags, pkey, qpn, psn = BTH.unpack_from(packet)
    request = Request(
        opcode, version=flags & 0xF, pkey=pkey, qpn=qpn & MASK24,
        ack_wanted=bool(psn >> 31), psn=psn & MASK24,
        icrc_ok=trailer == icrc(source, source_port, ADDRESS, packet),
    )
    pad = flags >> 4 & 3
    rest = packet[BTH.size:len(packet) - pad]
    if opcode in (Opcode.WRITE_FIRST, Opcode.WRITE_ONLY, Opcode.READ):
        if len(rest) < RETH.size:
            return None
        request.address, request.rkey, request.length = RETH.unpack_from(rest)
        rest = rest[RETH.size:]
    request.payload = rest
    return request


class Wire:
    """The responder's socket."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        # With DF set, Linux sends ID 0 from a socket that is not connected.
        ip_mtu_discover, ip_pmtudisc_do = 10, 2
        self.socket.setsockopt(socket.IPPROTO_IP, ip_mtu_discover, ip_pmtudisc_do)
        try:
            self.socket.bind((ADDRESS, PORT))
        except OSError as error:
            sys.exit(f"cannot listen on {ADDRESS}:{PORT}: {error}; is another responder running?")

    def requests(self) -> Iterator[Request]:
        while True:
            datagram, (source, source_port) = self.socket.recvfrom(65536)
            if request := parse(datagram, source, source_port):
                yield request

    def send(self, opcode: Opcode, psn: int, body: bytes) -> None:
        """Send what follows a BTH: an AETH, data or both."""
        pad = -len(body) % 4
        packet = BTH.pack(opcode, pad << 4, PKEY, PEER_QPN, psn & MASK24) + body + bytes(pad)
        self.socket.sendto(packet + icrc(ADDRESS, PORT, PEER, packet), (PEER, PORT))


def aeth(syndrome: Syndrome, msn: int) -> bytes:
    return struct.pack(">I", syndrome << 24 | msn & MASK24)
