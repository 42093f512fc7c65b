"""Sends back all that it is sent, a microsecond at a time."""

import sys

from gorxe_stream import GorxeStream

link = GorxeStream(sys.argv[1])
now = 0
while not link.closed:
    now += 1000
    _, frames = link.tick(now)
    for frame in frames:
        link.send(frame)
