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

// Three things make a requester send again, and each ends in goBack:
//  1. A gap: a sequence NAK, or a response that comes ahead of one still awaited. handleGap spends a retry.
//  2. Silence until the ACK timer expires. HandleTimeout spends a retry.
//  3. An RNR NAK. waitForReceiver spends an RNR retry, and waits first.

// handleGap acts on a sign of loss, unless a resend is already under way. If that is lost too, the ACK timer starts another.
func (r *Requester) handleGap(t *turn.Turn, why string) {
	if r.recovering || r.fast.waitsForGap(t, why) {
		return
	}
	r.resendGap(t, why)
}

func (r *Requester) resendGap(t *turn.Turn, why string) {
	r.slowDown(t, congestion.Loss)
	r.retry(t, why)
}

// Deadline returns when HandleTimeout must next be called, or clock.Never.
func (r *Requester) Deadline() clock.Time {
	if !r.qp.State().AcceptsResponses() {
		return clock.Never
	}
	return min(r.qp.Timers.Deadline(), r.flight.Deadline(), r.fast.deadline())
}

// HandleTimeout applies whichever timers have expired. Calling it early is harmless.
func (r *Requester) HandleTimeout(t *turn.Turn) {
	if t.Now < r.Deadline() {
		return
	}
	r.flight.HandleTimeout(t.Now)
	r.fast.handleTimeout(t)
	switch timers := &r.qp.Timers; {
	case t.Now < timers.Deadline():
	case timers.WaitingForRNR():
		timers.Stop()
		r.note(t, trace.RNRWaitOver, r.unacked, 0, "")
	default:
		r.note(t, trace.TimerExpired, r.unacked, 0, "")
		r.flight.AckTimedOut(t.Now)
		r.retry(t, "the ACK timer expired")
	}
}

// retry goes back after a loss, or fails if the retry count has run out.
func (r *Requester) retry(t *turn.Turn, why string) {
	causedByTrial := r.fast.afterLoss(t)
	if !causedByTrial {
		left, ok := r.qp.Timers.SpendRetry()
		if !ok {
			r.note(t, trace.RetryExceeded, r.unacked, 0, why)
			r.fail(t, qp.RetryExceeded)
			return
		}
		r.note(t, trace.Retry, r.unacked, left, why)
	}
	r.qp.Timers.Stop() // it starts again when the resend leaves
	r.goBack()
}

// waitForReceiver acts on an RNR NAK. Linux's rxe sends a sequence NAK after one, which must neither cut the wait short
// nor cost a retry. goBack sets recovering, so handleGap ignores it.
func (r *Requester) waitForReceiver(t *turn.Turn, wait packet.RNRTimer) {
	if r.qp.Timers.WaitingForRNR() {
		r.note(t, trace.DropStaleResponse, r.unacked, 0, "")
		return
	}
	r.note(t, trace.RNRReceived, r.unacked, int(wait.Duration().Microseconds()), "")
	ok := r.qp.Timers.StartRNR(t.Now, &r.qp.Attr, wait)
	if !ok {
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
	r.rewind()
	r.recovering = true
	r.flight.Clear()
	r.fast.forgetFlight()
}

// rewind makes the oldest unacknowledged packet the next to be sent.
func (r *Requester) rewind() {
	r.next = r.unacked
	r.current = 0
	r.awaited = 0
}

// HandleCongestion slows down, on a CNP or on READ data that came with a congestion mark.
func (r *Requester) HandleCongestion(t *turn.Turn) {
	if r.qp.Type == qp.RC && r.qp.State().AcceptsResponses() {
		r.slowDown(t, congestion.Congestion)
	}
}

func (r *Requester) slowDown(t *turn.Turn, why congestion.Signal) {
	shrunk := r.flight.Shrink(t.Now, why)
	if shrunk {
		r.noteShrunk(t)
	}
}

// heard is called for any response that shows the peer to be alive.
func (r *Requester) heard(t *turn.Turn) {
	shrunk := r.flight.Heard(t.Now)
	if shrunk {
		r.noteShrunk(t)
	}
}

func (r *Requester) noteShrunk(t *turn.Turn) {
	limit, _ := r.flight.Window()
	r.note(t, trace.WindowShrunk, r.unacked, limit, "")
}
