package work

import (
	"runtime"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/ring"
	"github.com/gorxe/gorxe/qp"
)

// The queues in this file are for applications in the same process. Any number
// of goroutines may post or poll at once.

// Sends is a SendQueue. Post with Reserve, Entry and Publish.
type Sends = ring.Queue[Send]

// NewSends returns a send queue of the given depth.
func NewSends(depth int) *Sends {
	q := ring.NewQueue[Send](depth)
	provideSGEs(q.Slots(), func(t ring.Ticket) *[]qp.SGE { return &q.Entry(t).SGEs })
	return q
}

// provideSGEs gives each slot room for one SGE. A slot that needs more grows once and keeps it.
func provideSGEs(slots int, of func(ring.Ticket) *[]qp.SGE) {
	slab := make([]qp.SGE, slots)
	for i := range slab {
		*of(ring.Ticket(i)) = slab[i : i : i+1]
	}
}

// Recvs is a RecvQueue that can be resized.
type Recvs struct {
	queue atomic.Pointer[ring.Queue[Recv]]
}

// NewRecvs returns a receive queue of the given depth.
func NewRecvs(depth int) *Recvs {
	q, r := ring.NewQueue[Recv](depth), new(Recvs)
	provideSGEs(q.Slots(), func(t ring.Ticket) *[]qp.SGE { return &q.Entry(t).SGEs })
	r.queue.Store(q)
	return r
}

// Reserve claims n slots of the queue that it returns, or returns nil if they do not all fit.
func (r *Recvs) Reserve(n int) (*ring.Queue[Recv], ring.Ticket) {
	for {
		q := r.queue.Load()
		if first, ok := q.Reserve(n); ok {
			return q, first
		}
		if !q.Sealed() && q.Len()+n > q.Cap() {
			return nil, 0
		}
		runtime.Gosched() // a resize is under way
	}
}

// Take implements RecvQueue.
func (r *Recvs) Take(into *Recv) bool {
	q := r.queue.Load()
	oldest := q.Oldest()
	if oldest == nil {
		return false
	}
	into.ID = oldest.ID
	into.Defect = oldest.Defect
	into.SGEs = append(into.SGEs[:0], oldest.SGEs...)
	q.Pop()
	return true
}

// Len implements RecvQueue.
func (r *Recvs) Len() int { return r.queue.Load().Len() }

// Cap returns the queue's depth.
func (r *Recvs) Cap() int { return r.queue.Load().Cap() }

// Resize changes the depth, unless more is posted than would fit. No task may run meanwhile.
func (r *Recvs) Resize(depth int) bool { return resize(&r.queue, depth) }

func resize[T any](queue *atomic.Pointer[ring.Queue[T]], capacity int) bool {
	resized := queue.Load().Resized(capacity)
	if resized != nil {
		queue.Store(resized)
	}
	return resized != nil
}

// Completions is a Sink that can be polled and resized.
type Completions struct {
	queue   atomic.Pointer[ring.Queue[qp.Completion]]
	polling atomic.Bool // makes pollers take turns as the ring's one consumer
}

// NewCompletions returns a completion queue with the given number of entries.
func NewCompletions(entries int) *Completions {
	c := new(Completions)
	c.queue.Store(ring.NewQueue[qp.Completion](entries))
	return c
}

// Push implements Sink.
func (c *Completions) Push(completion *qp.Completion) bool {
	q := c.queue.Load()
	t, ok := q.Reserve(1)
	if ok {
		*q.Entry(t) = *completion
		q.Publish(t)
	}
	return ok
}

// Poll moves completions into buf, oldest first, and returns how many.
func (c *Completions) Poll(buf []qp.Completion) (n int) {
	if c.Len() == 0 {
		return 0
	}
	c.takeTurn()
	q := c.queue.Load()
	for ; n < len(buf); n++ {
		next := q.At(n)
		if next == nil {
			break
		}
		buf[n] = *next
	}
	q.PopN(n)
	c.polling.Store(false)
	return n
}

func (c *Completions) takeTurn() {
	for !c.polling.CompareAndSwap(false, true) {
		runtime.Gosched()
	}
}

// Len returns how many completions are waiting.
func (c *Completions) Len() int { return c.queue.Load().Len() }

// Cap returns the number of entries.
func (c *Completions) Cap() int { return c.queue.Load().Cap() }

// Resize changes the number of entries, unless more are waiting than would fit. No task may run meanwhile.
func (c *Completions) Resize(entries int) bool {
	c.takeTurn()
	defer c.polling.Store(false)
	return resize(&c.queue, entries)
}
