package clock

import "container/heap"

// A Timer is its owner's place in a set of Timers. The owner holds it, so
// starting and stopping allocate nothing. The zero Timer is stopped.
type Timer[T any] struct {
	Owner T
	at    Time
	order uint64
	slot  int // 1 + its index in the heap, or 0
}

// Deadline returns when the timer is due, or Never.
func (t *Timer[T]) Deadline() Time {
	if t.slot == 0 {
		return Never
	}
	return t.at
}

// Timers keeps timers in the order that they are due. Of two with one deadline, the first started comes first.
type Timers[T any] struct {
	heap    timerHeap[T]
	started uint64
}

// Len returns how many timers are running.
func (s *Timers[T]) Len() int { return len(s.heap) }

// Start starts a timer, or moves one that is running.
func (s *Timers[T]) Start(t *Timer[T], at Time) {
	s.Stop(t)
	s.started++
	t.at = at
	t.order = s.started
	heap.Push(&s.heap, t)
}

// Stop stops a timer, if it is running.
func (s *Timers[T]) Stop(t *Timer[T]) {
	if t.slot != 0 {
		heap.Remove(&s.heap, t.slot-1)
	}
}

// Deadline returns when the first timer is due, or Never.
func (s *Timers[T]) Deadline() Time {
	if len(s.heap) == 0 {
		return Never
	}
	return s.heap[0].at
}

// TakeDue stops and returns the first timer if it is due by now, and otherwise returns nil.
func (s *Timers[T]) TakeDue(now Time) *Timer[T] {
	if len(s.heap) == 0 || s.heap[0].at > now {
		return nil
	}
	return heap.Pop(&s.heap).(*Timer[T])
}

type timerHeap[T any] []*Timer[T]

func (h timerHeap[T]) Len() int { return len(h) }

func (h timerHeap[T]) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].order < h[j].order
}

func (h timerHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot = i + 1
	h[j].slot = j + 1
}

func (h *timerHeap[T]) Push(x any) {
	*h = append(*h, x.(*Timer[T]))
	x.(*Timer[T]).slot = len(*h)
}

func (h *timerHeap[T]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	t.slot = 0
	return t
}
