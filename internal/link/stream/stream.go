// Package stream is a link over a stream socket, to a hardware simulator or a
// virtual machine. It needs no privilege and no particular system.
//
// A packet on its way out:
//  1. A sender seals it, and ethernet.go makes it a frame, once neighbour.go knows the MAC address.
//  2. message.go puts its length before it, and socket.go writes it.
//
// One on its way in takes those steps backwards, and waits in the inbox for Receive.
// If the testbench supplies the time, the two ends take turns to run: see clock.go.
package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

const (
	receiveAtOnce = 64
	maxInbox      = 1 << 14  // packets
	maxQueued     = 64 << 20 // bytes that the other end has not read
)

// A caller that polls and never waits would keep the processor from the goroutines that
// read and write the socket. So after some polls in vain, Receive naps until a packet comes.
const (
	pollsBeforeNap = 64
	nap            = 100 * time.Microsecond
)

// A Link listens for one simulator at a time. It is a link.Link.
type Link struct {
	spec     Spec
	info     link.Info
	listener net.Listener
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // signals a change to anything below
	conn    net.Conn  // nil while nothing is connected
	goneAt  time.Time // when the other end left, by the wall clock; zero if it has not
	fault   error     // why it was sent away, if it was
	closed  bool

	out        []byte // messages still to write
	ethernet   ethernet
	barePeer   netip.Addr // whom a packet with no IP header is taken to be from
	inbox      []link.Datagram
	visible    int // how much of the inbox Receive may have
	overflowed int
	vainPolls  int  // calls of Receive since the last packet, nap or Wait
	wakeup     bool // Interrupt has been called

	now       clock.Time // if the testbench supplies it
	testbench testbench
}

// Open listens as spec says. Of cfg it uses the addresses, which need not be the host's, and the buffer size.
func Open(spec Spec, cfg link.Config) (*Link, error) {
	if len(cfg.Addrs) == 0 {
		cfg.Addrs = []netip.Addr{DefaultAddr(netip.Addr{})}
	}
	addrs := make([]netip.Addr, len(cfg.Addrs))
	for i, addr := range cfg.Addrs {
		addrs[i] = addr.WithZone("")
	}
	listener, err := listen(spec)
	if err != nil {
		return nil, err
	}
	l := &Link{spec: spec, listener: listener, barePeer: DefaultAddr(addrs[0])}
	l.info = link.Info{Addrs: addrs, MTU: spec.MTU, Buffer: 2 * cfg.Buffer, SeesHeader: true, MaxReceive: receiveAtOnce * spec.MTU, Stream: l}
	l.changed.L = &l.mu
	l.ethernet = newEthernet(spec, addrs, l.queue)
	l.workers.Go(l.serve)
	return l, nil
}

// Spec returns what the link was opened with.
func (l *Link) Spec() Spec { return l.spec }

// Info implements link.Link.
func (l *Link) Info() link.Info { return l.info }

// Await implements link.Stream.
func (l *Link) Await(ctx context.Context) error {
	defer context.AfterFunc(ctx, l.signal)()
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.conn == nil || (l.spec.Clock || l.spec.Reset) && !l.testbench.greeted {
		switch {
		case l.fault != nil:
			return l.fault
		case l.closed:
			return net.ErrClosed
		case ctx.Err() != nil:
			return fmt.Errorf("no simulator has connected to %q: %w", l.spec.Address, context.Cause(ctx))
		case !l.goneAt.IsZero():
			return nil // it has come and gone
		}
		l.changed.Wait()
	}
	return nil
}

// Trouble implements link.Stream.
func (l *Link) Trouble() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	troubles := l.ethernet.troubles()
	if err := l.absence(); err != nil {
		troubles = append(troubles, err.Error())
	}
	return strings.Join(troubles, "; ")
}

// Dropped returns how many of the other end's frames the link has dropped, and why it dropped the last.
func (l *Link) Dropped() (count int, why error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ethernet.dropped, l.ethernet.lastDrop
}

func (l *Link) absence() error {
	switch {
	case l.goneAt.IsZero():
		return nil
	case l.fault != nil:
		return l.fault
	}
	return errors.New("the simulator has closed the link")
}

func (l *Link) signal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed.Broadcast()
}

// waitFor sleeps until ready or, if it is not zero, a deadline by the wall clock. The caller holds mu.
func (l *Link) waitFor(deadline time.Time, ready func() bool) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), l.signal).Stop()
	}
	for !l.closed && !ready() && (deadline.IsZero() || time.Now().Before(deadline)) {
		l.changed.Wait()
	}
}

// Wait implements link.Link. On the testbench's clock the deadline is a time as Now tells
// it, and Wait may return early: the caller looks at Now and tries again.
func (l *Link) Wait(deadline time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !l.spec.Clock:
		l.waitFor(deadline, func() bool { return l.wakeup || l.visible > 0 })
	case deadline.IsZero():
		l.advance(clock.Never)
	default:
		l.advance(clock.Time(deadline.Sub(epoch)))
	}
	l.wakeup = false
	l.vainPolls = 0
}

// Interrupt implements link.Link.
func (l *Link) Interrupt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wakeup = true
	l.changed.Broadcast()
}

// Receive implements link.Link.
func (l *Link) Receive() []link.Datagram {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.vainPolls++
	if l.vainPolls > pollsBeforeNap && l.visible == 0 && !l.spec.Clock {
		l.waitFor(time.Now().Add(nap), func() bool { return l.visible > 0 })
	}
	if l.vainPolls > pollsBeforeNap || l.visible > 0 {
		l.vainPolls = 0
	}
	n := min(l.visible, receiveAtOnce)
	taken := l.inbox[:n:n]
	l.inbox = l.inbox[n:]
	l.visible = l.visible - n
	return taken
}

// arrive puts the packet that a frame holds, if any, in the inbox.
func (l *Link) arrive(frame []byte) {
	unwrap := l.ethernet.receive
	if l.spec.Bare {
		unwrap = l.dress
	}
	if envelope, roce, ok := unwrap(frame); ok {
		l.admit(envelope, roce)
	}
}

func (l *Link) admit(envelope packet.Envelope, roce []byte) {
	if len(l.inbox) >= maxInbox {
		l.overflowed++
		return
	}
	l.inbox = append(l.inbox, link.Datagram{Envelope: envelope, Data: roce, SegmentLen: len(roce), Overflowed: l.overflowed})
	l.overflowed = 0
	if !l.testbench.running { // otherwise it shows when the testbench says at what time it came
		l.visible = len(l.inbox)
		l.changed.Broadcast()
	}
}

// dress gives a bare packet the headers and the ICRC that its design does not make yet.
func (l *Link) dress(bare []byte) (e packet.Envelope, roce []byte, ok bool) {
	e = packet.Envelope{Src: l.barePeer, SrcPort: sourcePort, HopLimit: link.DefaultHopLimit}
	e.Dst = l.ethernet.sourceFor(e.Src)
	roce = append(bare, make([]byte, packet.ICRCLen)...)
	if err := l.checkLength(&e, roce); err != nil {
		l.ethernet.drop(err)
		return e, nil, false
	}
	e.Seal(roce)
	return e, roce, true
}

const sourcePort = 0xc000

func (l *Link) checkLength(e *packet.Envelope, roce []byte) error {
	headers := link.Overhead(e.Dst) - (packet.MaxLen - packet.MaxPayloadLen)
	if n := headers + len(roce); n > l.spec.MTU {
		return fmt.Errorf("%w: an IP packet of %d bytes does not fit the link's mtu=%d", syscall.EMSGSIZE, n, l.spec.MTU)
	}
	return nil
}

// queue has a frame written. One that is sent before anything has connected waits for that.
func (l *Link) queue(frame []byte) {
	if len(l.out) < maxQueued {
		l.out = appendFrame(l.out, frame)
		l.changed.Broadcast()
	}
}

// PathMTU implements link.Link. Whoever asks is about to talk to dst, which tells where bare packets come from.
func (l *Link) PathMTU(_, dst netip.Addr) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.barePeer = dst.WithZone("")
	return l.spec.MTU, nil
}

// Join implements link.Link.
func (l *Link) Join(group netip.Addr) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ethernet.groups = append(l.ethernet.groups, group)
	return nil
}

// Leave implements link.Link.
func (l *Link) Leave(group netip.Addr) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ethernet.groups = slices.DeleteFunc(l.ethernet.groups, func(g netip.Addr) bool { return g == group })
	return nil
}

// Close gives the other end a moment to take what is queued, and removes the socket.
func (l *Link) Close() error {
	const grace = 2 * time.Second
	l.mu.Lock()
	l.closed = true
	if l.conn != nil {
		_ = l.conn.SetWriteDeadline(time.Now().Add(grace))
	}
	l.changed.Broadcast()
	l.mu.Unlock()
	err := l.listener.Close()
	l.workers.Wait()
	return err
}
