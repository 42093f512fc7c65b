package engine

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// responderTimers are the deadlines of the responders. A responder has a deadline only after loss or congestion,
// so one timer on the device's clock serves them all, and the drivers are not involved.
type responderTimers struct {
	clock.Timers[*QP]
	armed bool
	at    clock.Time // when the clock's timer rings, if it is armed
	stop  func()
	rang  atomic.Bool
}

// watchDeadline is called after q's responder has run. If the deadline has moved later, the timer is left alone until
// it fires.
func (r *receiverTask) watchDeadline(q *QP) {
	if deadline := q.responder.Deadline(); deadline < q.responderTimer.Deadline() {
		r.timers.Start(&q.responderTimer, deadline)
		r.armTimer()
	}
}

func (r *receiverTask) armTimer() {
	timers, first := &r.timers, r.timers.Deadline()
	if first == clock.Never || timers.armed && timers.at <= first {
		return
	}
	r.disarmTimer()
	timers.armed = true
	timers.at = first
	timers.stop = r.device.clock.AfterFunc(first.Sub(r.turn.Now), func() {
		timers.rang.Store(true)
		r.schedule()
	})
}

func (r *receiverTask) disarmTimer() {
	if r.timers.armed {
		r.timers.stop()
	}
	r.timers.armed = false
}

// fireTimers lists the responders whose deadlines have come as ready.
func (r *receiverTask) fireTimers() {
	r.timers.rang.Store(false)
	r.disarmTimer()
	r.turn.Now = r.device.clock.Now()
	for due := r.timers.TakeDue(r.turn.Now); due != nil; due = r.timers.TakeDue(r.turn.Now) {
		due.Owner.responder.HandleTimeout(r.turn)
		r.ready.add(&due.Owner.responding)
	}
	r.armTimer()
}
