package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Deadline returns when HandleTimeout must next be called, or clock.Never.
func (r *Requester) Deadline() clock.Time {
	if !r.qp.State().AcceptsResponses() {
		return clock.Never
	}
	return min(r.qp.Timers.Deadline(), r.silentAt, r.probe.at, r.gap.repairAt)
}

// HandleTimeout applies whichever timers have expired. Calling it early is harmless.
func (r *Requester) HandleTimeout(t *turn.Turn) {
	if t.Now < r.Deadline() {
		return
	}
	if t.Now >= r.silentAt {
		r.fallSilent(t)
	}
	if t.Now >= r.probe.at {
		r.probe.at, r.probe.due = clock.Never, true
	}
	switch timers := &r.qp.Timers; {
	case t.Now >= r.gap.repairAt:
		r.repair(t, r.gap.why)
	case t.Now < timers.Deadline():
	case timers.WaitingForRNR():
		timers.Stop()
		r.note(t, trace.RNRWaitOver, r.unacked, 0, "")
	default:
		r.note(t, trace.TimerExpired, r.unacked, 0, "")
		r.fallSilent(t)
		r.timedOut = true
		r.retry(t, "the ACK timer expired")
	}
}

// repair takes a gap to be a loss.
func (r *Requester) repair(t *turn.Turn, why string) {
	r.shrinkWindow(t, congestion.Loss)
	r.retry(t, why)
	if r.recovering && r.path() != nil {
		r.gap.resentAt = t.Now
	}
}

func (r *Requester) retry(t *turn.Turn, why string) {
	left, ok := r.qp.Timers.SpendRetry()
	if !ok {
		r.note(t, trace.RetryExceeded, r.unacked, 0, why)
		r.fail(t, qp.RetryExceeded)
		return
	}
	r.note(t, trace.Retry, r.unacked, left, why)
	r.qp.Timers.Stop() // it starts again when the resend leaves
	r.goBack()
}

// waitForReceiver acts on an RNR NAK. rxe follows one with a sequence NAK, which
// must neither cut the wait short nor cost a retry; goBack sees to that.
func (r *Requester) waitForReceiver(t *turn.Turn, wait packet.RNRTimer) {
	if r.qp.Timers.WaitingForRNR() {
		r.note(t, trace.DropStaleResponse, r.unacked, 0, "")
		return
	}
	r.note(t, trace.RNRReceived, r.unacked, int(wait.Duration().Microseconds()), "")
	if !r.qp.Timers.StartRNR(t.Now, &r.qp.Attr, wait) {
		r.note(t, trace.RNRRetryExceeded, r.unacked, 0, "")
		r.fail(t, qp.RNRRetryExceeded)
		return
	}
	r.queue.At(0).MetRNR = true
	t.Report(incident.Incident{Kind: incident.Waiting, QP: r.qp, Send: r.queue.At(0), Wait: wait.Duration()})
	r.goBack()
}

// goBack is go-back-N: the responder drops whatever follows a gap, so everything
// from the oldest unacknowledged packet on must be sent again.
func (r *Requester) goBack() {
	r.next, r.excused, r.current, r.awaited = r.unacked, r.unacked, 0, 0
	r.recovering = true
	r.forgetFlight()
}
