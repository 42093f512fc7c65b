"""A responder that hears everything and answers nothing. README.md has the stages."""

from wire import FIRST_PSN, REGION_LENGTH, Request, Wire


class Responder:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.memory = bytearray(REGION_LENGTH)
        self.expected = FIRST_PSN  # the PSN of the next request
        self.msn = 0  # how many messages are finished

    def handle(self, request: Request) -> None:
        # Stage 4: drop a packet that is damaged, or is not for this QP.
        # Stage 5: compare its PSN with self.expected.
        # Stage 6: refuse it if it breaks a rule.

        # Stage 1: if it asks, answer with self.wire.send(Opcode.ACK, psn, aeth(...)).
        # Stage 2: store a WRITE in self.memory, and answer a READ from there.
        # Stage 3: do the same for messages of several packets, and count them in self.msn.
        print(f"opcode {request.opcode:#04x}, PSN {request.psn}, {len(request.payload)} bytes")


if __name__ == "__main__":
    responder = Responder(Wire())
    for request in responder.wire.requests():
        responder.handle(request)
