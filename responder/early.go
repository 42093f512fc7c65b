package responder

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Between two gorxes with fast recovery, the SENDs and WRITEs that follow a gap are kept, and run in
// order once it closes. The gap still draws its one NAK, so to the requester it is just as if the network
// had delivered them a second time, straight after the missing packet. They are dropped after a few
// round trips with no progress: by then they may be from a sender that has died, and whose PSNs another now uses.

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

// executeEarly follows progress, and runs the kept requests that are now next in order.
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

// earlyDeadline returns when to give expired requests back to the pool. That can wait, since none of them will run.
func (r *Responder) earlyDeadline() clock.Time {
	const slack = 2 * time.Millisecond
	if r.early.Empty() {
		return clock.Never
	}
	return r.earlyUntil.Add(slack)
}
