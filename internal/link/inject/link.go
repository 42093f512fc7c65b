package inject

import (
	"bytes"
	"hash/crc64"
	"slices"
	"sync"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

// holdBack is how long a reordered packet waits for others to pass it.
const holdBack = 200 * time.Microsecond

// maxHeld bounds the memory that delay can take. Like a real queue, it drops beyond that.
const maxHeld = 1 << 14

// A Report is called for each packet that a fault hits.
type Report func(action fault.Action, roce []byte)

// Outgoing damages what is sent on another link. Dropping a packet changes the
// IPv4 IDs of those after it, so the survivors form a new batch, which is sealed afresh.
type Outgoing struct {
	link.Link
	clock   clock.Clock
	started clock.Time
	report  Report

	mu       sync.Mutex
	injector *Injector
	sender   link.Sender
	out      *link.Batch
	damage   []int // packets in out to corrupt once they are sealed
	held     heldPackets
	stop     func() // the timer for held[0], if set
	failed   int
	err      error
}

type heldPacket struct {
	due    clock.Time
	route  packet.Envelope
	roce   []byte
	action fault.Action
	gso    bool
}

// heldPackets are in order, soonest first.
type heldPackets []heldPacket

func (h *heldPackets) add(p heldPacket) {
	i := len(*h)
	for i > 0 && (*h)[i-1].due > p.due {
		i--
	}
	if len(*h) < maxHeld {
		*h = slices.Insert(*h, i, p)
	}
}

// Wrap returns inner with faults on what it sends. Call Set before using it.
func Wrap(inner link.Link, c clock.Clock, report Report) *Outgoing {
	return &Outgoing{Link: inner, clock: c, report: report, sender: inner.NewSender(), out: link.NewBatch(256, 256<<10)}
}

// Set replaces the faults, whose times and counts start now. Packets that are held back stay on their way.
// It must not run at the same time as Receive.
func (l *Outgoing) Set(spec fault.Spec) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.injector = New(spec, streamOf(l))
	l.started = l.clock.Now()
}

// streamOf tells devices apart, since the two ends of a connection are often given the same seed.
func streamOf(l link.Link) uint64 {
	return crc64.Checksum(l.Info().Addrs[0].AsSlice(), crc64.MakeTable(crc64.ECMA))
}

// Receive implements link.Link.
func (l *Outgoing) Receive() []link.Datagram {
	datagrams := l.Link.Receive()
	if l.injector.Cut(l.clock.Now().Sub(l.started)) {
		return nil
	}
	return datagrams
}

// Close implements link.Link.
func (l *Outgoing) Close() error {
	l.mu.Lock()
	l.release(clock.Never) // they had left the device, so closing it does not lose them
	l.mu.Unlock()
	return l.Link.Close()
}

// A faultySender seals as the inner link would, for the tracer's sake.
type faultySender struct {
	link.Sender
	link *Outgoing
}

// NewSender implements link.Link.
func (l *Outgoing) NewSender() link.Sender { return faultySender{l.Link.NewSender(), l} }

func (s faultySender) Send(b *link.Batch) (failed int, err error) {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.Now()
	for _, p := range b.Packets {
		action := l.injector.Judge(p.Data, now.Sub(l.started))
		if action != 0 {
			l.report(action, p.Data)
		}
		for range Copies(action) {
			if delay := l.injector.Delay(action, holdBack); delay > 0 {
				l.held.add(heldPacket{now.Add(delay), *p.Route, bytes.Clone(p.Data), action, p.GSO})
			} else {
				l.add(&heldPacket{now, *p.Route, p.Data, action, p.GSO})
			}
		}
	}
	l.release(now)
	failed = l.failed
	err = l.err
	l.failed = 0
	l.err = nil
	return failed, err
}

// release sends what is due, and sets the timer for the rest.
func (l *Outgoing) release(now clock.Time) {
	for ; len(l.held) > 0 && l.held[0].due <= now; l.held = l.held[1:] {
		l.add(&l.held[0])
	}
	l.flush()
	if l.stop != nil {
		l.stop()
	}
	l.stop = nil
	if len(l.held) > 0 {
		l.stop = l.clock.AfterFunc(l.held[0].due.Sub(now), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.release(l.clock.Now())
		})
	}
}

func (l *Outgoing) add(p *heldPacket) {
	if l.out.Room(len(p.roce)) == 0 {
		l.flush()
	}
	i := len(l.out.Packets)
	if p.action&fault.Corrupt != 0 {
		l.damage = append(l.damage, i)
	}
	l.out.AddBytes(&p.route, p.roce)
	l.out.Packets[i].GSO = p.gso
}

func (l *Outgoing) flush() {
	if len(l.out.Packets) == 0 {
		return
	}
	l.sender.Seal(l.out)
	for _, i := range l.damage {
		l.injector.Corrupt(l.out.Packets[i].Data)
	}
	if failed, err := l.sender.Send(l.out); failed > 0 {
		l.failed += failed
		l.err = err
	}
	l.out.Reset()
	l.damage = l.damage[:0]
}
