package engine

import "sync/atomic"

// A worklist holds the queue pairs that a task should visit, in order. Anyone may
// ring a doorbell; the rest belongs to the task's owner. The links live in the
// queue pairs, so the list never allocates and never fills.
type worklist struct {
	rung       atomic.Pointer[workItem] // a lock-free stack
	head, tail *workItem
}

type workItem struct {
	qp       *QP
	ringing  atomic.Bool
	nextRung *workItem
	listed   bool
	next     *workItem
}

func (l *worklist) ring(item *workItem) {
	already := item.ringing.Swap(true)
	if already {
		return
	}
	for {
		item.nextRung = l.rung.Load()
		if l.rung.CompareAndSwap(item.nextRung, item) {
			return
		}
	}
}

// takeDoorbells adds every queue pair that has rung, oldest first.
func (l *worklist) takeDoorbells() {
	if l.rung.Load() == nil {
		return
	}
	var oldest *workItem
	for item := l.rung.Swap(nil); item != nil; {
		next := item.nextRung
		item.nextRung = oldest
		oldest = item
		item = next
	}
	for oldest != nil {
		item := oldest
		oldest = item.nextRung
		item.nextRung = nil
		item.ringing.Store(false)
		l.add(item)
	}
}

func (l *worklist) add(item *workItem) {
	if item.listed {
		return
	}
	item.listed = true
	if l.tail == nil {
		l.head = item
	} else {
		l.tail.next = item
	}
	l.tail = item
}

func (l *worklist) empty() bool { return l.head == nil }

// take removes the first queue pair that still exists, or returns nil.
func (l *worklist) take() *QP {
	for l.head != nil {
		item := l.head
		l.head = item.next
		if l.head == nil {
			l.tail = nil
		}
		item.listed = false
		item.next = nil
		if !item.qp.destroyed.Load() {
			return item.qp
		}
	}
	return nil
}
