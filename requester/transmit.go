package requester

import (
	"slices"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// An outgoing request:
//  1. nextRequest takes it from the send queue, and has begin give it PSNs.
//  2. sendBurst asks admit how many of its packets may go now.
//  3. send builds them: with addSegments if they carry its data, and with
//     addReadOrAtomic if one packet asks for all its PSNs.

// Transmit sends up to one burst of what is ready to go, or flushes the queue of
// a failed queue pair. It reports whether it should be called again soon. If
// not, it has nothing to do until a post, a response, its Deadline or its wake call.
func (r *Requester) Transmit(t *turn.Turn) (more bool) {
	if r.qp.State().AcceptsResponses() && !r.qp.Timers.WaitingForRNR() {
		probeWaits := r.fast.beforeBurst(t)
		more = r.sendBurst(t) || probeWaits
		r.qp.Attr.SendPSN = r.next.PSN()
		r.retire(t)
	}
	if state := r.qp.State(); state == qp.Error || state == qp.SQE {
		return r.flush(t)
	}
	return more
}

// A burst is the packets that one call of sendBurst has built.
type burst struct {
	from   work.Seq
	first  int // its index in the turn's batch
	allNew bool
}

func (r *Requester) sendBurst(t *turn.Turn) (more bool) {
	b := burst{from: r.next, first: len(t.Out.Packets), allNew: r.next == r.sent}
	reliable, quantum := r.qp.Type == qp.RC, turn.BurstBytes
	if reliable {
		quantum = r.flight.Quantum(2 * turn.BurstBytes)
	}
	for bytes, visits := 0, 0; ; visits++ {
		wr := r.nextRequest(t)
		if wr == nil {
			break
		}
		payloadLen := min(r.qp.Attr.PathMTU, int(wr.Length))
		packets := t.BurstLen(payloadLen)
		if packets == 0 || bytes >= quantum || visits >= turn.BurstPackets {
			more = true
			break
		}
		if reliable && wr.Packets > 0 {
			packets = r.admit(wr, packets, r.next == b.from)
			if packets == 0 {
				break
			}
		}
		bytes += r.send(t, wr, packets) * payloadLen
	}

	if reliable {
		r.finishCopies(t, len(t.Out.Packets), true)
		if len(t.Out.Packets) > b.first {
			t.Out.RequestAck(len(t.Out.Packets) - 1) // the window may close after any burst, and only an ACK opens it again
			r.fast.afterBurst(t, b)
		}
		r.flight.EndBurst(r.next != b.from)
	}
	return more
}

// admit applies RC's limits to wr's next packets, and returns how many of them may go.
func (r *Requester) admit(wr *work.Send, packets int, startsBurst bool) int {
	request := congestion.Request{
		Packets:     min(packets, int(wr.End()-r.next)),
		Whole:       work.TraitsOf(wr.Op).NeedsResource(),
		Read:        wr.Op == qp.Read,
		StartsBurst: startsBurst,
		SentBefore:  int(r.sent - r.unacked),
	}
	if request.Whole {
		if r.awaited >= max(1, int(r.qp.Attr.InitiatorDepth)) {
			return 0
		}
		request.Packets = int(r.pieceEnd(wr, r.next) - r.next)
	}
	return r.flight.Admit(request)
}

// nextRequest returns the request to work on, or nil if there is none that can go ahead.
func (r *Requester) nextRequest(t *turn.Turn) *work.Send {
	wr := r.queue.At(r.current)
	if wr != nil && r.current == r.begun {
		r.retire(t)
		if !r.mayBegin(wr) {
			return nil
		}
		r.begin(t, wr)
	}
	if wr == nil || wr.Defect != qp.Success {
		return nil // a defective request fails when it reaches the front, and nothing passes it
	}
	return wr
}

// pieceEnd returns where the READ request that covers at ends.
func (r *Requester) pieceEnd(wr *work.Send, at work.Seq) work.Seq {
	if at < r.sent {
		i, _ := slices.BinarySearch(r.pieceEnds, at+1)
		return r.pieceEnds[i]
	}
	return min(wr.End(), at+work.Seq(r.flight.ReadPiece(int(wr.Packets))))
}

// send sends at most the given number of wr's packets, and returns how many PSNs they took.
func (r *Requester) send(t *turn.Turn, wr *work.Send, packets int) int {
	from, to := r.next, min(wr.End(), r.next+work.Seq(packets))
	traits, mark := work.TraitsOf(wr.Op), len(t.Out.Packets)
	keysValid := true
	switch {
	case traits.IsLocal():
	case traits.NeedsResource():
		to = r.pieceEnd(wr, from)
		keysValid = r.addReadOrAtomic(t, wr, from, to)
	default:
		keysValid = r.addSegments(t, wr, from, to)
	}
	mayWait := keysValid && r.copyMayWait(wr)
	if !mayWait && !r.finishCopies(t, mark, keysValid) {
		return 0
	}

	if again := min(len(t.Out.Packets)-mark, int(r.sent-from)); again > 0 {
		t.Count(trace.Retransmitted, again-1)
		r.note(t, trace.Retransmitted, from, again, "")
	}
	if traits.NeedsResource() && to > r.sent {
		r.pieceEnds = append(r.pieceEnds, to)
	}
	r.next = to
	r.sent = max(r.sent, to)
	if to == wr.End() {
		r.current++
	}
	if r.qp.Type != qp.RC {
		r.unacked = to // nothing will acknowledge it, so sending is all there is
	} else if to > from {
		r.awaitResponse(t, traits)
	}
	return int(to - from)
}

func (r *Requester) awaitResponse(t *turn.Turn, traits *work.Traits) {
	if traits.NeedsResource() {
		r.awaited++
	}
	if r.qp.Timers.Deadline() == clock.Never {
		r.qp.Timers.StartAck(t.Now, &r.qp.Attr, t.MinTimeout)
	}
	r.flight.Sent(t.Now, r.inFlight(), r.awaited > 0)
}

// addSegments builds the packets of a SEND or a WRITE between from and to. It returns false if a key is not valid.
func (r *Requester) addSegments(t *turn.Turn, wr *work.Send, from, to work.Seq) bool {
	previous := packet.Only
	for at := from; at < to; at++ {
		position := packet.PositionOf(int(at-wr.First), int(wr.Packets))
		offset, length := r.segment(wr, at)
		var payload []byte
		if position == packet.Middle && previous == packet.Middle {
			payload = t.Out.AddMiddle()
		} else {
			payload = r.addSegment(t, wr, position, at.PSN(), length)
		}
		if !r.gather(t, wr, offset, payload, at.PSN()) {
			return false
		}
		previous = position
	}
	return true
}

// addSegment writes the headers of one packet, and returns the place for its payload.
func (r *Requester) addSegment(t *turn.Turn, wr *work.Send, position packet.Position, psn packet.PSN, length uint32) []byte {
	traits := work.TraitsOf(wr.Op)
	opcode, _ := packet.FindOpcode(r.qp.Type.Transport(), traits.Wire, position, traits.Extra)

	h := t.Header(r.qp, opcode, psn)
	// Short messages arrive together and share an ACK anyway. Long ones rely on the ACK at the end of their burst.
	h.AckReq = r.qp.Type == qp.RC && opcode.EndsMessage() && wr.Length < turn.BurstBytes/2
	consumesReceive := traits.Wire == packet.OpSend || opcode.Has(packet.HasImmDt)
	h.Solicited = wr.Flags&qp.Solicited != 0 && opcode.EndsMessage() && consumesReceive
	h.RETH.Addr = wr.RemoteAddr
	h.RETH.RKey = wr.Key
	h.RETH.Length = wr.Length
	h.ImmDt.Value = wr.Imm
	h.IETH.RKey = wr.Key

	route := &r.qp.Route
	if opcode.Has(packet.HasDETH) {
		route = wr.Route
		h.DestQP = wr.DestQPN
		h.DETH.SourceQP = r.qp.Number
		h.DETH.QKey = wr.QKey
		if wr.QKey>>31 != 0 {
			h.DETH.QKey = r.qp.Attr.QKey // the top bit asks for the queue pair's own key (10.2.5)
		}
	}
	return t.Out.Add(route, h, int(length))
}

// addReadOrAtomic builds the one packet that asks for the PSNs between from and to:
// a READ or a piece of one, an atomic or a FLUSH.
func (r *Requester) addReadOrAtomic(t *turn.Turn, wr *work.Send, from, to work.Seq) bool {
	opcode, _ := packet.FindOpcode(packet.RC, work.TraitsOf(wr.Op).Wire, packet.Only, 0)
	h := t.Header(r.qp, opcode, from.PSN())
	h.AckReq = true

	start, _ := r.segment(wr, from)
	lastStart, lastLen := r.segment(wr, to-1)
	h.RETH.Addr = wr.RemoteAddr + uint64(start)
	h.RETH.RKey = wr.Key
	h.RETH.Length = lastStart + lastLen - start
	h.AtomicETH.Addr = wr.RemoteAddr
	h.AtomicETH.RKey = wr.Key
	h.AtomicETH.SwapAdd = wr.Operand
	h.AtomicETH.Compare = wr.Compare
	switch wr.Op {
	case qp.Read:
		// An empty READ needs no key. Linux's rxe remembers it as 0, and would
		// ignore a retry that carried any other.
		if wr.Length == 0 {
			h.RETH.RKey = 0
		}
	case qp.AtomicWrite:
		return r.gather(t, wr, 0, t.Out.Add(&r.qp.Route, h, work.WordLen), h.PSN)
	case qp.Flush:
		h.FETH.Placement = wr.FlushPlacement
		h.FETH.Selectivity = wr.FlushSelectivity
		h.RETH.Length = wr.FlushLength
	}
	t.Out.Add(&r.qp.Route, h, 0)
	return true
}

// segment returns the part of wr's message that the packet at carries.
func (r *Requester) segment(wr *work.Send, at work.Seq) (offset, length uint32) {
	mtu := uint32(r.qp.Attr.PathMTU)
	offset = uint32(at-wr.First) * mtu
	return offset, min(mtu, wr.Length-offset)
}

func (r *Requester) gather(t *turn.Turn, wr *work.Send, offset uint32, payload []byte, psn packet.PSN) bool {
	if wr.IsInline {
		copy(payload, wr.Inline[offset:])
		return true
	}
	return t.Gather.AddList(r.qp.Domain, wr.SGEs, uint64(offset), payload, psn)
}
