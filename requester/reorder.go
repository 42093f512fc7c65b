package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A packet that was overtaken leaves the same gap as one that was lost. Fast recovery
// takes a gap for a loss until one closes too soon for the resend to have done it. From
// then on it gives each a round trip to close, and keeps the responses that come meanwhile.

// A gap is a sign of loss at the oldest unacknowledged packet.
type gap struct {
	why      string
	repairAt clock.Time // Never unless it is being given time
	resentAt clock.Time // Never unless it has been repaired
}

var noGap = gap{repairAt: clock.Never, resentAt: clock.Never}

// suspect acts on a sign of loss, unless a resend is already under way. If that
// is lost too, a probe or the ACK timer starts another.
func (r *Requester) suspect(t *turn.Turn, why string) {
	switch path := r.path(); {
	case r.recovering || r.gap.repairAt != clock.Never:
	case path != nil && path.ReorderDelay() > 0:
		r.gap.why, r.gap.repairAt = why, t.Now.Add(path.ReorderDelay())
	default:
		r.repair(t, why)
	}
}

// closeGap follows progress.
func (r *Requester) closeGap(t *turn.Turn, at work.Seq) {
	if r.gap.repairAt != clock.Never || r.gap.resentAt != clock.Never && r.path().TooSoon(t.Now.Sub(r.gap.resentAt)) {
		r.note(t, trace.Reordered, at, 0, "")
		r.path().Reordered(t.Now)
	}
	r.gap = noGap
}

// keepEarly keeps a response from beyond a gap, but never once the requester has gone
// back: a READ must not complete on its first response while its duplicate is still to run.
func (r *Requester) keepEarly(t *turn.Turn, at work.Seq, p *packet.Packet) {
	if r.gap.repairAt == clock.Never {
		return
	}
	kept := r.early.Keep(p, r.unacked.PSN(), clock.Never)
	if kept {
		r.note(t, trace.KeptEarly, at, 0, "")
	}
}

// takeEarly handles the kept responses whose turn has come.
func (r *Requester) takeEarly(t *turn.Turn) {
	taken := false
	for !r.early.Empty() && !r.awaitsResultBefore(r.early.First()) {
		r.handle(t, r.early.Take())
		taken = true
	}
	if taken {
		r.Settle(t)
		r.early.Release()
	}
	if !r.early.Empty() {
		r.suspect(t, laterResponse)
	}
}

func (r *Requester) awaitsResultBefore(psn packet.PSN) bool {
	return psn.Sub(r.unacked.PSN()) > 0 && work.TraitsOf(r.queue.At(0).Op).NeedsResource()
}
