"""Prints the answers of RDMA netlink to messages that are wrong in some way. Run it with no privileges."""
import errno
import socket
import struct

NETLINK_RDMA, DEVICES = 20, 5 << 10
REQUEST, MULTI, ACK, DUMP = 1, 2, 4, 0x300
ERROR, DONE = 2, 3
GET, SET, NEW_LINK, DELETE_LINK, PORT, SYSTEM, SUMMARY, QP, CQ, CHARDEV, STATISTICS = 1, 2, 3, 4, 5, 6, 9, 10, 12, 15, 17


def attribute(kind: int, value: bytes, length: int = 0) -> bytes:
    return struct.pack("HH", length or 4 + len(value), kind) + value + bytes(-len(value) % 4)


def number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("I", value))


def message(kind: int, body: bytes = b"", flags: int = REQUEST, length: int = 0, sequence: int = 1) -> bytes:
    return struct.pack("IHHII", length or 16 + len(body), kind, flags, sequence, 0) + body


def answers(request: bytes) -> list[str]:
    """A good request follows the one under test, so that silence needs no waiting."""
    found = []
    dumping = followed = False
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA) as s:
        s.bind((0, 0))
        s.sendto(request, (0, 0))
        s.sendmsg([message(DEVICES + SYSTEM, sequence=2)], [], 0, (0, 0))
        while dumping or not followed:  # Linux may end a dump after it has answered the next request
            data = s.recv(1 << 16)
            while data:
                length, kind, flags, sequence, port = struct.unpack_from("IHHII", data)
                assert port == s.getsockname()[0]
                if sequence == 2:
                    followed = True
                elif kind in (ERROR, DONE):
                    dumping = False
                    code = -struct.unpack_from("i", data, 16)[0]
                    found.append(f"{'error' if kind == ERROR else 'done'} {errno.errorcode.get(code, code)} in {length} bytes")
                else:
                    dumping = bool(flags & MULTI)
                    found.append(f"command {kind - DEVICES} flags {flags}")
                data = data[length + -length % 4:]
    return found


device = number(1, 0)
for name, request in {
    "good": message(DEVICES + GET, device),
    "acknowledged": message(DEVICES + GET, device, REQUEST | ACK),
    "dump": message(DEVICES + GET, b"", REQUEST | ACK | DUMP),
    "two at once": message(DEVICES + GET, device) + message(DEVICES + PORT, device + number(3, 1)),
    "too short": b"\1\2\3",
    "length too small": message(DEVICES + GET, device, length=8),
    "length too large": message(DEVICES + GET, device, length=99),
    "no request": message(DEVICES + GET, device, 0),
    "no request, acknowledged": message(DEVICES + GET, device, ACK),
    "control": message(1, b"", REQUEST | ACK),
    "unknown client": message(9 << 10),
    "unknown command": message(DEVICES + 900),
    "unused command": message(DEVICES + 8),
    "no device": message(DEVICES + GET),
    "absent device": message(DEVICES + GET, number(1, 77)),
    "short attribute": message(DEVICES + GET, attribute(1, b"\0")),
    "long attribute": message(DEVICES + GET, attribute(1, bytes(8))),
    "attribute overruns": message(DEVICES + GET, attribute(1, bytes(4), 64)),
    "unknown attribute": message(DEVICES + GET, device + number(999, 0)),
    "trailing bytes": message(DEVICES + GET, device + b"\1\0\0\0"),
    "no port": message(DEVICES + PORT, device),
    "absent port": message(DEVICES + PORT, device + number(3, 2)),
    "ports of no device": message(DEVICES + PORT, b"", REQUEST | DUMP),
    "dump of what has none": message(DEVICES + SYSTEM, b"", REQUEST | DUMP),
    "summary of no device": message(DEVICES + SUMMARY),
    "QPs of no device": message(DEVICES + QP, b"", REQUEST | DUMP),
    "QPs of an absent port": message(DEVICES + QP, device + number(3, 2), REQUEST | DUMP),
    "QP with no number": message(DEVICES + QP, device + number(3, 1)),
    "absent QP": message(DEVICES + QP, device + number(3, 1) + number(21, 7777)),
    "absent CQ": message(DEVICES + CQ, device + number(61, 7777)),
    "CQ of a port": message(DEVICES + CQ, device + number(3, 1) + number(61, 7777)),
    "no kind of file": message(DEVICES + CHARDEV, device),
    "unknown kind of file": message(DEVICES + CHARDEV, device + attribute(69, b"nothing\0")),
    "verbs of no device": message(DEVICES + CHARDEV, attribute(69, b"uverbs\0")),
    "CM": message(DEVICES + CHARDEV, attribute(69, b"rdma_cm\0")),
    "CM of a device": message(DEVICES + CHARDEV, device + attribute(69, b"rdma_cm\0")),
    "statistics": message(DEVICES + STATISTICS, device + number(3, 1)),
    "statistics of no port": message(DEVICES + STATISTICS, device),
    "statistics of an unknown kind": message(DEVICES + STATISTICS, device + number(3, 1) + number(75, 999)),
    "rename": message(DEVICES + SET, device + attribute(2, b"other\0")),
    "new link": message(DEVICES + NEW_LINK),
    "delete link": message(DEVICES + DELETE_LINK, number(1, 77)),
}.items():
    print(f"{name}: {', '.join(answers(request))}")
