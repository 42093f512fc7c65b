// Package requester is the sending half of a queue pair. It turns work requests
// into packets, and responses and timeouts into completions, as rxe_req.c and
// rxe_comp.c do in Linux.
//
// The files follow a request's life: begin.go gives it PSNs, transmit.go sends
// it, response.go hears the answer, retry.go deals with loss, and complete.go
// ends it.
//
// The package does no I/O: each method is given a turn, which tells it the time
// and takes what it yields. It is public to be read, not used: a Requester is
// built from internal types, and may change in any release. Programs use package rxe.
package requester

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A Requester serves one send queue. Its packets lie on one line:
//
//	acknowledged | in flight | to be sent again | not yet sent |
//	          unacked       next              sent          assigned
//
// Going back N is moving next back to unacked.
type Requester struct {
	qp    *qp.Context
	queue work.SendQueue
	sink  work.Sink
	share congestion.Share

	unacked, next, sent, assigned work.Seq

	begun   int // requests at the front of the queue that have their PSNs
	current int // the index in the queue of the request that next lies in
	awaited int // READs and atomics in flight, each holding a slot of the initiator depth

	// recovering is set from a resend until it bears fruit. The packets that
	// were already on their way keep reporting the same loss meanwhile.
	recovering bool

	// A queue pair that goes unanswered for long is silent. It then neither counts
	// against the shared window nor waits for it, and sends little that is new, so
	// that dead queue pairs do not block their neighbours.
	silent   bool
	silentAt clock.Time
	timedOut bool     // since the last answer
	excused  work.Seq // packets before this are not counted
}

const (
	// patience is how long a queue pair can go unanswered before it is silent.
	patience = 20 * time.Millisecond
	// silentWindow is how many packets it may then still bring its flight up to.
	silentWindow = 16
)

// New returns the requester of c. It calls wake when it needs Transmit to be called again.
func New(c *qp.Context, queue work.SendQueue, sink work.Sink, wake func()) *Requester {
	return &Requester{qp: c, queue: queue, sink: sink, share: congestion.Share{Wake: wake}, silentAt: clock.Never}
}

// Start readies the requester as its queue pair enters RTS from RTR.
func (r *Requester) Start() {
	first := work.Seq(r.qp.Attr.SendPSN)
	r.unacked, r.next, r.sent, r.assigned, r.excused = first, first, first, first, first
}

// OldestUnacked returns the PSN that a resend would start from.
func (r *Requester) OldestUnacked() packet.PSN { return r.unacked.PSN() }

// UseWindow moves an idle RC requester to the window of its peer, or to none.
func (r *Requester) UseWindow(w *congestion.Window) {
	r.releaseShare()
	r.share.Window = w
}

// Reset empties the send queue, with no completions.
func (r *Requester) Reset() {
	r.abandon()
	for r.queue.At(0) != nil {
		r.queue.Pop()
	}
}

// abandon forgets everything that was in flight.
func (r *Requester) abandon() {
	r.unacked, r.assigned, r.sent = r.next, r.next, r.next
	r.begun, r.current, r.awaited = 0, 0, 0
	r.recovering, r.silent, r.timedOut = false, false, false
	r.qp.Timers.Stop()
	r.releaseShare()
}

func (r *Requester) releaseShare() {
	if r.silentAt = clock.Never; r.share.Window != nil {
		r.share.StopWaiting()
		r.share.Hold(0)
	}
}

// packetCost returns what each PSN in flight is charged against the window.
func (r *Requester) packetCost() int { return congestion.Cost(r.qp.Attr.PathMTU) }

// updateShare tells the window how much is in flight now.
func (r *Requester) updateShare() {
	if r.excused = min(max(r.excused, r.unacked), r.next); r.silent {
		r.excused = r.next
	}
	r.share.Hold(int(r.next-r.excused) * r.packetCost())
}

func (r *Requester) note(t *turn.Turn, kind trace.Kind, at work.Seq, value int, detail string) {
	t.Note(kind, r.qp.Number, at.PSN(), value, detail)
}
