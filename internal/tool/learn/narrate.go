package learn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// narrate is each device's tracer. It turns the engine's events into steps.
func (s *stage) narrate(h *host, e trace.Event) {
	if s.offstage || s.run.stalled {
		return
	}
	bare := e
	bare.Packet = nil
	s.run.events = append(s.run.events, bare)
	if s.blocked {
		s.network.After(0, s.snapshot) // a tracer may not call the device
	}
	switch {
	case e.Kind == trace.PacketSent:
		s.drawPacket(h, e)
	case e.Kind == trace.PacketReceived:
		s.noteArrival(h, e)
	case e.QPN == packet.GSIQPN && !e.Kind.IsDrop():
		// How CM's own QP carries a message is beside the point.
	case e.Kind == trace.Retransmitted:
		h.repeats += e.Value
	default:
		s.drawEvent(h, e)
	}
	h.last = e.Kind
}

func (s *stage) drawEvent(h *host, e trace.Event) {
	if e.Kind == trace.RequestCompleted {
		h.sends--
	}
	text, tone := h.explain(e)
	if text == "" {
		return
	}
	step := localStep(h, s.callBehind(h, e), text)
	step.Tone = tone
	switch {
	case e.Kind == trace.DropICRC:
		step.Detail.Headers = anatomy.DissectDamaged(e.Envelope, flipped(e.Packet), e.Packet)
	case e.Packet != nil:
		step.Detail.Headers = anatomy.Dissect(e.Envelope, e.Packet, len(e.Packet))
	}
	if e.Kind == trace.RequestCompleted && h.qp.Type() != rxe.RC {
		// The engine decides this as it builds the packets, but publishes it only once they have left.
		s.unpublished = append(s.unpublished, step)
		return
	}
	s.add(step)
}

// callBehind returns the call with which a program causes an event, or learns of it.
func (s *stage) callBehind(h *host, e trace.Event) call {
	switch {
	case e.Kind == trace.RequestCompleted:
		return pollCall(e.Status)
	case e.Kind == trace.RecvCompleted:
		return pollCall(rxe.StatusSuccess)
	case e.Kind == trace.StateChanged && s.modifying:
		return s.modifyCall(h, e.Detail)
	}
	return call{}
}

func (s *stage) drawPacket(h *host, e trace.Event) {
	var p packet.Packet
	_ = p.Decode(e.Packet) // the device built it
	r := s.run
	id := s.identify(h.side, &p)
	step := ladder.Packet(0, h.side, &p)
	fate := s.fate(id)
	r.packets = append(r.packets, sentPacket{id, step.Label, len(r.ladder.Steps), e.Time, e.Envelope, slices.Clone(e.Packet)})
	if s.bulk && id.operation != packet.OpCNP {
		return
	}
	step.Number = len(r.packets)
	step.Note = explainCM(&p)
	step.Detail = &ladder.Detail{Headers: anatomy.Dissect(e.Envelope, e.Packet, len(e.Packet))}
	if h.repeats > 0 && p.Opcode.IsRequest() {
		h.repeats--
		step.Label += "  again"
		step.Tone = ladder.Warning
	}
	harmed := func(how string) {
		step.Note = strings.TrimSpace(step.Note + " " + how)
		step.Tone = ladder.Fault
	}
	switch fate {
	case fault.Drop:
		step.Kind = ladder.Lost
	case fault.Duplicate:
		harmed("The network delivers this packet twice.")
	case fault.Corrupt:
		harmed("The network flips the last bit of its PSN, so the ICRC no longer fits.")
		step.Detail.Headers = anatomy.DissectDamaged(e.Envelope, e.Packet, flipped(e.Packet))
	}
	s.add(step)
}

// noteArrival points out the duplicates that the engine does not. Only RC knows one when it sees it.
func (s *stage) noteArrival(h *host, e trace.Event) {
	var p packet.Packet
	if p.Decode(e.Packet) != nil || p.Opcode.Transport() == packet.RC || p.Opcode == packet.CongestionNotification {
		return
	}
	again := slices.Equal(h.lastArrival, e.Packet)
	h.lastArrival = slices.Clone(e.Packet)
	h.sawDuplicate = again || h.sawDuplicate && !p.Opcode.StartsMessage()
	if !again {
		return
	}
	text := fmt.Sprintf("PSN %d is a duplicate, but %v does not look for those", p.PSN, p.Opcode.Transport())
	if p.DestQP == packet.GSIQPN {
		text = fmt.Sprintf("this %s is a duplicate, which CM knows by its IDs", ladder.Label(&p, 0))
	}
	step := localStep(h, call{}, text)
	step.Tone = ladder.Warning
	s.add(step)
}
