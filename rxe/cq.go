package rxe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/work"
)

// A CQ is a completion queue. It must have an entry for every completion that
// can be waiting at once: one that finds it full is lost, and its queue pair fails.
type CQ struct {
	device        *Device
	engine        *engine.CQ
	entries       *work.Completions
	closed        atomic.Bool
	arrived       engine.Signal
	notified      engine.Signal
	notifications atomic.Int64 // raised, and not yet taken by WaitNotify
}

// CreateCQ makes a completion queue with the given number of entries.
func (d *Device) CreateCQ(entries int) (*CQ, error) {
	if err := engine.CheckCQSize(entries); err != nil {
		return nil, err
	}
	cq := &CQ{device: d, entries: work.NewCompletions(entries)}
	var err error
	cq.engine, err = d.engine.CreateCQ(engine.CQConfig{
		Sink: (*cqSink)(cq),
		OnNotify: func() {
			cq.notifications.Add(1)
			cq.notified.Notify()
		},
		OnEvent: func(kind EventKind) {
			d.events.add(Event{Kind: kind, CQ: cq})
			cq.wakeAll()
		},
	})
	if err != nil {
		return nil, err
	}
	return cq, nil
}

type cqSink CQ

func (s *cqSink) Push(c *Completion) bool {
	ok := s.entries.Push(c)
	s.arrived.Notify()
	return ok
}

func (cq *CQ) wakeAll() {
	cq.arrived.Notify()
	cq.notified.Notify()
}

// Poll moves waiting completions into buf and returns how many. It does not
// wait for one. If none is waiting, it first does the device's work on the calling
// goroutine, which makes polling in a loop the quickest way to hear of a packet.
// That work can hold it up: it calls the Tracer, writes to Capture, and may wait
// some tens of milliseconds for room in a full socket.
//
// The error concerns the CQ, and comes only once it is empty. Check each completion's own Err.
func (cq *CQ) Poll(buf []Completion) (int, error) {
	if n := cq.entries.Poll(buf); n > 0 {
		return n, nil
	}
	err := cq.check()
	if err == nil {
		cq.device.engine.Poll()
	}
	// Even if the CQ has failed, a completion may have come in just before.
	if n := cq.entries.Poll(buf); n > 0 {
		return n, nil
	}
	return 0, err
}

func (cq *CQ) check() error {
	switch {
	case cq.closed.Load():
		return fmt.Errorf("%w: the CQ has been closed", ErrClosed)
	case cq.engine.Overflowed():
		return fmt.Errorf("%w: its %d entries were full, so a completion was lost; poll it before posting more requests than it has entries, or make it larger", ErrOverflow, cq.Cap())
	}
	return cq.device.engine.CheckOpen()
}

// Wait returns the next completion, and sleeps until there is one. If the
// request failed, it returns the completion together with its Err, and the exact reason.
// The error of a request that a disconnect flushed matches both StatusFlushed and cm.ErrDisconnected.
func (cq *CQ) Wait(ctx context.Context) (Completion, error) {
	var next [1]Completion
	if err := cq.await(ctx, &cq.arrived, func() bool { return cq.entries.Poll(next[:]) == 1 }); err != nil {
		return Completion{}, err
	}
	if next[0].Status != StatusSuccess {
		return next[0], cq.device.explain(next[0])
	}
	return next[0], nil
}

// explain adds the exact reason to the error of a completion, unless its queue pair has been reset or closed since.
func (d *Device) explain(c Completion) error {
	switch failure := d.engine.FailureOf(c.QPN); {
	case c.Status == StatusFlushed && failure == nil:
		// Nothing is known to have failed, so the usual advice would mislead.
		cause := cmp.Or(d.engine.StopCause(c.QPN), errStopped)
		return errs.Also(fmt.Errorf("%v (work request %d) on QP %v was flushed: %w", c.Op, c.ID, c.QPN, cause), StatusFlushed)
	case c.Status == StatusFlushed:
		return fmt.Errorf("%w; the cause was that %s", c.Err(), failure.Reason)
	case failure != nil && c.Status == failure.Status:
		return timeoutIf(c.Status, fmt.Errorf("%w; here, %s", c.Err(), failure.Reason))
	}
	return timeoutIf(c.Status, c.Err())
}

var errStopped = errors.New("the QP was in StateError")

// await waits until take succeeds, or the CQ fails with nothing left to take.
func (cq *CQ) await(ctx context.Context, signal *engine.Signal, take func() bool) error {
	var broken error
	err := cq.device.engine.Wait(ctx, signal, func() bool {
		broken = cq.check()
		if take() {
			broken = nil
			return true
		}
		return broken != nil
	})
	return cmp.Or(err, broken)
}

// RequestNotify asks for one notification, at the next completion to be added.
// With solicitedOnly, only a failure or a receive whose sender set Solicited
// counts. Poll afterwards for what came before. Wait needs none of this.
func (cq *CQ) RequestNotify(solicitedOnly bool) { cq.engine.Arm(solicitedOnly) }

// WaitNotify waits for a notification that RequestNotify asked for. It takes no completion.
func (cq *CQ) WaitNotify(ctx context.Context) error {
	return cq.await(ctx, &cq.notified, func() bool {
		for n := cq.notifications.Load(); n > 0; n = cq.notifications.Load() {
			if cq.notifications.CompareAndSwap(n, n-1) {
				return true
			}
		}
		return false
	})
}

// Cap returns the number of entries.
func (cq *CQ) Cap() int { return cq.entries.Cap() }

// Resize changes the number of entries, and keeps the completions that are waiting.
func (cq *CQ) Resize(entries int) error {
	if err := engine.CheckCQSize(entries); err != nil {
		return err
	}
	return cq.device.engine.Exclusive(func() error {
		if err := cq.check(); err != nil {
			return err
		}
		if !cq.entries.Resize(entries) {
			return errs.Invalidf("the CQ size is %d, but %d completions are waiting; poll them first", entries, cq.entries.Len())
		}
		return nil
	})
}

// Close frees the CQ, or returns ErrBusy if a queue pair still uses it.
func (cq *CQ) Close() error {
	if err := cq.engine.Destroy(); err != nil {
		return err
	}
	cq.closed.Store(true)
	cq.device.events.forget(Event{CQ: cq})
	cq.wakeAll()
	return nil
}
