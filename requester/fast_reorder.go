package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A reordered packet leaves the same gap as a lost one. Fast recovery treats a gap as a loss, until one closes too soon
// for the resend to have closed it. From then on it waits a round trip before it resends, and buffers the responses
// that come meanwhile.

// A gap is a sign of loss at the oldest unacknowledged packet.
type gap struct {
	why      string
	resendAt clock.Time // Never unless the resend has been put off
	resentAt clock.Time // Never unless the resend has been made
}

var noGap = gap{resendAt: clock.Never, resentAt: clock.Never}

func (g *gap) isGivenTime() bool { return g.resendAt != clock.Never }

// giveGapTime puts off the resend if the gap may yet close by itself, and reports whether it did. A gap in the requests
// can close only if the peer buffers the requests that follow it, as gorxe does.
func (f *fastRecovery) giveGapTime(t *turn.Turn, why string) bool {
	delay := f.peer.Path.ReorderDelay()
	switch {
	case f.gap.isGivenTime():
	case delay > 0 && (f.peer.IsFastGorxe() || f.oldestAwaitsResult()):
		f.gap.why = why
		f.gap.resendAt = t.Now.Add(delay)
	default:
		f.gap.resentAt = t.Now
	}
	return f.gap.isGivenTime()
}

// closeGap is called after progress. If no resend can have caused that, the path reorders.
func (f *fastRecovery) closeGap(t *turn.Turn, at work.Seq) {
	beforeResend := f.gap.resentAt != clock.Never && f.peer.Path.TooSoon(t.Now.Sub(f.gap.resentAt))
	if f.gap.isGivenTime() || beforeResend {
		f.r.note(t, trace.Reordered, at, 0, "")
		f.peer.Path.Reordered(t.Now)
	}
	f.gap = noGap
}

// keepEarly buffers a response from beyond a gap. It does not once the requester has gone back, because a READ must not
// complete on its first response while the responder has yet to run its duplicate.
func (f *fastRecovery) keepEarly(t *turn.Turn, at work.Seq, p *packet.Packet) {
	if !f.gap.isGivenTime() {
		return
	}
	kept := f.early.Keep(p, f.r.unacked.PSN())
	if kept {
		f.r.note(t, trace.KeptEarly, at, 0, "")
	}
}

// takeEarly handles the kept responses that are now next in order.
func (f *fastRecovery) takeEarly(t *turn.Turn) {
	taken := false
	for !f.early.Empty() && !f.awaitsResultBefore(f.early.First()) {
		f.handleOne(t, f.early.Take())
		taken = true
	}
	if taken {
		f.r.Settle(t)
		f.early.Release()
	}
	if !f.early.Empty() {
		f.r.handleGap(t, laterResponse)
	}
}

func (f *fastRecovery) awaitsResultBefore(psn packet.PSN) bool {
	return f.r.seqOf(psn) > f.r.unacked && f.oldestAwaitsResult()
}

func (f *fastRecovery) oldestAwaitsResult() bool {
	return work.TraitsOf(f.r.queue.At(0).Op).NeedsResource()
}
