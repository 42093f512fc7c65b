package responder

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A verdict is the ACK or NAK that is waiting to be sent. One is enough, because
// each vouches for every packet before it: a batch of requests draws one ACK.
type verdict struct {
	owed     bool
	psn      packet.PSN
	syndrome packet.Syndrome
}

// owe sets the verdict to send, unless a later one is already waiting.
func (r *Responder) owe(psn packet.PSN, syndrome packet.Syndrome) {
	if !r.verdict.owed || psn.Sub(r.verdict.psn) >= 0 {
		r.verdict = verdict{true, psn, syndrome}
	}
}

// reportGap asks for everything from the expected PSN on to be sent again.
func (r *Responder) reportGap(t *turn.Turn, syndrome packet.Syndrome) {
	r.gapReported = true
	r.sendVerdict(t)
	r.owe(r.qp.Attr.RecvPSN, syndrome)
	r.sendVerdict(t)
}

// OwesOnlyAck reports whether all that Transmit would send is a plain ACK, which can be put off.
func (r *Responder) OwesOnlyAck() bool {
	return r.verdict.owed && r.verdict.syndrome.IsAck() && r.answers.firstOwed() == nil && len(r.held) == 0
}

// Transmit sends up to one burst of the responses that are owed, in PSN order, or
// flushes the queue of a failed queue pair. It reports whether it should be called again soon.
func (r *Responder) Transmit(t *turn.Turn) (more bool) {
	if r.qp.State() == qp.Error {
		return r.flush(t)
	}
	r.sendAnswers(t)
	r.sendVerdict(t)
	if len(r.held) > 0 {
		r.releaseCompletions(t)
	}
	if r.failure != nil && !r.verdict.owed {
		r.fail(t)
	}
	return r.verdict.owed || r.answers.firstOwed() != nil
}

// sendVerdict sends the ACK or NAK if no answer is ahead of it. To the requester,
// one that overtook an answer would mean that the answer was lost.
func (r *Responder) sendVerdict(t *turn.Turn) {
	if !r.verdict.owed || r.answers.firstOwed() != nil || t.Out.Room(0) == 0 {
		return
	}
	r.verdict.owed = false
	h := t.Header(r.qp, packet.RCAck, r.verdict.psn)
	h.AETH.Syndrome, h.AETH.MSN = r.verdict.syndrome, r.msn
	t.Out.Add(&r.qp.Route, h, 0)
}

func (r *Responder) sendAnswers(t *turn.Turn) {
	mtu := r.qp.Attr.PathMTU
	for budget := t.BurstLen(mtu); budget > 0; {
		a := r.answers.firstOwed()
		if a == nil {
			return
		}
		total := packet.Count(a.sending.length, mtu)
		n := min(budget, total-a.sent)
		if f := r.addAnswer(t, a, n, total); f != nil {
			// Nothing after this answer can be sent now, and the NAK takes its place.
			r.answers.next = r.answers.count
			r.refuse(t, f, a.sending.psn.Add(a.sent))
			return
		}
		if a.sent += n; a.sent == total {
			r.answers.finish(a)
		}
		budget -= n
	}
}

// addAnswer builds the next n of an answer's total packets.
func (r *Responder) addAnswer(t *turn.Turn, a *answer, n, total int) *fault {
	mtu, mark := uint32(r.qp.Attr.PathMTU), len(t.Out.Packets)
	var f *fault
	for i := a.sent; i < a.sent+n && f == nil; i++ {
		// FLUSH and ATOMIC WRITE are answered like a READ of nothing.
		opcode, _ := packet.FindOpcode(packet.RC, packet.OpReadResponse, packet.PositionOf(i, total), 0)
		if a.op == packet.OpCompareSwap || a.op == packet.OpFetchAdd {
			opcode = packet.RCAtomicAck
		}
		h := t.Header(r.qp, opcode, a.sending.psn.Add(i))
		h.AETH.Syndrome, h.AETH.MSN, h.AtomicAckETH.Original = packet.Ack, a.msn, a.original
		offset := uint32(i) * mtu
		length := min(mtu, a.sending.length-offset)
		if payload := t.Out.Add(&r.qp.Route, h, int(length)); length > 0 {
			// The key may have been revoked since the request came.
			place, refusal := t.Keys.Remote(r.qp, a.key, a.sending.addr+uint64(offset), length, qp.RemoteRead)
			if f = accessFault(refusal); f == nil {
				t.Gather.Add(place, payload, h.PSN)
			}
		}
	}
	if _, ok := t.Gather.Commit(); !ok {
		f = faultUnmapped
	}
	if f != nil {
		t.Out.Truncate(mark)
	}
	return f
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
