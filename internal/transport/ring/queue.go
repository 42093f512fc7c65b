// Package ring has the lock-free queues that join applications and tasks.
package ring

import (
	"math/bits"
	"runtime"
	"sync/atomic"
)

// A Queue is a bounded queue for many producers and one consumer. Entries are
// filled and read in place, so a slot's slices can be reused from lap to lap.
type Queue[T any] struct {
	slots    []slot[T]
	capacity uint64
	tail     atomic.Uint64 // the next ticket to give out, and the sealed bit
	_        [56]byte      // producers and the consumer write to different cache lines
	head     atomic.Uint64 // the oldest ticket not yet popped
}

type slot[T any] struct {
	published atomic.Uint64 // 1 + the ticket of the entry in it
	entry     T
}

// A Ticket is an entry's place in its queue. Consecutive entries have consecutive tickets.
type Ticket uint64

const sealed = 1 << 63

// NewQueue returns a queue that holds exactly capacity entries.
func NewQueue[T any](capacity int) *Queue[T] {
	return &Queue[T]{slots: make([]slot[T], 1<<bits.Len(uint(max(capacity, 1)-1))), capacity: uint64(capacity)}
}

// Cap returns how many entries the queue can hold.
func (q *Queue[T]) Cap() int { return int(q.capacity) }

// Slots returns the number of slots, which tickets cycle through.
func (q *Queue[T]) Slots() int { return len(q.slots) }

// Len returns how many entries are reserved or waiting.
func (q *Queue[T]) Len() int {
	head := q.head.Load()
	return int(q.tail.Load()&^sealed - head)
}

func (q *Queue[T]) slot(t Ticket) *slot[T] { return &q.slots[int(t)&(len(q.slots)-1)] }

// Reserve claims n consecutive slots, or none if they do not all fit. Each must
// then be filled through Entry and published.
func (q *Queue[T]) Reserve(n int) (Ticket, bool) {
	for {
		// Reading the head second can only understate the use, and then the swap fails.
		tail := q.tail.Load()
		if tail&sealed != 0 || int64(tail+uint64(n)-q.head.Load()) > int64(q.capacity) {
			return 0, false
		}
		if q.tail.CompareAndSwap(tail, tail+uint64(n)) {
			return Ticket(tail), true
		}
	}
}

// Entry returns a reserved slot's entry, with whatever it last held.
func (q *Queue[T]) Entry(t Ticket) *T { return &q.slot(t).entry }

// Publish hands a filled slot to the consumer.
func (q *Queue[T]) Publish(t Ticket) { q.slot(t).published.Store(uint64(t) + 1) }

// At returns the n-th oldest entry, or nil if it has not been published.
func (q *Queue[T]) At(n int) *T {
	t := Ticket(q.head.Load()) + Ticket(n)
	if s := q.slot(t); s.published.Load() == uint64(t)+1 {
		return &s.entry
	}
	return nil
}

// Oldest is At(0), but waits for an entry that is reserved and not yet published:
// a later producer may have finished already, and count on being seen.
func (q *Queue[T]) Oldest() *T {
	for q.Len() > 0 {
		if entry := q.At(0); entry != nil {
			return entry
		}
		runtime.Gosched()
	}
	return nil
}

// Pop frees the oldest entry, which At must have returned.
func (q *Queue[T]) Pop() { q.PopN(1) }

// PopN frees the n oldest entries.
func (q *Queue[T]) PopN(n int) { q.head.Add(uint64(n)) }

// Sealed reports whether the queue is being replaced, or has been, by Resized.
func (q *Queue[T]) Sealed() bool { return q.tail.Load()&sealed != 0 }

// Resized moves the entries to a new queue and seals this one, or returns nil if
// they would not fit. The consumer must not run meanwhile; producers may.
func (q *Queue[T]) Resized(capacity int) *Queue[T] {
	q.tail.Or(sealed)
	n := q.Len()
	if n > capacity {
		q.tail.And(sealed - 1)
		return nil
	}
	resized := NewQueue[T](capacity)
	for i := range n {
		for q.At(i) == nil {
			runtime.Gosched() // a producer is still filling it
		}
		t, _ := resized.Reserve(1)
		*resized.Entry(t) = *q.At(i)
		resized.Publish(t)
	}
	return resized
}
