package responder

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Transmit sends up to one burst of the responses that are owed, in PSN order, or
// flushes the queue of a failed queue pair. It reports whether it should be called again soon.
func (r *Responder) Transmit(t *turn.Turn) (more bool) {
	if r.qp.State() == qp.Error {
		return r.flush(t)
	}
	r.sendResponses(t)
	if len(r.held) > 0 {
		r.releaseCompletions(t)
	}
	if r.failure != nil && len(r.acks) == 0 {
		r.fail(t)
	}
	return r.pausedUntil == clock.Never && (len(r.acks) > 0 || r.resources.firstOwed() != nil)
}

// sendResponses sends READ responses and atomic ACKs, and the ACKs that lie between them.
func (r *Responder) sendResponses(t *turn.Turn) {
	r.pausedUntil = clock.Never
	r.sendAcks(t)
	mtu := r.qp.Attr.PathMTU
	for budget := turn.BurstPackets; budget > 0; r.sendAcks(t) {
		res := r.resources.firstOwed()
		if res == nil {
			return
		}
		budget = min(budget, t.BurstLen(mtu))
		total := packet.Count(res.sending.length, mtu)
		ready := min(budget, total-res.sent)
		n := r.pacer.Allow(t.Now, ready, mtu)
		if n == 0 {
			if ready > 0 {
				r.pausedUntil = r.pacer.ResumesAt()
			}
			return
		}
		budget -= n
		r.sendResponse(t, res, n, total)
	}
}

// sendResponse sends the next n of a response's total packets, or gives it up.
func (r *Responder) sendResponse(t *turn.Turn, res *resource, n, total int) {
	mark := len(t.Out.Packets)
	switch refused := r.addResponse(t, res, n, total); {
	case refused == nil:
		if r.peer.Proof.Holds() && !res.replayed {
			t.Out.AllowGSO(mark, len(t.Out.Packets))
		}
		r.pacer.Sent(t.Now, min(n*r.qp.Attr.PathMTU, int(res.sending.length)))
		res.sent += n
		if res.sent == total {
			r.resources.finish(res)
		}
	case res.served:
		r.dropReplay(t, res.sending.psn)
		r.resources.finish(res)
	default:
		// Nothing after this response can be sent now, and the NAK takes its place.
		r.resources.next = r.resources.count
		r.reportRefusal(t, refused, nil, res.target())
		r.refuse(t, refused, res.sending.psn.Add(res.sent))
	}
}

// addResponse builds the next n of a response's total packets.
func (r *Responder) addResponse(t *turn.Turn, res *resource, n, total int) *refusal {
	mtu := uint32(r.qp.Attr.PathMTU)
	mark := len(t.Out.Packets)
	previous := packet.Only
	var refused *refusal
	for i := res.sent; i < res.sent+n && refused == nil; i++ {
		position := packet.PositionOf(i, total)
		psn := res.sending.psn.Add(i)
		offset := uint32(i) * mtu
		length := min(mtu, res.sending.length-offset)
		var payload []byte
		if position == packet.Middle && previous == packet.Middle {
			payload = t.Out.AddMiddle()
		} else {
			payload = r.addResponsePacket(t, res, position, psn, length)
		}
		previous = position
		if length > 0 {
			// The key may have been revoked since the request came.
			place, denied := t.Keys.Remote(r.qp, res.key, res.sending.addr+uint64(offset), length, qp.RemoteRead)
			refused = checkAccess(denied)
			if refused == nil {
				t.Gather.Add(place, payload, psn)
			}
		}
	}
	_, copied := t.Gather.Commit()
	if !copied {
		refused = copyFailed(t.Gather.Gone(), refuseUnmapped)
	}
	if refused != nil {
		t.Out.Truncate(mark)
	}
	return refused
}

// addResponsePacket writes the headers of one packet, and returns the place for its payload.
func (r *Responder) addResponsePacket(t *turn.Turn, res *resource, position packet.Position, psn packet.PSN, length uint32) []byte {
	// FLUSH and ATOMIC WRITE get the response to a READ of nothing (for FLUSH, oA19-14 and oA19-15).
	opcode, _ := packet.FindOpcode(packet.RC, packet.OpReadResponse, position, 0)
	if res.op == packet.OpCompareSwap || res.op == packet.OpFetchAdd {
		opcode = packet.RCAtomicAck
	}
	h := t.Header(r.qp, opcode, psn)
	h.AETH.Syndrome = packet.Ack
	h.AETH.MSN = res.msn
	h.AtomicAckETH.Original = res.original
	return t.Out.Add(&r.qp.Route, h, int(length))
}
