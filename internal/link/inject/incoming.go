package inject

import (
	"bytes"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

// Incoming damages what another link receives. All of its state belongs to the caller of Receive.
type Incoming struct {
	link.Link
	clock    clock.Clock
	started  clock.Time
	report   Report
	wake     func()
	injector *Injector
	harmful  bool
	most     int // bytes that one Receive may return

	held       heldPackets
	overflowed int
	due        []link.Datagram
	armed      clock.Time // when the timer calls wake
	stop       func()
}

// WrapIncoming returns inner with faults on what it receives, though none until Set. It calls wake
// when a packet that it has held back is due, since Wait knows nothing of those.
func WrapIncoming(inner link.Link, c clock.Clock, report Report, wake func()) *Incoming {
	return &Incoming{Link: inner, clock: c, report: report, wake: wake, most: inner.Info().MaxReceive, stop: func() {}}
}

// Set replaces the faults, whose times and counts start now. Packets that are held back still arrive.
func (l *Incoming) Set(spec fault.Spec) {
	l.injector = New(spec, ^streamOf(l))
	l.started = l.clock.Now()
	l.harmful = !spec.IsZero()
}

// Idle reports whether l has no faults and holds no packet, so that the inner link can take its place.
func (l *Incoming) Idle() bool { return !l.harmful && len(l.held) == 0 }

// Receive implements link.Link.
func (l *Incoming) Receive() []link.Datagram {
	arrived := l.Link.Receive()
	if l.Idle() || len(arrived)+len(l.held) == 0 {
		return arrived
	}
	now := l.clock.Now()
	for i := range arrived {
		d := &arrived[i]
		l.overflowed += d.Overflowed
		for first := true; first || len(d.Data) > 0; first = false {
			l.judge(d.Envelope, d.NextPacket(), now)
			if d.Envelope.Dst.Is4() {
				d.Envelope.ID++ // as the kernel numbers segments
			}
		}
	}
	l.release(now)
	return l.due
}

func (l *Incoming) judge(e packet.Envelope, roce []byte, now clock.Time) {
	if len(roce) < packet.BTHLen+packet.ICRCLen { // no packet at all, which the device must still count
		l.held.add(heldPacket{due: now, route: e, roce: bytes.Clone(roce)})
		return
	}
	action := l.injector.Judge(roce, now.Sub(l.started))
	if action != 0 {
		l.report(action, roce)
	}
	for range Copies(action) {
		l.held.add(heldPacket{due: now.Add(l.injector.Delay(action, holdBack)), route: e, roce: bytes.Clone(roce), action: action})
	}
}

// release moves what is due to l.due, and sets the timer for the rest.
func (l *Incoming) release(now clock.Time) {
	l.due = l.due[:0]
	for size := 0; len(l.held) > 0 && l.held[0].due <= now; l.held = l.held[1:] {
		p := &l.held[0]
		size += len(p.roce)
		if size > l.most && len(l.due) > 0 {
			break
		}
		if p.action&fault.Corrupt != 0 {
			l.injector.Corrupt(p.roce)
		}
		l.due = append(l.due, link.Datagram{Envelope: p.route, Data: p.roce, SegmentLen: len(p.roce), Overflowed: l.overflowed})
		l.overflowed = 0
	}
	if len(l.held) > 0 && (l.held[0].due != l.armed || l.armed <= now) {
		l.stop()
		l.armed = l.held[0].due
		l.stop = l.clock.AfterFunc(max(0, l.armed.Sub(now)), l.wake)
	}
}

// Close implements link.Link.
func (l *Incoming) Close() error {
	l.stop()
	return l.Link.Close()
}
