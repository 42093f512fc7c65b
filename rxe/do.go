package rxe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/engine"
)

// do posts one request, and waits for its completion, which does not go to the CQ.
func (q *QP) do(wr SendWR) error {
	wr.Flags |= Signaled
	lifetime := q.lifetime.current()
	own := new(ownCompletion)
	err := q.postSend([]SendWR{wr}, own)
	for errors.Is(err, ErrQueueFull) {
		// Nothing signals when the application's unsignalled requests leave the queue, so try again soon.
		if err := q.device.sleep(100 * time.Microsecond); err != nil {
			return err
		}
		err = q.postSend([]SendWR{wr}, own)
	}
	if err != nil {
		return err
	}
	err = q.device.engine.Wait(lifetime, &own.signal, own.done.Load)
	switch {
	case !own.done.Load() && lifetime.Err() != nil:
		return context.Cause(lifetime)
	case !own.done.Load():
		return err
	case own.completion.Status != StatusSuccess:
		return q.device.explain(own.completion)
	}
	return nil
}

// An ownCompletion is a CQ for one request.
type ownCompletion struct {
	completion Completion
	done       atomic.Bool
	signal     engine.Signal
}

func (o *ownCompletion) Push(c *Completion) bool {
	o.completion = *c
	o.done.Store(true)
	o.signal.Notify()
	return true
}

// sleep lets time pass on the device's clock, which may be simulated.
func (d *Device) sleep(duration time.Duration) error {
	var over atomic.Bool
	var signal engine.Signal
	stop := d.engine.Clock().AfterFunc(duration, func() {
		over.Store(true)
		signal.Notify()
	})
	defer stop()
	return d.engine.Wait(context.Background(), &signal, over.Load)
}

// A lifetime is a context that is cancelled when its queue pair is reset or closed. Either drops
// the requests with no completion, so do must stop waiting then.
type lifetime struct {
	mu     sync.Mutex
	ctx    context.Context // nil until it is needed
	cancel context.CancelCauseFunc
}

func (l *lifetime) current() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		l.ctx, l.cancel = context.WithCancelCause(context.Background())
	}
	return l.ctx
}

func (l *lifetime) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx != nil {
		l.cancel(cause)
		l.ctx = nil
	}
}
