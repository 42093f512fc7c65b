//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// Receives is the record of a queue pair's receive queue, or of an SRQ. Posting to one rings no doorbell,
// so the checker reads the ring when the preloaded library tells of a post, and before it needs to know.
type Receives struct {
	checker                       *Checker
	device                        *Device
	ring                          *queue.Recv
	shared                        bool
	owner                         *QP // nil if it is shared
	asked, askedSGEs, grantedSGEs uint32
	created                       *stack.Stack

	waiting []*post // in the ring
	taken   []*post // by the engine, and not yet completed
	peeked  work.Recv

	undrained *finding.Finding // about a queue pair that has left the SRQ, which counts if the program posts to that again
}

// NewReceives begins the record of a receive queue.
func (c *Context) NewReceives(call Call, ring *queue.Recv, shared bool, asked, askedSGEs, grantedSGEs uint32) *Receives {
	return &Receives{checker: c.checker, device: c.device, ring: ring, shared: shared, asked: asked, askedSGEs: askedSGEs, grantedSGEs: grantedSGEs, created: call.stack}
}

// Queue returns the queue that the engine is to use.
func (r *Receives) Queue() work.RecvQueue {
	if !r.checker.Watching() {
		return r.ring
	}
	return (*recvQueue)(r)
}

// Receives returns the record of the queue pair's receive queue.
func (q *QP) Receives() *Receives { return q.receives }

// Resized is told of a new max_wr.
func (r *Receives) Resized(asked uint32) {
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	r.asked = asked
}

func (r *Receives) verb() string {
	if r.shared {
		return "ibv_post_srq_recv"
	}
	return "ibv_post_recv"
}

func (r *Receives) field(of string) string {
	if r.shared {
		return "max_" + of
	}
	return "max_recv_" + of
}

// Posted is told that a call to post receives is about to return.
func (r *Receives) Posted(call Call, n abi.Notice) {
	r.checker.mu.Lock()
	r.catchUp(call.stack)
	r.checkCarriesOn()
	r.checker.mu.Unlock()
	if n.Errno != 0 {
		r.refused(call, n)
	}
}

// catchUp reads what has been posted, at a place that may not be known.
func (r *Receives) catchUp(from *stack.Stack) {
	for wr := &r.peeked; r.checker.Watching() && r.ring.Peek(len(r.waiting), wr); {
		p := &post{id: wr.ID, op: qp.Recv, length: memory.ListLen(wr.SGEs), stack: from, buffers: r.device.buffersOf(wr.SGEs)}
		p.step = r.checker.note(r.owner, nil, from, ladder.Plain, func() string {
			if from == nil {
				return fmt.Sprintf("%s, at some earlier time: %v", r.verb(), p)
			}
			return fmt.Sprintf("%s: %v", r.verb(), p)
		})
		if from != nil {
			p.postedAt = time.Now()
		}
		r.waiting = append(r.waiting, p)
		r.checker.checkAsked(r.owner, p, r.verb(), r.field("wr"), len(r.waiting), r.asked, uint32(r.ring.Depth()), r.created)
		r.checker.checkAsked(r.owner, p, r.verb(), r.field("sge"), len(wr.SGEs), r.askedSGEs, r.grantedSGEs, r.created)
		r.checker.checkEmptySGE(r.owner, p, r.verb(), wr.SGEs)
		if r.owner != nil {
			r.owner.recvCQ.owedReceives++
			r.owner.recvCQ.catchUp(false)
			r.owner.recvCQ.checkRoom(r.owner, p, r.verb())
		}
	}
}

// OldestAge returns how long the oldest receive has waited for a message, or 0 if that is not known.
func (r *Receives) OldestAge() time.Duration {
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	if len(r.waiting) == 0 || r.waiting[0].postedAt.IsZero() {
		return 0
	}
	return time.Since(r.waiting[0].postedAt)
}

type recvQueue Receives

// Len implements work.RecvQueue.
func (s *recvQueue) Len() int { return s.ring.Len() }

// Take implements work.RecvQueue.
func (s *recvQueue) Take(into *work.Recv) bool {
	r := (*Receives)(s)
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	if len(r.waiting) == 0 {
		r.catchUp(nil)
	}
	if len(r.waiting) == 0 || !r.ring.Take(into) {
		return false
	}
	r.taken = append(r.taken, r.waiting[0])
	r.waiting = r.waiting[1:]
	return true
}

// takenWithID returns the receive that is in the engine's hand.
func (r *Receives) takenWithID(id uint64) *post {
	for _, p := range slices.Backward(r.taken) {
		if p.id == id {
			return p
		}
	}
	return new(post)
}

// complete removes and returns a receive that was taken.
func (r *Receives) complete(id uint64) *post {
	i := slices.IndexFunc(r.taken, func(p *post) bool { return p.id == id })
	if i < 0 {
		return new(post)
	}
	p := r.taken[i]
	r.taken = slices.Delete(r.taken, i, i+1)
	if r.owner != nil {
		r.owner.recvCQ.owedReceives--
	}
	return p
}

// forget follows a reset of q, in which the engine has taken every receive of its own.
func (r *Receives) forget(q *QP) {
	if r.owner == q {
		q.recvCQ.owedReceives -= len(r.taken)
		r.taken = nil
	}
}
