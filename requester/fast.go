package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
)

// fastRecovery adds four things to the protocol, none of which changes the wire format:
//   - fast_timing.go measures the round trip.
//   - fast_probe.go sends a probe after a few round trips without a response, long before the ACK timeout.
//   - fast_reorder.go gives a gap time to close, on a path that reorders.
//   - fast_offload.go finds out whether GSO works towards a device that is not gorxe.
//
// The protocol calls only the methods in this file. On a nil fastRecovery they do nothing.
type fastRecovery struct {
	r    *Requester
	peer *peer.Peer

	watch stopwatch
	probe prober
	gap   gap
	early early.Queue
	trial trial
}

func newFastRecovery(r *Requester, pool *early.Pool) *fastRecovery {
	return &fastRecovery{r: r, probe: idleProber, gap: noGap, early: early.Queue{Pool: pool}}
}

func (f *fastRecovery) usePeer(p *peer.Peer) {
	if f == nil {
		return
	}
	f.forgetFlight()
	f.probe = idleProber
	f.peer = p
}

func (f *fastRecovery) deadline() clock.Time {
	if f == nil {
		return clock.Never
	}
	return min(f.probe.at, f.gap.resendAt)
}

func (f *fastRecovery) handleTimeout(t *turn.Turn) {
	if f == nil {
		return
	}
	if t.Now >= f.probe.at {
		f.probe.at = clock.Never
		f.probe.due = true
	}
	if t.Now >= f.gap.resendAt {
		f.gap.resentAt = t.Now
		f.r.resendGap(t, f.gap.why)
	}
}

// beforeBurst sends a probe if one is due, and reports whether one still is.
func (f *fastRecovery) beforeBurst(t *turn.Turn) (more bool) {
	if f == nil {
		return false
	}
	if f.probe.due && t.Out.Room(f.r.qp.Attr.PathMTU) > 0 {
		f.sendProbe(t)
	}
	return f.probe.due
}

func (f *fastRecovery) afterBurst(t *turn.Turn, b burst) {
	if f == nil {
		return
	}
	f.ensureProbe(t)
	if b.allNew {
		f.startTiming(t, b)
		f.offload(t, b)
	}
}

// handle passes a response to the protocol, and then any buffered responses that it has unblocked.
func (f *fastRecovery) handle(t *turn.Turn, p *packet.Packet) {
	f.handleOne(t, p)
	if !f.early.Empty() {
		f.takeEarly(t)
	}
}

func (f *fastRecovery) handleOne(t *turn.Turn, p *packet.Packet) {
	r := f.r
	at := r.seqOf(p.PSN)
	from := r.unacked
	asked := f.awaitedAnswer()
	watch := f.watch
	r.handle(t, p)
	switch {
	case !r.qp.State().AcceptsResponses():
	case isNAK(p):
		f.noteGap(t, watch)
	case at >= r.unacked && at < r.sent:
		f.noteGap(t, watch)
		f.keepEarly(t, at, p)
	case p.Opcode == packet.RCAck && at < r.sent && asked != noProbe:
		f.checkAnswer(t, asked, at, from)
	}
}

// afterProgress is called after every advance of unacked.
func (f *fastRecovery) afterProgress(t *turn.Turn, from work.Seq) {
	if f == nil {
		return
	}
	f.finishTiming(t)
	f.closeGap(t, from)
	f.advanceTrial()
	f.probe.losses = 0
	f.endProbing()
	f.scheduleProbe(t)
}

// waitsForGap reports whether the resend for a gap is put off, in case the gap is only reordering. handleTimeout then
// resends.
func (f *fastRecovery) waitsForGap(t *turn.Turn, why string) bool {
	return f != nil && f.giveGapTime(t, why)
}

// afterLoss is called before a resend. It reports whether a GSO trial may have caused the loss, which then costs no
// retry.
func (f *fastRecovery) afterLoss(t *turn.Turn) (causedByTrial bool) {
	return f != nil && f.suspendOffload(t)
}

// forgetFlight drops all state about the packets in flight.
func (f *fastRecovery) forgetFlight() {
	if f == nil {
		return
	}
	f.watch = stopwatch{}
	f.gap.resendAt = clock.Never
	f.early.Discard()
	f.endProbing()
	f.endTrial()
}
