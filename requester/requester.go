// Package requester is the sending half of a queue pair. It turns work requests
// into packets, and responses and timeouts into completions, as rxe_req.c and
// rxe_comp.c do in Linux.
//
// The files follow a request's life: begin.go gives it PSNs, transmit.go sends it,
// response.go takes the response, retry.go goes back after a loss, and complete.go
// ends it. Those are the whole protocol. copy.go batches copies, and the files whose
// names start with fast add fast recovery. Numbers such as 10.7.3.1 are clauses of
// the InfiniBand specification, as Linux's drivers quote them.
//
// The package does no I/O: each method is given a turn, which tells it the time
// and collects its output. Package internal/transport/turn gives the order of the calls.
//
// It is public to be read, not used: a Requester is built from internal types, and
// may change in any release. Programs use package rxe.
package requester

import (
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A Requester serves one send queue. Four positions divide its PSNs:
//
//	acknowledged | in flight | to be sent again | not yet sent |
//	          unacked       next              sent          assigned
//
// Go-back-N moves next back to unacked.
type Requester struct {
	qp    *qp.Context
	queue work.SendQueue
	sink  work.Sink

	unacked, next, sent, assigned work.Seq

	begun   int // how many of the oldest requests have their PSNs
	current int // the index in the queue of the request that next lies in
	awaited int // READs and atomics in flight, each holding a slot of the initiator depth
	// pieceEnds has the end of each READ request or atomic that has been sent and not answered in full.
	// A resend keeps to them, because a responder replays a READ only within the bounds that it first had.
	pieceEnds []work.Seq

	// recovering is set from a resend until the next progress. Meanwhile the packets that were already on their way
	// keep reporting the same loss, which must not cause another resend.
	recovering bool

	flight congestion.Flight // how much may be in flight, which the protocol leaves to each device
	fast   *fastRecovery     // nil if recovery is classic
}

// Shared is what all the requesters of a device draw on.
type Shared struct {
	ReadWindow *congestion.Window
	Early      *early.Pool // nil if recovery is classic
}

// New returns the requester of c. It calls wake when it needs Transmit to be called again.
func New(c *qp.Context, queue work.SendQueue, sink work.Sink, shared Shared, wake func()) *Requester {
	r := &Requester{qp: c, queue: queue, sink: sink, flight: congestion.NewFlight(shared.ReadWindow, wake)}
	if shared.Early != nil && c.Type == qp.RC {
		r.fast = newFastRecovery(r, shared.Early)
	}
	return r
}

// UsePeer connects an idle requester to a peer, or to none.
func (r *Requester) UsePeer(p *peer.Peer) {
	var window *congestion.Window
	if p != nil && r.qp.Type == qp.RC {
		window = p.Window
	}
	r.flight.Join(window, r.qp.Attr.PathMTU)
	r.fast.usePeer(p)
}

// Start readies the requester as its queue pair enters RTS from RTR.
func (r *Requester) Start() { r.moveTo(work.Seq(r.qp.Attr.SendPSN)) }

// moveTo leaves nothing in flight, and nothing assigned.
func (r *Requester) moveTo(at work.Seq) {
	r.unacked = at
	r.next = at
	r.sent = at
	r.assigned = at
}

// OldestUnacked returns the PSN that a resend would start from.
func (r *Requester) OldestUnacked() packet.PSN { return r.unacked.PSN() }

// Window returns the size of the window that the queue pair shares, and how much of it is in use.
func (r *Requester) Window() (limit, used int) { return r.flight.Window() }

// Reset empties the send queue, with no completions.
func (r *Requester) Reset() {
	r.abandon()
	for r.queue.At(0) != nil {
		r.queue.Pop()
	}
}

// abandon forgets everything that was in flight.
func (r *Requester) abandon() {
	r.moveTo(r.next)
	r.begun = 0
	r.current = 0
	r.awaited = 0
	r.recovering = false
	r.pieceEnds = r.pieceEnds[:0]
	r.qp.Timers.Stop()
	r.flight.Reset()
	r.fast.forgetFlight()
}

func (r *Requester) inFlight() int { return int(r.next - r.unacked) }

// seqOf unwraps a PSN, taking it to lie within 2^23 of unacked.
func (r *Requester) seqOf(psn packet.PSN) work.Seq {
	return r.unacked + work.Seq(psn.Sub(r.unacked.PSN()))
}

func (r *Requester) note(t *turn.Turn, kind trace.Kind, at work.Seq, value int, detail string) {
	t.Note(kind, r.qp.Number, at.PSN(), value, detail)
}
