package responder

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A pendingAck is the ACK or NAK that is waiting to be sent. One is enough, because
// each vouches for every packet before it: a batch of requests draws one ACK.
type pendingAck struct {
	owed     bool
	psn      packet.PSN
	syndrome packet.Syndrome
}

// owe sets the ACK or NAK to send, unless a later one is already waiting.
func (r *Responder) owe(psn packet.PSN, syndrome packet.Syndrome) {
	if !r.ack.owed || psn.Sub(r.ack.psn) >= 0 {
		r.ack = pendingAck{true, psn, syndrome}
	}
}

// OwesOnlyAck reports whether all that Transmit would send is a plain ACK, which can be put off.
func (r *Responder) OwesOnlyAck() bool {
	return r.ack.owed && r.ack.syndrome.IsAck() && r.resources.firstOwed() == nil && len(r.held) == 0
}

// Transmit sends up to one burst of the responses that are owed, in PSN order, or
// flushes the queue of a failed queue pair. It reports whether it should be called again soon.
func (r *Responder) Transmit(t *turn.Turn) (more bool) {
	if r.qp.State() == qp.Error {
		return r.flush(t)
	}
	r.sendResponses(t)
	r.sendAck(t)
	if len(r.held) > 0 {
		r.releaseCompletions(t)
	}
	if r.failure != nil && !r.ack.owed {
		r.fail(t)
	}
	return r.ack.owed || r.resources.firstOwed() != nil
}

// sendAck sends the ACK or NAK if no other response is ahead of it. To the requester,
// one that overtook a READ response or an atomic ACK would mean that it was lost.
func (r *Responder) sendAck(t *turn.Turn) {
	if !r.ack.owed || r.resources.firstOwed() != nil || t.Out.Room(0) == 0 {
		return
	}
	r.ack.owed = false
	h := t.Header(r.qp, packet.RCAck, r.ack.psn)
	h.AETH.Syndrome, h.AETH.MSN = r.ack.syndrome, r.msn
	t.Out.Add(&r.qp.Route, h, 0)
}

func (r *Responder) sendResponses(t *turn.Turn) {
	mtu := r.qp.Attr.PathMTU
	for budget := t.BurstLen(mtu); budget > 0; {
		res := r.resources.firstOwed()
		if res == nil {
			return
		}
		total := packet.Count(res.sending.length, mtu)
		n := min(budget, total-res.sent)
		refused := r.addResponse(t, res, n, total)
		if refused != nil && res.served {
			r.dropReplay(t, res.sending.psn)
			r.resources.finish(res)
			continue
		}
		if refused != nil {
			// Nothing after this response can be sent now, and the NAK takes its place.
			r.resources.next = r.resources.count
			r.reportRefusal(t, refused, nil, res.target())
			r.refuse(t, refused, res.sending.psn.Add(res.sent))
			return
		}
		res.sent += n
		if res.sent == total {
			r.resources.finish(res)
		}
		budget -= n
	}
}

// addResponse builds the next n of a response's total packets.
func (r *Responder) addResponse(t *turn.Turn, res *resource, n, total int) *refusal {
	mtu, mark := uint32(r.qp.Attr.PathMTU), len(t.Out.Packets)
	var refused *refusal
	for i := res.sent; i < res.sent+n && refused == nil; i++ {
		// FLUSH and ATOMIC WRITE get the response to a READ of nothing (for FLUSH, oA19-14 and oA19-15).
		opcode, _ := packet.FindOpcode(packet.RC, packet.OpReadResponse, packet.PositionOf(i, total), 0)
		if res.op == packet.OpCompareSwap || res.op == packet.OpFetchAdd {
			opcode = packet.RCAtomicAck
		}
		h := t.Header(r.qp, opcode, res.sending.psn.Add(i))
		h.AETH.Syndrome, h.AETH.MSN, h.AtomicAckETH.Original = packet.Ack, res.msn, res.original
		offset := uint32(i) * mtu
		length := min(mtu, res.sending.length-offset)
		payload := t.Out.Add(&r.qp.Route, h, int(length))
		if length > 0 {
			// The key may have been revoked since the request came.
			place, denied := t.Keys.Remote(r.qp, res.key, res.sending.addr+uint64(offset), length, qp.RemoteRead)
			refused = checkAccess(denied)
			if refused == nil {
				t.Gather.Add(place, payload, h.PSN)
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

// cnpInterval is the least time between two CNPs from one queue pair.
const cnpInterval = 50 * time.Microsecond

// HandleCongestion tells the peer that a packet of its came with a congestion
// mark. The CNP has a traffic class of its own, to pass the queue that it reports.
func (r *Responder) HandleCongestion(t *turn.Turn, trafficClass uint8) {
	if t.Now < r.nextCNP || t.Out.Room(0) == 0 {
		return
	}
	r.nextCNP = t.Now.Add(cnpInterval)
	r.note(t, trace.CNPSent, 0, 0, "")
	route, h := r.qp.Route, t.Header(r.qp, packet.CongestionNotification, 0)
	route.TrafficClass, h.BECN = trafficClass, true
	t.Out.Add(&route, h, 0)
}
