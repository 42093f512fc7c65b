package rsocket

import (
	"encoding/binary"
	"net"
	"os"
	"syscall"

	"github.com/gorxe/gorxe/rxe"
)

// outgoing is the stream to the peer. Write posts only what the peer has room for, so nothing is ever queued here.
type outgoing struct {
	waiting
	busy  bool // a Write is under way
	ended bool // by CloseWrite or Close

	staging

	table *rxe.MR // where the peer writes its offers
	// targets is what is left of each offer. It is a copy, since the peer can change the table at any time.
	targets     [tableLen]extent
	current     int    // the target that is being filled
	latest      int    // the target that was offered last
	sent, limit uint16 // counts of data messages, which wrap
}

// maxMessage is the most data in one message. The reader sees none of it until all has come.
const maxMessage = 64 << 10

// extend takes a credit message, whose WRITE of length bytes may have put an offer in the table.
// The peer can never be more than its first credits ahead.
func (out *outgoing) extend(limit uint16, length int, most uint16) error {
	had := out.limit - out.sent
	has := limit - out.sent
	if has < had || has > most {
		return violation("it changed our credits from %d to %d, and began with %d", had, has, most)
	}
	out.limit = limit
	out.changed.Broadcast()
	next := (out.latest + 1) % tableLen
	switch {
	case length == 0:
		return nil
	case length != extentLen:
		return violation("it wrote %d bytes to our table, where an entry has %d", length, extentLen)
	case out.targets[next].Length > 0:
		return violation("it offered a buffer in place of one that is not yet full")
	}
	offer := parseExtent(binary.LittleEndian, out.table.Bytes()[next*extentLen:])
	if err := offer.checkBuffer(); err != nil {
		return err
	}
	out.targets[next] = offer
	out.latest = next
	return nil
}

// room returns how many bytes the next message can hold.
func (c *Conn) room() int {
	out := &c.out
	// librdmacm grants a credit for every receive, and posts more only inside its calls. So a few are kept for
	// our other messages, or they would hold up data for as long as its program is busy elsewhere.
	spare := min(c.peer.Credits/4, 8)
	if out.limit-out.sent <= spare || out.messages == maxData {
		return 0
	}
	return min(int(min(out.targets[out.current].Length, maxMessage)), out.room())
}

// Write implements net.Conn. It waits while the peer's buffer is full, and returns before the data is acknowledged.
// The bytes of one Write stay together, whatever other goroutines write.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.awaitWritable(func() bool { return !c.out.busy }); err != nil {
		return 0, c.opError("write", err)
	}
	c.out.busy = true
	for n < len(p) && err == nil {
		var sent int
		sent, err = c.writeMessage(p[n:])
		n += sent
	}
	c.out.busy = false
	c.out.changed.Broadcast()
	return n, c.opError("write", err)
}

func (c *Conn) awaitWritable(ready func() bool) error {
	for out := &c.out; ; out.changed.Wait() {
		switch {
		case c.closed:
			return net.ErrClosed
		case out.expired():
			return os.ErrDeadlineExceeded
		case out.ended || c.peerGone:
			return syscall.EPIPE
		case c.failure != nil:
			return c.failure
		case ready():
			return nil
		}
	}
}

// writeMessage sends the start of p. It lets go of the mutex meanwhile, since posting sends the packets too.
func (c *Conn) writeMessage(p []byte) (n int, err error) {
	out := &c.out
	grow := out.bytes+len(p) > out.size && out.size < c.config.WriteBuffer
	if err := c.awaitWritable(func() bool { return c.room() > 0 && (!grow || out.messages == 0) }); err != nil {
		return 0, err
	}
	if grow {
		c.growStaging()
	}
	n = min(len(p), c.room())
	offset := out.reserve(n)
	target := &out.targets[out.current]
	to := target.Remote
	target.Remote = to.Add(n)
	target.Length -= uint32(n)
	if target.Length == 0 {
		out.current = (out.current + 1) % tableLen
	}
	out.sent++

	c.mu.Unlock()
	err = c.postData(p[:n], offset, to)
	c.mu.Lock()
	if err == nil {
		return n, nil
	}
	if ended := c.link.Err(); ended != nil {
		// This error is only an effect. serve is about to record the first cause.
		return 0, c.awaitWritable(func() bool { return false })
	}
	c.fail(err)
	return 0, err
}

func (c *Conn) postData(data []byte, offset int, to rxe.Remote) error {
	staged, err := c.stage(data, offset)
	if err != nil {
		return err
	}
	m := kindData | message(len(data))
	return c.link.QP().PostSend(rxe.SendWR{ID: uint64(m), Op: rxe.OpWriteImm, Imm: uint32(m), SGEs: []rxe.SGE{staged}, Remote: to})
}
