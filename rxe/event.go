package rxe

import (
	"context"
	"slices"
	"sync"

	"github.com/gorxe/gorxe/internal/engine"
)

// An Event is an asynchronous event, as ibv_async_event is. At most one of QP, CQ and SRQ is set.
type Event struct {
	Kind EventKind
	QP   *QP
	CQ   *CQ
	SRQ  *SRQ
}

// maxEvents is how many unread events a device keeps. Beyond it, the oldest go.
const maxEvents = 4096

type eventQueue struct {
	mu     sync.Mutex
	events []Event
	signal engine.Signal
}

func (q *eventQueue) add(e Event) {
	q.mu.Lock()
	if len(q.events) == maxEvents {
		q.events = q.events[1:]
	}
	q.events = append(q.events, e)
	q.mu.Unlock()
	q.signal.Notify()
}

// forget drops the unread events of a closed object, which they would otherwise keep in memory.
func (q *eventQueue) forget(about Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.events = slices.DeleteFunc(q.events, func(e Event) bool {
		about.Kind = e.Kind
		return e == about
	})
}

// PollEvent returns the oldest unread asynchronous event, if there is one. A
// device keeps the latest 4096, and none of an object that has been closed.
func (d *Device) PollEvent() (Event, bool) {
	q := &d.events
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return Event{}, false
	}
	e := q.events[0]
	q.events[0] = Event{}
	q.events = q.events[1:]
	return e, true
}

// WaitEvent is PollEvent, but waits for one.
func (d *Device) WaitEvent(ctx context.Context) (e Event, err error) {
	err = d.engine.Wait(ctx, &d.events.signal, func() (ok bool) {
		e, ok = d.PollEvent()
		return ok
	})
	return e, err
}
