package engine

import (
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/internal/transport/ring"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/requester"
	"github.com/gorxe/gorxe/trace"
)

// The requesterTask sends requests, takes their responses and runs their timers.
type requesterTask struct {
	worker
	responses *ring.Bytes // from the receiver task
	current   *QP         // has had responses, and has not been settled since
	timers    clock.Timers[*QP]
	deadline  atomic.Int64 // the clock.Time of the first timer
	visit     func(*QP)
	shared    requester.Shared
}

func (r *requesterTask) init(d *Device) {
	r.worker.init(d, r.runPass, d.driver.wakeRequester)
	r.responses = ring.NewBytes(4 * d.info.MaxReceive)
	r.shared = requester.Shared{ReadWindow: congestion.NewUnlimitedReadWindow()}
	if d.config.FastRecovery {
		r.shared = requester.Shared{ReadWindow: congestion.NewReadWindow(d.info.Buffer), Early: new(early.Pool)}
	}
	r.turn.AwaitResponder = d.receiver.awaitCopies
	if !d.Stepped() {
		// Programs ask for timeouts that suit hardware. A thread can take this long just to be scheduled.
		r.turn.MinTimeout = 4 * time.Millisecond
	}
	r.deadline.Store(int64(clock.Never))
	r.visit = r.transmit
}

func (r *requesterTask) runPass() (more bool) {
	r.turn.Now = r.device.clock.Now()
	r.takeResponses()
	r.fireTimers()
	r.visitReady(r.visit)
	if receiver := &r.device.receiver; len(r.turn.Out.Packets) > 0 && receiver.hasDelayed.Load() && receiver.borrow() {
		// An ACK is shorter than any request, so it can be the last segment of the same GSO send.
		receiver.sendDelayedACKs(&r.worker)
		r.flush()
		receiver.giveBack()
	}
	r.flush()
	r.publishDeadline()
	return !r.ready.empty()
}

func (r *requesterTask) takeResponses() {
	roce := r.responses.Next()
	if roce == nil {
		return
	}
	for ; roce != nil; roce = r.responses.Next() {
		_ = r.packet.Decode(roce) // it has passed the filter
		if q := r.device.qps[r.packet.DestQP]; q != nil {
			r.handle(q, &r.packet)
		}
	}
	r.switchTo(nil)
	r.responses.Release()
}

// handle takes a response or a CNP. The receiver task sets FECN on data that met congestion.
func (r *requesterTask) handle(q *QP, p *packet.Packet) {
	r.switchTo(q)
	if p.FECN || p.Opcode == packet.CongestionNotification {
		q.requester.HandleCongestion(r.turn)
	}
	if p.Opcode.Transport() == q.context.Type.Transport() {
		q.requester.Handle(r.turn, p)
	}
}

func (r *requesterTask) switchTo(q *QP) {
	if previous := r.current; previous != q {
		r.current = q
		if previous != nil {
			previous.requester.Settle(r.turn)
			r.ready.add(&previous.sending)
		}
	}
}

func (r *requesterTask) transmit(q *QP) {
	if q.failureIsUnreported() {
		return
	}
	more := q.requester.Transmit(r.turn)
	if more {
		r.ready.add(&q.sending)
	}
	// A deadline moves later with every ACK. The timer is not moved: when the old
	// time comes, it is just started again with the new one.
	if deadline := q.requester.Deadline(); deadline < q.timer.Deadline() {
		r.timers.Start(&q.timer, deadline)
	}
}

func (r *requesterTask) fireTimers() {
	expiries := r.turn.Counted(trace.TimerExpired)
	for due := r.timers.TakeDue(r.turn.Now); due != nil; due = r.timers.TakeDue(r.turn.Now) {
		due.Owner.requester.HandleTimeout(r.turn)
		r.ready.add(&due.Owner.sending)
	}
	if r.turn.Counted(trace.TimerExpired) > expiries {
		r.checkSourcePort()
	}
}

func (r *requesterTask) publishDeadline() {
	if deadline := r.timers.Deadline(); deadline != r.firstDeadline() {
		r.deadline.Store(int64(deadline))
		r.device.driver.deadlineMoved(deadline)
	}
}

func (r *requesterTask) firstDeadline() clock.Time { return clock.Time(r.deadline.Load()) }
