// Package requester is the sending half of a queue pair. It turns work requests
// into packets, and responses and timeouts into completions, as rxe_req.c and
// rxe_comp.c do in Linux.
//
// The files follow a request's life: begin.go gives it PSNs, transmit.go sends
// it, response.go takes the response, retry.go deals with loss, and complete.go
// ends it. window.go decides how much may be in flight, which the protocol leaves
// to each device. copy.go, which batches copies, and probe.go and reorder.go, which add
// fast recovery, can be left for last. Numbers such as 10.7.3.1 are clauses of the
// InfiniBand specification, as Linux's drivers quote them.
//
// The package does no I/O: each method is given a turn, which tells it the time
// and takes what it yields. Package internal/transport/turn gives the order of the calls.
//
// It is public to be read, not used: a Requester is built from internal types, and
// may change in any release. Programs use package rxe.
package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/internal/transport/peer"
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
	peer  *peer.Peer
	share congestion.Share // of the peer's window
	// intake is its share of the READ data that the device can take in. Only fast recovery uses it.
	intake congestion.Share

	unacked, next, sent, assigned work.Seq

	begun   int // requests at the front of the queue that have their PSNs
	current int // the index in the queue of the request that next lies in
	awaited int // READs and atomics in flight, each holding a slot of the initiator depth
	// pieceEnds has the end of each READ request or atomic that has been sent and not answered in full.
	// A resend keeps to them, because a responder replays a READ only within the bounds that it first had.
	pieceEnds []work.Seq

	// recovering is set from a resend until it bears fruit. The packets that
	// were already on their way keep reporting the same loss meanwhile.
	recovering bool

	// A queue pair that hears no response for long is silent. It then neither counts
	// against the shared window nor waits for it, and sends little that is new, so
	// that dead queue pairs do not block their neighbours.
	silent   bool
	silentAt clock.Time
	timedOut bool     // since the last response
	excused  work.Seq // packets before this are not counted

	watch stopwatch
	probe prober
	gap   gap
	early early.Queue
}

// Shared is what all the requesters of a device draw on.
type Shared struct {
	Intake *congestion.Window
	Early  *early.Pool
}

// New returns the requester of c. It calls wake when it needs Transmit to be called again.
func New(c *qp.Context, queue work.SendQueue, sink work.Sink, shared Shared, wake func()) *Requester {
	return &Requester{
		qp: c, queue: queue, sink: sink, silentAt: clock.Never,
		share: congestion.Share{Wake: wake}, intake: congestion.Share{Window: shared.Intake, Wake: wake},
		probe: prober{at: clock.Never}, gap: noGap, early: early.Queue{Pool: shared.Early},
	}
}

// Start readies the requester as its queue pair enters RTS from RTR.
func (r *Requester) Start() {
	first := work.Seq(r.qp.Attr.SendPSN)
	r.unacked, r.next, r.sent, r.assigned, r.excused = first, first, first, first, first
	r.probe = prober{at: clock.Never, lastPlain: packet.MaxPSN} // what rxe acknowledges before it has run anything
}

// OldestUnacked returns the PSN that a resend would start from.
func (r *Requester) OldestUnacked() packet.PSN { return r.unacked.PSN() }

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
	r.pieceEnds = r.pieceEnds[:0]
	r.qp.Timers.Stop()
	r.forgetFlight()
}

// forgetFlight ends all that concerns the packets on their way.
func (r *Requester) forgetFlight() {
	r.watch, r.gap = stopwatch{}, noGap
	r.endProbing()
	r.early.Discard()
	r.releaseShare()
}

func (r *Requester) note(t *turn.Turn, kind trace.Kind, at work.Seq, value int, detail string) {
	t.Note(kind, r.qp.Number, at.PSN(), value, detail)
}
