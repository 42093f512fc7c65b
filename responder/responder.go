// Package responder is the receiving half of a queue pair. It checks requests,
// carries them out on memory, and produces completions and responses, as
// rxe_resp.c does in Linux.
//
// The files follow a packet's way: sequence.go checks its place, message.go
// takes SENDs and WRITEs, resource.go takes READs and atomics and remembers them
// for replay, response.go and ack.go send responses, refusal.go refuses and incident.go says why.
// congestion.go deals with CNPs, copy.go batches copies, and early.go adds what fast recovery needs.
// Numbers such as C9-88 are clauses of the InfiniBand specification, as Linux's drivers quote them.
//
// The package does no I/O: each method is given a turn, which tells it the time
// and collects its output. Package internal/transport/turn gives the order of the calls.
//
// The package is public only so that it can be read: a Responder is built from internal types, and
// may change in any release. Programs use package rxe.
package responder

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Receives says where a responder's receive work requests come from and go to.
type Receives struct {
	Queue  work.RecvQueue
	Domain *protection.Domain // of their keys
	Shared bool               // Queue is an SRQ, so it outlives this queue pair's failure
	Sink   work.Sink
}

// A Responder serves the requests that reach one queue pair. The PSN that it
// expects next is the queue pair's RecvPSN.
type Responder struct {
	qp       *qp.Context
	receives Receives
	peer     *peer.Peer // nil unless the queue pair is connected

	msn     packet.MSN
	message message
	recv    work.Recv // taken from the queue, if holding
	holding bool

	gap        gap
	early      early.Queue
	earlyUntil clock.Time
	acks       []ack
	resources  resources
	held       []heldCompletion
	failure    *refusal // decided, but its NAK must wait for earlier responses

	established bool // a packet has arrived
	flushed     bool // the failure has been reported to the SRQ's owner

	nextCNP     clock.Time // the earliest time for another
	pacer       congestion.Pacer
	pausedUntil clock.Time // Never unless the pacer is holding a response back
}

// New returns the responder of c. It keeps early requests in pool, or drops them if that is nil.
func New(c *qp.Context, receives Receives, pool *early.Pool) *Responder {
	r := &Responder{qp: c, receives: receives, early: early.Queue{Pool: pool}, pausedUntil: clock.Never}
	r.message.end()
	return r
}

// UsePeer connects the responder to a peer, or to none.
func (r *Responder) UsePeer(p *peer.Peer) { r.peer = p }

// Deadline returns when HandleTimeout and Transmit must next be called, or clock.Never.
func (r *Responder) Deadline() clock.Time { return min(r.pausedUntil, r.earlyDeadline()) }

// HandleTimeout applies whichever deadlines have come. Calling it early is harmless.
func (r *Responder) HandleTimeout(t *turn.Turn) { r.expireEarly(t) }

// Reset forgets the connection and empties the queue pair's own receive queue, with no completions.
func (r *Responder) Reset() {
	r.abandonMessage()
	for !r.receives.Shared && r.receives.Queue.Take(&r.recv) {
		continue
	}
	r.early.Discard()
	*r = *New(r.qp, r.receives, r.early.Pool)
}

func (r *Responder) note(t *turn.Turn, kind trace.Kind, psn packet.PSN, value int, detail string) {
	t.Note(kind, r.qp.Number, psn, value, detail)
}
