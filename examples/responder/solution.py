"""An RC responder with WRITE and READ. It passes every stage."""

from wire import (
    FIRST_PSN, MASK24, MTU, PKEY, QPN, REGION_LENGTH, REGION_START, RKEY,
    Opcode, Request, Syndrome, Wire, aeth,
)

STARTS = (Opcode.WRITE_FIRST, Opcode.WRITE_ONLY, Opcode.READ)
CONTINUES = (Opcode.WRITE_MIDDLE, Opcode.WRITE_LAST)


class Refusal(Exception):
    def __init__(self, syndrome: Syndrome) -> None:
        self.syndrome = syndrome


def is_for_us(request: Request) -> bool:
    reliable = request.opcode >> 5 == 0
    same_partition = request.pkey & 0x7FFF == PKEY & 0x7FFF
    return reliable and same_partition and request.version == 0 and request.qpn == QPN


def offset_of(request: Request) -> int:
    """Return where in the region a request's range starts, if its key grants that range."""
    offset = request.address - REGION_START
    granted = request.rkey == RKEY and 0 <= offset <= REGION_LENGTH - request.length
    if request.length > 0 and not granted:
        raise Refusal(Syndrome.NAK_ACCESS)
    return offset


class Responder:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.memory = bytearray(REGION_LENGTH)
        self.expected = FIRST_PSN
        self.msn = 0
        self.offset = 0  # where the WRITE in progress goes on
        self.remaining = 0  # and how many bytes it still has to bring
        self.gap_reported = False
        self.failed = False

    def handle(self, request: Request) -> None:
        if self.failed or not request.icrc_ok or not is_for_us(request):
            return
        ahead = (request.psn - self.expected) & MASK24
        if ahead == 0:
            self.gap_reported = False
            try:
                self.execute(request)
            except Refusal as refusal:
                self.answer(request.psn, refusal.syndrome)
                self.failed = True
        elif ahead >= 1 << 23:  # half of all PSNs count as behind
            self.repeat(request)
        elif not self.gap_reported:
            self.answer(self.expected, Syndrome.NAK_SEQUENCE)
            self.gap_reported = True

    def execute(self, request: Request) -> None:
        if request.opcode not in (CONTINUES if self.remaining else STARTS):
            raise Refusal(Syndrome.NAK_INVALID)
        if request.opcode == Opcode.READ:
            offset = offset_of(request)
            self.msn += 1
            self.expected += self.read(request, offset)
        else:
            self.write(request)
            self.expected += 1

    def write(self, request: Request) -> None:
        if request.opcode in STARTS:
            self.offset, self.remaining = offset_of(request), request.length
        size = len(request.payload)
        last = request.opcode in (Opcode.WRITE_LAST, Opcode.WRITE_ONLY)
        if size != min(self.remaining, MTU) or last != (self.remaining <= MTU):
            raise Refusal(Syndrome.NAK_INVALID)
        self.memory[self.offset:self.offset + size] = request.payload
        self.offset += size
        self.remaining -= size
        if last:
            self.msn += 1
        if request.ack_wanted:
            self.answer(request.psn, Syndrome.ACK)

    def read(self, request: Request, offset: int) -> int:
        """Send a READ's responses, and return how many PSNs they took."""
        data = bytes(self.memory[offset:offset + request.length])
        pieces = [data[i:i + MTU] for i in range(0, len(data), MTU)] or [b""]
        opcodes = [Opcode.READ_FIRST, *[Opcode.READ_MIDDLE] * (len(pieces) - 2), Opcode.READ_LAST]
        if len(pieces) == 1:
            opcodes = [Opcode.READ_ONLY]
        for i, (opcode, piece) in enumerate(zip(opcodes, pieces)):
            header = b"" if opcode == Opcode.READ_MIDDLE else aeth(Syndrome.ACK, self.msn)
            self.wire.send(opcode, request.psn + i, header + piece)
        return len(pieces)

    def repeat(self, request: Request) -> None:
        """Answer a duplicate. Reading twice does no harm, but writing twice would."""
        if request.opcode != Opcode.READ:
            self.answer(request.psn, Syndrome.ACK)
            return
        try:
            self.read(request, offset_of(request))
        except Refusal:
            pass  # a late duplicate must not end the connection

    def answer(self, psn: int, syndrome: Syndrome) -> None:
        self.wire.send(Opcode.ACK, psn, aeth(syndrome, self.msn))


if __name__ == "__main__":
    responder = Responder(Wire())
    for request in responder.wire.requests():
        responder.handle(request)
