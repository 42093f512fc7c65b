//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

const sentAgain = "sent again"

// handleEvent is the device's tracer, while the checker is watching.
func (d *Device) handleEvent(e trace.Event) {
	drawn := d.checker.timeline != nil && (e.Packet != nil || explainsWhatFollows(e.Kind))
	if e.Kind != trace.RequestStarted && e.Kind != trace.PacketReceived && !drawn {
		return
	}
	d.checker.mu.Lock()
	defer d.checker.mu.Unlock()
	switch q := d.qps[e.QPN]; {
	case q == nil:
	case e.Kind == trace.RequestStarted:
		q.start(e.PSN, e.Value)
	case e.Kind == trace.PacketReceived && packet.Opcode(e.Packet[0]).IsRequest():
		q.requestsArrived++
	}
	if drawn {
		d.draw(e)
	}
}

// explainsWhatFollows picks the decisions without which a NAK or a resend would seem to have no cause.
func explainsWhatFollows(k trace.Kind) bool {
	return k == trace.SequenceNAKSent || k == trace.TimerExpired || k == trace.ImpliedNAK || k == trace.ProbeSent || k == trace.RNRSent
}

func (q *QP) start(first packet.PSN, packets int) {
	p := q.nextToStart()
	p.first = first
	p.packets = packets
	q.started = min(q.started+1, len(q.queued))
}

// draw puts an event on the timeline. A packet within the run is drawn once, as it leaves.
func (d *Device) draw(e trace.Event) {
	c := d.checker
	var fate timeline.Fate
	if e.Kind.IsDrop() {
		fate.Why = "dropped on arrival: " + e.Kind.Explanation()
	}
	switch to := c.devices[e.Envelope.Dst]; {
	case e.Packet == nil:
		if q := d.qps[e.QPN]; q != nil {
			c.note(q, nil, nil, ladder.Warning, e.Kind.Explanation)
		}
	case e.Kind == trace.PacketSent && to != nil && to.engine.TakenDown():
		d.drawPacket(e.Envelope, e.Packet, true, timeline.Fate{Lost: true, Why: fmt.Sprintf("a fault has taken down the device at %v", to.addr)})
	case e.Kind == trace.PacketSent || c.devices[e.Envelope.Src] == nil:
		d.drawPacket(e.Envelope, e.Packet, e.Kind == trace.PacketSent, fate)
	case e.Kind.IsDrop():
		c.timeline.Befall(e.Packet, fate)
	}
}

// handleFault is told of each packet that --faults or --faults-in harms.
func (d *Device) handleFault(action fault.Action, roce []byte, arriving bool) {
	fate := timeline.Fate{Lost: action&fault.Drop != 0, Why: inject.Describe(action) + " by an injected fault"}
	drawn := d.checker.timeline.Befall(roce, fate)
	if !drawn && arriving && fate.Lost { // it is from outside the run, and the tracer will never see it
		d.checker.mu.Lock()
		defer d.checker.mu.Unlock()
		d.drawPacket(packet.Envelope{Dst: d.addr}, roce, false, fate)
	}
}

// drawPacket adds a packet, as the next step of the request that it carries or answers.
func (d *Device) drawPacket(e packet.Envelope, roce []byte, leaving bool, fate timeline.Fate) {
	c := d.checker
	var p packet.Packet
	if p.Decode(roce) != nil {
		return
	}
	if p.DestQP == packet.GSIQPN {
		c.drawCMPacket(e, &p, roce, fate)
		return
	}
	var sender, receiver *QP
	switch to := (endpoint{e.Dst, p.DestQP}); {
	case !leaving:
		receiver = d.qps[p.DestQP]
	case p.Opcode.Has(packet.HasDETH):
		sender = d.qps[p.DETH.SourceQP]
		receiver = c.find(to)
	default:
		sender = d.byPeer[to]
		receiver = c.find(to)
	}
	c.introduce(sender, receiver)
	step := timeline.Packet(c.railOf(sender, receiver, e.Src), c.railOf(receiver, sender, e.Dst), e, &p, roce).With(fate)
	if sender != nil && sender.repeats(&sender.outward, &p) {
		markRepeat(&step, sentAgain)
	} else if !leaving && receiver != nil && receiver.repeats(&receiver.inward, &p) {
		markRepeat(&step, sentAgain+", or overtaken")
	}
	request := new(post)
	if sender != nil && p.Opcode.IsRequest() {
		request = sender.startedAt(p.PSN)
	} else if receiver != nil && p.Opcode.IsResponse() {
		request = receiver.startedAt(p.PSN)
	}
	request.step = c.timeline.Add(request.step, step)
}

// introduce is told that two queue pairs exchange a packet. If they are in one process, the younger gets a second rail.
func (c *Checker) introduce(a, b *QP) {
	if a == nil || b == nil {
		return
	}
	if a.order > b.order {
		a, b = b, a
	}
	if a != b && *a.rail == *b.rail {
		c.timeline.Place(b.rail, timeline.Rail{Process: b.rail.Process, Second: !b.rail.Second})
	}
	if a.peer == b.self() {
		a.peerRail = b.rail
	}
	if b.peer == a.self() {
		b.peerRail = a.rail
	}
}

// railOf returns the rail for one end of a packet. That end and the other may each be nil.
func (c *Checker) railOf(end, other *QP, addr netip.Addr) *timeline.Rail {
	switch {
	case end != nil:
		return end.rail
	case other != nil && other.peerRail != nil: // it has been destroyed
		return other.peerRail
	case other != nil && !addr.IsValid():
		return c.railAt(other.peer.addr)
	}
	return c.railAt(addr)
}

// railAt returns a new rail for an address at which no process is known.
func (c *Checker) railAt(addr netip.Addr) *timeline.Rail {
	switch {
	case c.devices[addr] != nil:
		return &timeline.Rail{Name: fmt.Sprint("the device at ", addr)}
	case addr.IsMulticast():
		return &timeline.Rail{Name: fmt.Sprint("the group ", addr), Outside: true}
	case addr.IsValid():
		return &timeline.Rail{Name: fmt.Sprint("the peer at ", addr), Outside: true}
	}
	return &timeline.Rail{Name: "a peer", Outside: true}
}

// traffic is what the page knows of a connection.
type traffic struct {
	peerRail        *timeline.Rail // nil unless the peer is, or was, in the run
	outward, inward flow
}

// A flow is the packets of a connection that go one way.
type flow struct{ requests, responses frontier }

// A frontier is the PSN after the furthest that has been seen.
type frontier struct {
	next  packet.PSN
	begun bool
}

// repeats reports whether a packet of f is behind an earlier one. An ACK is not, since it has no PSN of its own.
func (q *QP) repeats(f *flow, p *packet.Packet) bool {
	if !q.connected || p.Opcode.Transport() != packet.RC || p.Opcode == packet.RCAck {
		return false
	}
	edge := &f.requests
	if p.Opcode.IsResponse() {
		edge = &f.responses
	}
	psns := 1
	if p.Opcode == packet.RCReadRequest {
		psns = packet.Count(p.RETH.Length, max(1, abi.MTUBytes(q.given.PathMTU)))
	}
	behind := edge.begun && p.PSN.Sub(edge.next) < 0
	if next := p.PSN.Add(psns); !edge.begun || next.Sub(edge.next) > 0 {
		*edge = frontier{next, true}
	}
	return behind
}

func markRepeat(s *timeline.Step, tag string) {
	s.Tag = tag
	s.Tone = ladder.Warning
}
