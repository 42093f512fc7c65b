package rsocket

import (
	"io"
	"net"
	"os"

	"github.com/gorxe/gorxe/rxe"
)

// incoming is the stream from the peer. Its buffer is a ring, offered half at a time.
type incoming struct {
	waiting
	buffer *rxe.MR
	// Places in the stream, with read <= arrived <= offered.
	read, arrived, offered int64
	// Counts of data messages, which wrap: those that have come, and those that the peer has been told of.
	received, credited uint16
	ended              bool // the peer writes no more
	offer              [extentLen]byte
}

func (in *incoming) size() int64 { return int64(len(in.buffer.Bytes())) }

func (in *incoming) half() int64 { return in.size() / 2 }

func (in *incoming) nextOffer() extent {
	offer := extent{in.buffer.Remote(int(in.offered % in.size())), uint32(in.half())}
	in.offered += in.half()
	return offer
}

// add takes a data message that claims n bytes, and whose WRITE had length.
func (in *incoming) add(n, length int) error {
	switch room := in.offered - in.arrived; {
	case in.ended:
		return violation("it sent data after the end of its stream")
	case n != length:
		return violation("it announced %d bytes of data, but wrote %d", n, length)
	case int64(n) > room:
		return violation("it wrote %d bytes, but had been offered room for %d", n, room)
	}
	in.arrived += int64(n)
	in.received++
	in.changed.Broadcast()
	return nil
}

// grant offers the peer each half of the buffer that has been read, and renews its credits when half are used.
func (c *Conn) grant() {
	in := &c.in
	for c.usable() && !in.ended && c.control < maxControl {
		var offer []byte
		entry := int(in.offered / in.half() % int64(c.peer.Table.Length))
		switch {
		case in.offered-in.read <= in.half():
			offer = in.offer[:]
			in.nextOffer().put(c.peer.tableOrder(), offer)
		case in.received-in.credited < credits/2:
			return
		}
		in.credited = in.received
		c.control++
		c.post(kindCredit|message(in.received+credits), offer, entry*extentLen)
	}
}

// Read implements net.Conn. What arrived before the connection failed can still be read.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for in := &c.in; ; in.changed.Wait() {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case in.expired():
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case in.read < in.arrived || len(p) == 0:
			n := in.take(p)
			n += in.take(p[n:]) // from the start of the ring
			c.grant()
			return n, nil
		case in.ended:
			return 0, io.EOF
		case c.failure != nil:
			return 0, c.opError("read", c.failure)
		}
	}
}

func (in *incoming) take(p []byte) int {
	rest := in.buffer.Bytes()[in.read%in.size():]
	n := copy(p, rest[:min(int64(len(rest)), in.arrived-in.read)])
	in.read += int64(n)
	return n
}
