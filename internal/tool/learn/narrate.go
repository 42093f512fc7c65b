package learn

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// narrate is each device's tracer. It turns the engine's events into steps.
func (s *stage) narrate(h *host, e trace.Event) {
	if s.offstage {
		return
	}
	if s.events++; s.blocked {
		s.network.After(0, s.snapshot) // a tracer may not call the device
	}
	switch {
	case e.Kind == trace.PacketSent:
		s.drawPacket(h, e)
		return
	case e.QPN == packet.GSIQPN && !e.Kind.IsDrop():
		return // how CM's own QP carries a message is beside the point
	case e.Kind == trace.Retransmitted:
		h.repeats += e.Value
	case e.Kind == trace.RequestCompleted:
		h.sends--
	}
	if text, tone := s.explain(h, e); text != "" {
		step := ladder.Step{Kind: ladder.Local, From: h.side, Label: text, Tone: tone, Detail: &ladder.Detail{}}
		if e.Packet != nil {
			step.Detail.Headers = anatomy.Dissect(e.Envelope, e.Packet, len(e.Packet))
		}
		if e.Kind == trace.RequestCompleted && h.qp.Type() != rxe.RC {
			// The engine decides this as it builds the packets, but publishes it only once they have left.
			s.unpublished = append(s.unpublished, step)
			return
		}
		s.add(step)
	}
}

func (s *stage) drawPacket(h *host, e trace.Event) {
	r := s.run
	r.packets = append(r.packets, sentPacket{len(r.ladder.Steps), e.Time, e.Envelope, slices.Clone(e.Packet)})
	var p packet.Packet
	_ = p.Decode(e.Packet) // the device built it
	step := ladder.Packet(0, h.side, &p)
	step.Detail, step.Note = &ladder.Detail{Headers: anatomy.Dissect(e.Envelope, e.Packet, len(e.Packet))}, explainCM(&p)
	if h.repeats > 0 && p.Opcode.IsRequest() {
		h.repeats--
		step.Label, step.Tone = step.Label+"  again", ladder.Warning
	}
	switch harm := r.settings.Faults[len(r.packets)]; harm {
	case fault.Drop:
		step.Kind = ladder.Lost
	case fault.Duplicate:
		step.Note, step.Tone = "The network delivers this packet twice.", ladder.Fault
	case fault.Corrupt:
		step.Note, step.Tone = "The network flips one bit of this packet.", ladder.Fault
	}
	s.add(step)
}

// explain puts an event into words. It returns "" for one that another event or a packet already shows.
func (s *stage) explain(h *host, e trace.Event) (string, ladder.Tone) {
	words := func(tone ladder.Tone, format string, args ...any) (string, ladder.Tone) {
		return fmt.Sprintf(format, args...), tone
	}
	switch e.Kind {
	case trace.StateChanged:
		if e.Detail == rxe.StateError.String() {
			return words(ladder.Fault, "the QP goes to %s: all its work is flushed", e.Detail)
		}
		return words(ladder.Plain, "the QP goes to %s%s", e.Detail, stateMeanings[e.Detail])
	case trace.RequestStarted:
		return words(ladder.Plain, "starts a %s, which takes %s", e.Detail, psns(e.PSN, e.Value))
	case trace.RequestCompleted:
		op, status, _ := strings.Cut(e.Detail, ": ")
		switch {
		case status != rxe.StatusSuccess.Name():
			return words(ladder.Fault, "completion: the %s failed (%s)", op, status)
		case h.qp.Type() != rxe.RC:
			return words(ladder.Quiet, "completion: the %s has left; that is all %v knows", op, h.qp.Type())
		}
		return words(ladder.Quiet, "completion: the %s succeeded", op)
	case trace.RecvCompleted:
		return words(ladder.Quiet, "completion: a receive of %d bytes", e.Value)
	case trace.Executed:
		switch e.Detail { // a SEND shows as its completion
		case packet.OpWrite.String():
			return words(ladder.Plain, "the device has stored %d bytes in memory", e.Value)
		case packet.OpRead.String():
			return words(ladder.Plain, "the device fetches %d bytes from memory", e.Value)
		case packet.OpFetchAdd.String(), packet.OpCompareSwap.String():
			return words(ladder.Plain, "the device runs the atomic, and saves its answer")
		}
	case trace.SequenceNAKSent:
		return words(ladder.Warning, "expects PSN %d, so drops a later packet and NAKs", e.PSN)
	case trace.DropOutOfSequence:
		return words(ladder.Warning, "drops PSN %d, which follows the gap", e.PSN)
	case trace.DuplicateRequest:
		return words(ladder.Warning, "PSN %d is a duplicate: not run, but %s", e.PSN, e.Detail)
	case trace.RNRSent:
		return words(ladder.Warning, "has no receive buffer for PSN %d: receiver not ready", e.PSN)
	case trace.RNRReceived:
		return words(ladder.Warning, "waits %v, as the RNR NAK asks", time.Duration(e.Value)*time.Microsecond)
	case trace.RNRWaitOver:
		return words(ladder.Warning, "the wait is over: goes back to PSN %d", e.PSN)
	case trace.Retry:
		return words(ladder.Warning, "%s: goes back to PSN %d", e.Detail, e.PSN)
	case trace.FatalNAKSent:
		return words(ladder.Fault, "refuses PSN %d: %s", e.PSN, e.Detail)
	case trace.RetryExceeded, trace.RNRRetryExceeded:
		return words(ladder.Fault, "%s", e.Kind.Explanation())
	case trace.DropICRC:
		return words(ladder.Fault, "drops a packet in silence: %s", e.Kind.Explanation())
	}
	if e.Kind.IsDrop() {
		return words(ladder.Warning, "drops PSN %d: %s", e.PSN, e.Kind.Explanation())
	}
	return "", ladder.Plain
}

var stateMeanings = map[string]string{
	rxe.StateInit.String(): ": receives may be posted",
	rxe.StateRTR.String():  ", ready to receive: it knows its peer",
	rxe.StateRTS.String():  ", ready to send",
}

func psns(first packet.PSN, count int) string {
	if count == 1 {
		return fmt.Sprintf("PSN %d", first)
	}
	return fmt.Sprintf("PSNs %d to %d", first, first.Add(count-1))
}
