"""gorxe for a cocotb testbench, or any other in Python: the other end of `--link stream:PATH`.

    link = GorxeStream("gorxe.sock")
    cocotb.start_soon(link.serve(dut.clk, source.send_nowait))  # frames for the design
    link.send(frame)                                            # a frame from it

docs/simulation.md describes what goes over the socket.
"""

from __future__ import annotations

import select
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

# A message starts with a frame's length, or with one of these.
_TIME, _RUN, _RESET = 0x80000001, 0x80000002, 0x80000003
_RUN_FREE = 2**64 - 1


class GorxeStream:
    """A connection to gorxe. Frames are Ethernet with no FCS, or start at the BTH with the option bth."""

    def __init__(self, address: str, patience: float = 60) -> None:
        """Connect to PATH or HOST:PORT, giving gorxe `patience` seconds to start."""
        self.closed = False  #: gorxe has gone
        self._until = 0
        deadline = time.monotonic() + patience
        while True:
            try:
                self._socket = _dial(address)
                return
            except (FileNotFoundError, ConnectionRefusedError) as error:
                if time.monotonic() > deadline:
                    raise ConnectionError(f"start gorxe with --link stream:{address}") from error
                time.sleep(0.02)

    def send(self, frame: bytes) -> None:
        """Send a frame that the design has finished."""
        self._write(struct.pack(">I", len(frame)) + frame)
        if self._until != _RUN_FREE:
            self._until = 0

    def tick(self, now_ns: int) -> tuple[int | None, list[bytes]]:
        """Give gorxe its turn, if that is due. Call it every cycle.

        Returns the PSN of a reset that the tester asks for, or None, and then the frames for the design.
        """
        psn: int | None = None
        frames: list[bytes] = []
        stopped = now_ns >= self._until
        if stopped:
            self._write(struct.pack(">IQ", _TIME, now_ns))
        try:
            while not self.closed and (stopped or self._has_news()):
                (word,) = struct.unpack(">I", self._read(4))
                if word == _RUN:
                    (self._until,) = struct.unpack(">Q", self._read(8))
                    stopped = False
                elif word == _RESET:
                    (psn,) = struct.unpack(">Q", self._read(8))
                    frames.clear()
                else:
                    frames.append(self._read(word))
        except (EOFError, ConnectionError):
            self.close()
        return psn, frames

    async def serve(
        self, clock: Any, on_frame: Callable[[bytes], object], on_reset: Callable[[int], object] | None = None
    ) -> None:
        """Under cocotb, tick at each rising edge of `clock` until gorxe has gone."""
        from cocotb.triggers import RisingEdge  # here, so that the rest needs no cocotb
        from cocotb.utils import get_sim_time

        edge = RisingEdge(clock)
        while not self.closed:
            await edge
            psn, frames = self.tick(int(get_sim_time("ns")))
            if psn is not None:
                if on_reset is None:
                    raise RuntimeError("gorxe asks for a reset; give serve an on_reset, or leave out that option")
                on_reset(psn)
            for frame in frames:
                on_frame(frame)

    def close(self) -> None:
        """Leave the link."""
        self.closed = True
        self._socket.close()

    def _has_news(self) -> bool:
        return self._until == _RUN_FREE and bool(select.select([self._socket], [], [], 0)[0])

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            more = self._socket.recv(length - len(data))
            if not more:
                raise EOFError
            data += more
        return data

    def _write(self, data: bytes) -> None:
        try:
            if not self.closed:
                self._socket.sendall(data)
        except ConnectionError:
            pass  # what gorxe sent before it went is still to be read


def _dial(address: str) -> socket.socket:
    host, colon, port = address.rpartition(":")
    if colon and "/" not in address:
        tcp = socket.create_connection((host.strip("[]"), int(port)))
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tcp
    unix = socket.socket(socket.AF_UNIX)
    try:
        unix.connect(address)
    except OSError:
        unix.close()
        raise
    return unix
