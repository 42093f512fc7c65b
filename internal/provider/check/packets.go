//go:build linux && (amd64 || arm64)

package check

import (
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// handleEvent is the device's tracer, while the checker is watching.
func (d *Device) handleEvent(e trace.Event) {
	drawn := e.Packet != nil && d.checker.timeline != nil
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
	// A packet within the run is drawn once, as it leaves.
	if drawn && (e.Kind == trace.PacketSent || d.checker.devices[e.Envelope.Src] == nil) {
		d.draw(e)
	}
}

func (q *QP) start(first packet.PSN, packets int) {
	p := q.nextToStart()
	p.first, p.packets, q.started = first, packets, min(q.started+1, len(q.queued))
}

// draw puts a packet on the timeline, as the next step of the request that it carries or answers.
func (d *Device) draw(e trace.Event) {
	var p packet.Packet
	if d.checker.timeline.LeavesOut() || p.Decode(e.Packet) != nil {
		return
	}
	to := endpoint{e.Envelope.Dst, p.DestQP}
	receiver, sender := d.checker.find(to), d.byPeer[to]
	switch {
	case e.Kind != trace.PacketSent:
		sender = nil
	case p.Opcode.Has(packet.HasDETH):
		sender = d.qps[p.DETH.SourceQP]
	}
	request := new(post)
	if sender != nil && p.Opcode.IsRequest() {
		request = sender.startedAt(p.PSN)
	} else if receiver != nil && p.Opcode.IsResponse() {
		request = receiver.startedAt(p.PSN)
	}
	step := timeline.Packet(sender.sideOnPage(), e.Envelope, &p, e.Packet)
	switch {
	case e.Kind != trace.PacketSent:
		step.From = ladder.Right
	case sender == nil && d.checker.devices[to.addr] != nil:
		step.Kind = ladder.Local // between two connection managers of the run, which have no side
	}
	request.step = d.checker.timeline.Add(request.step, func() timeline.Step { return step })
}
