package rsocket

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// The life of a Conn:
//  1. prepare registers its memory and posts its receives, and greet takes the peer's hello.
//  2. start begins serve, a goroutine that takes every completion. Read is in read.go and Write in write.go.
//  3. Close tells the peer, and waits for the acknowledgement. serve ends when the queue pair stops.

const (
	// The device rounds a queue's size up to a power of two.
	sendQueueDepth = 64
	recvQueueDepth = 128

	maxControl = 4                         // credit messages and keep-alives that may be unacknowledged
	reserved   = maxControl + 2            // with a shutdown and a disconnect
	maxData    = sendQueueDepth - reserved // data messages of ours that may be unacknowledged
	credits    = recvQueueDepth - reserved // data messages that the peer may send ahead of serve

	// linger bounds Close. Only a peer that is alive but posts no receives can hold it up so long.
	linger = 30 * time.Second
)

// A Conn is a stream. It is a net.Conn, with CloseWrite.
type Conn struct {
	config Config
	device *rxe.Device
	link   *cm.Conn
	peer   hello
	served chan struct{} // closed when serve has ended

	// Nothing waits while it holds mu, except on a Cond: synctest's time would stop.
	mu        sync.Mutex
	in        incoming
	out       outgoing
	control   int // credit messages and keep-alives that are unacknowledged
	endings   int // the same for shutdown and disconnect
	keepAlive *time.Timer
	closed    bool  // by the application
	peerGone  bool  // the peer has sent disconnect
	failure   error // why the queue pair stopped
}

func newConn(config Config, device *rxe.Device) *Conn {
	c := &Conn{config: config, device: device, served: make(chan struct{})}
	c.in.changed.L = &c.mu
	c.out.changed.L = &c.mu
	c.out.size = min(smallStaging, config.WriteBuffer)
	return c
}

// prepare registers the memory and posts the receives for the peer's first message, and returns our hello.
func (c *Conn) prepare(link *cm.Conn) (_ []byte, err error) {
	c.link = link
	c.in.buffer, err = link.RegMR(make([]byte, c.config.ReadBuffer&^1), rxe.LocalWrite|rxe.RemoteWrite)
	if err != nil {
		return nil, err
	}
	c.out.table, err = link.RegMR(make([]byte, tableLen*extentLen), rxe.LocalWrite|rxe.RemoteWrite)
	if err != nil {
		return nil, err
	}
	if err := link.QP().PostRecv(make([]rxe.RecvWR, recvQueueDepth)...); err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.BigEndian, hello{
		Version: version, Credits: credits,
		Table: extent{c.out.table.Remote(0), tableLen}, Buffer: c.in.nextOffer(),
	})
}

func (c *Conn) greet(privateData []byte) (err error) {
	c.peer, err = parseHello(privateData)
	c.out.limit = c.peer.Credits
	c.out.targets[0] = c.peer.Buffer
	return err
}

func (c *Conn) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.grant()
	if c.config.KeepAlive > 0 {
		c.keepAlive = time.AfterFunc(untilProbe(c.config.KeepAlive), c.probe)
	}
	go c.serve()
}

// serve always has receives posted, so whatever stops the queue pair also wakes it.
func (c *Conn) serve() {
	defer close(c.served)
	var err error
	for err == nil {
		var done rxe.Completion
		done, err = c.link.CQ().Wait(context.Background())
		if err == nil {
			err = c.handle(&done)
		}
	}
	if errors.Is(err, rxe.StatusFlushed) {
		err = cmp.Or(c.link.Err(), err)
	}
	_ = c.link.Close() // which tells the peer; what has arrived can still be read

	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(err)
	if c.keepAlive != nil {
		c.keepAlive.Stop()
	}
}

// fail keeps the first reason why the connection cannot go on.
func (c *Conn) fail(err error) {
	switch {
	case c.failure != nil:
	case errors.Is(err, cm.ErrDisconnected):
		c.failure = syscall.ECONNRESET
	default:
		c.failure = err
	}
	c.wakeAll()
}

func (c *Conn) wakeAll() {
	c.in.changed.Broadcast()
	c.out.changed.Broadcast()
}

func (c *Conn) handle(done *rxe.Completion) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch done.Op {
	case rxe.OpRecv:
		return violation("it sent a SEND, as only iWARP devices do")
	case rxe.OpRecvWriteImm:
		if err := c.receive(message(done.Imm), int(done.Length)); err != nil {
			return err
		}
		if err := c.link.QP().PostRecv(rxe.RecvWR{}); err != nil {
			return err
		}
	default:
		c.acknowledged(message(done.ID))
	}
	c.grant()
	return nil
}

// receive handles a message from the peer, whose WRITE had length bytes.
func (c *Conn) receive(m message, length int) error {
	switch {
	case m.kind() == kindData:
		return c.in.add(m.value(), length)
	case m.kind() == kindCredit:
		return c.out.extend(uint16(m.value()), length, c.peer.Credits)
	case m == shutdown || m == disconnect:
		c.in.ended = true
		c.peerGone = c.peerGone || m == disconnect
		c.wakeAll()
	case m != keepAlive:
		return violation("it sent the unknown message %#08x", uint32(m))
	}
	return nil
}

func (c *Conn) acknowledged(m message) {
	switch {
	case m.kind() == kindData:
		c.out.release(m.value())
		c.out.changed.Broadcast()
	case m == shutdown || m == disconnect:
		c.endings--
		c.out.changed.Broadcast()
	default:
		c.control--
	}
}

// post sends a control message. Its payload, if any, is written to an entry of the peer's table.
func (c *Conn) post(m message, payload []byte, offset int) {
	wr := rxe.SendWR{ID: uint64(m), Op: rxe.OpWriteImm, Imm: uint32(m), Inline: payload, Remote: c.peer.Table.Add(offset)}
	if m == keepAlive {
		wr.Op = rxe.OpWrite // which needs no receive, and so nothing of the peer's program
	}
	_ = c.link.QP().PostSend(wr) // it has room, so it fails only if the queue pair has stopped, which serve reports
}

// usable reports whether the peer may still want messages.
func (c *Conn) usable() bool { return !c.closed && !c.peerGone && c.failure == nil }

// CloseWrite ends the stream in one direction. The peer reads what was written, and then io.EOF.
// A Write that is waiting fails with syscall.EPIPE.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return c.opError("close", net.ErrClosed)
	case c.out.ended || c.peerGone:
		return nil
	case c.failure != nil:
		return c.opError("close", c.failure)
	}
	c.sendEnd(shutdown)
	return nil
}

// sendEnd tells the peer that the outgoing stream has ended. The message goes behind any data that a Write is posting.
func (c *Conn) sendEnd(m message) {
	c.out.ended = true
	c.endings++
	c.wakeAll()
	for c.out.busy {
		c.out.changed.Wait()
	}
	c.post(m, nil, 0)
}

// Close ends the connection, and returns once the peer's device has acknowledged all that was written.
// So the program may exit, or close its device, straight afterwards. That takes a round trip, or about 4 s if
// the peer has died, and never more than 30 s. If data may be lost and the peer did not leave first, it returns an error.
//
// On a simulated device it returns at once, and the waiting and the error are left to the device's Close.
func (c *Conn) Close() error {
	if err := c.beginClose(); err != nil {
		return c.opError("close", err)
	}
	return c.device.Linger(func() error {
		err := c.awaitDelivery()
		_ = c.link.Close() // it fails only on a region that something else uses, and ours are private
		<-c.served
		return c.opError("close", err)
	})
}

func (c *Conn) beginClose() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	usable := c.usable()
	c.closed = true
	c.in.setDeadline(time.Time{})
	c.out.setDeadline(time.Now().Add(linger))
	if usable {
		c.sendEnd(disconnect)
	}
	return nil
}

func (c *Conn) awaitDelivery() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.out.setDeadline(time.Time{})
	for c.endings > 0 && !c.peerGone && c.failure == nil && !c.out.expired() {
		c.out.changed.Wait()
	}
	switch {
	case c.out.messages == 0 || c.peerGone || errors.Is(c.failure, syscall.ECONNRESET):
		return nil // a peer that has read everything may leave before its last ACK has got through
	case c.failure != nil:
		return c.failure
	}
	return fmt.Errorf("%w: the peer took no data for %v, so the end of the stream is lost", syscall.ETIMEDOUT, linger)
}

// LocalAddr returns this end's address, a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.link.LocalAddr()) }

// RemoteAddr returns the peer's address, a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.link.RemoteAddr()) }

func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
