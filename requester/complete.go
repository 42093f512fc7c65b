package requester

import (
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// retire completes the finished requests at the front of the queue. Requests
// complete in the order that they were posted, failures included.
func (r *Requester) retire(t *turn.Turn) {
	for r.begun > 0 {
		wr := r.queue.At(0)
		if wr.Defect != qp.Success {
			r.fail(t, wr.Defect)
			return
		}
		if wr.End() > r.unacked {
			return
		}
		r.begun--
		r.current = max(0, r.current-1)
		r.complete(t, wr, qp.Success)
	}
	if attr := &r.qp.Attr; attr.Draining {
		attr.Draining = false
		if attr.NotifyDrain {
			t.Raise(r.qp, qp.EventSQDrained)
		}
	}
}

// fail ends the oldest request with status, and with it the queue pair's sending.
// An unreliable queue pair can go on receiving, since its peer knows nothing of this.
func (r *Requester) fail(t *turn.Turn, status qp.Status) {
	t.Scatter.Commit() // no copy may outlive the request that it was for
	wr := r.queue.At(0)
	t.Report(incident.Incident{Kind: incident.Failed, QP: r.qp, Send: wr, Status: status})
	r.complete(t, wr, status)
	r.abandon()
	if r.qp.Type == qp.RC {
		t.Fail(r.qp, qp.Error)
	} else {
		t.Fail(r.qp, qp.SQE)
	}
}

// flush fails a burst of queued requests, and reports whether more remain.
func (r *Requester) flush(t *turn.Turn) (more bool) {
	r.abandon()
	for range turn.BurstPackets {
		wr := r.queue.At(0)
		if wr == nil {
			return false
		}
		wr.Progress = work.Progress{First: r.next}
		t.Report(incident.Incident{Kind: incident.Flushed, QP: r.qp, Send: wr})
		r.complete(t, wr, qp.Flushed)
	}
	return true
}

// complete takes wr off the queue. A failure is reported even if the request was
// not signalled (10.7.3.1).
func (r *Requester) complete(t *turn.Turn, wr *work.Send, status qp.Status) {
	c := qp.Completion{ID: wr.ID, Op: wr.Op, Status: status, QPN: r.qp.Number}
	if status == qp.Success {
		c.Length = wr.Length
		if work.TraitsOf(wr.Op).Wire == packet.OpSend && wr.Packets > 0 {
			r.note(t, trace.SendCompleted, wr.First, int(c.Length), "")
		}
	}
	t.Count(trace.RequestCompleted, 1)
	if t.Tracer != nil {
		t.Trace(t.Now, trace.Event{
			Kind: trace.RequestCompleted, QPN: c.QPN, PSN: wr.First.PSN(), Value: int(c.Length),
			Op: wr.Op, Status: status, Detail: wr.Op.String() + ": " + status.Name(),
		})
	}
	if status != qp.Success || wr.Flags&qp.Signaled != 0 || r.qp.SignalAll {
		sink := r.sink
		if wr.Sink != nil {
			sink = wr.Sink
		}
		t.Complete(sink, c)
	}
	wr.Binding = nil // lets go of a fast registration's memory
	wr.Sink = nil
	r.queue.Pop()
}
