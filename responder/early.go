package responder

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Between two gorxes with fast recovery, the SENDs and WRITEs that arrive after a gap are kept,
// and are executed in order once the missing packet comes. The gap still causes one NAK. To the requester
// it looks as if the network had delivered the kept packets a second time, straight after the missing one.
//
// Kept packets are dropped after a few round trips with no progress. By then their sender may have died,
// and a new one may be using the same PSNs.

// keepEarly keeps a request that is ahead of the expected PSN, and reports whether it could.
func (r *Responder) keepEarly(t *turn.Turn, p *packet.Packet) bool {
	// After an RNR NAK the requester waits, and then sends it all again. A READ
	// or an atomic would be answered twice, since the NAK has it sent again.
	if !r.peer.IsFastGorxe() || r.gap.notReady || !drawsAck(p) {
		return false
	}
	if r.early.Empty() {
		r.renewEarly(t)
	}
	kept := r.early.Keep(p, r.qp.Attr.RecvPSN)
	if kept {
		r.note(t, trace.KeptEarly, p.PSN, 0, "")
	}
	return kept
}

func (r *Responder) renewEarly(t *turn.Turn) { r.earlyUntil = t.Now.Add(r.peer.Gaps.Lifetime()) }

func (r *Responder) expireEarly(t *turn.Turn) {
	if t.Now >= r.earlyUntil {
		r.early.Discard()
	}
}

// executeEarly is called after the expected PSN has advanced. It executes the kept requests that are now next in order.
func (r *Responder) executeEarly(t *turn.Turn) {
	r.renewEarly(t)
	taken := false
	for !r.early.Empty() && r.early.First().Sub(r.qp.Attr.RecvPSN) <= 0 {
		p := r.early.Take()
		taken = true
		if p.PSN == r.qp.Attr.RecvPSN {
			p.AckReq = true // the sooner the requester knows, the less it sends again
			r.refuseIf(t, r.execute(t, p), p)
		}
	}
	if taken {
		r.Settle(t)
		r.early.Release()
	}
}

// earlyDeadline returns when to give expired requests back to the pool. There is no hurry, since none of them will be
// executed.
func (r *Responder) earlyDeadline() clock.Time {
	const slack = 2 * time.Millisecond
	if r.early.Empty() {
		return clock.Never
	}
	return r.earlyUntil.Add(slack)
}
