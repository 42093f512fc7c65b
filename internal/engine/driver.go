package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A driver runs the tasks when the application does not.
type driver interface {
	start()
	stop()
	wakeReceiver()
	wakeRequester()
	// deadlineMoved is told when the requester task next needs to run.
	deadlineMoved(clock.Time)
	// beingPolled reports whether the receiver task is sure to run again within about a millisecond.
	beingPolled() bool
	poll() (worked bool)
	stopPolling()
}

// Poll runs one pass of each task on the caller's goroutine, and reports whether there was anything to do.
// An application calls it when it finds its CQ empty. On a simulated device it steps the network.
func (d *Device) Poll() (worked bool) { return d.driver.poll() }

// StopPolling is for a caller of Poll that is about to sleep. The device's own goroutines take over at once.
func (d *Device) StopPolling() { d.driver.stopPolling() }

// ServeOtherProcesses tells the device that its applications are other processes, which may need its CPU to answer a
// packet.
// The device then busy-waits only while packets stream in, and keeps calling yieldCPU as it does.
func (d *Device) ServeOtherProcesses(yieldCPU func()) { d.yieldCPU.Store(&yieldCPU) }

// Wait blocks until ready returns true. Whoever makes it true must then call
// signal.Notify. On a stepped device it steps the network instead, and returns
// ErrDeadlock if nothing is scheduled. It returns ErrClosed once the device is closed.
func (d *Device) Wait(ctx context.Context, signal *Signal, ready func() bool) error {
	// Calling the drivers by their own types keeps ready off the heap.
	if live, ok := d.driver.(*liveDriver); ok {
		return live.wait(ctx, signal, ready)
	}
	return d.driver.(*simulatedDriver).wait(ctx, signal, ready)
}

// sleep is Wait where other goroutines do the device's work.
func (d *Device) sleep(ctx context.Context, signal *Signal, ready func() bool) error {
	wakeup := d.wakeups.Get().(chan struct{})
	defer d.wakeups.Put(wakeup)
	defer signal.unsubscribe(wakeup)
	for {
		signal.subscribe(wakeup)
		if ready() {
			return nil
		}
		select {
		case <-wakeup:
		case <-ctx.Done():
			return ctx.Err()
		case <-d.done:
			if ready() {
				return nil
			}
			return errDeviceClosed
		}
	}
}

// receive runs one pass of the receiver task, and then runs the requester task on the responses that arrived.
// It reports whether the receiver task has work left, which is then the caller's to do.
func (d *Device) receive() (left bool) {
	left = d.receiver.run()
	if d.requester.pending() {
		d.requester.runOrWake()
	}
	return left
}

// A Signal wakes the goroutines that wait for something. With none, it costs one atomic load.
type Signal struct {
	waiting atomic.Int32
	mu      sync.Mutex
	waiters []chan struct{}
}

// Notify makes every waiter check its condition again.
func (s *Signal) Notify() {
	if s.waiting.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, wakeup := range s.waiters {
		nudge(wakeup)
	}
	s.waiters = s.waiters[:0]
	s.waiting.Store(0)
}

// subscribe makes the next Notify send a token to wakeup.
func (s *Signal) subscribe(wakeup chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.waiters, wakeup) {
		s.waiters = append(s.waiters, wakeup)
	}
	s.waiting.Store(int32(len(s.waiters)))
}

func (s *Signal) unsubscribe(wakeup chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.waiters, wakeup); i >= 0 {
		s.waiters = slices.Delete(s.waiters, i, i+1)
	}
	s.waiting.Store(int32(len(s.waiters)))
}

// nudge leaves a token in a channel of capacity 1, unless one is there.
func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
