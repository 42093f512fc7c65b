package engine

import (
	"context"
	"runtime"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A Simulation is a virtual clock with a queue of things to happen.
type Simulation interface {
	clock.Clock
	// Step runs the next scheduled function, and reports whether there was one.
	// A concurrent simulation waits a moment for its own goroutine to do that.
	Step() bool
	// Seed returns the seed for a new device's QPNs, PSNs and keys.
	Seed() uint64
}

// A simulatedDriver has no goroutines. Where a live driver would wake one, it schedules the task.
type simulatedDriver struct {
	device     *Device
	simulation Simulation
	stopTimer  func() // belongs to the requester task
}

// Deliver tells a simulated device that its link has something to receive.
func (d *Device) Deliver() {
	// A task takes no simulated time. So no packet may be lost in the queue of one that another goroutine is running.
	for d.config.Concurrent && !d.closed.Load() && (d.receiver.owned() || d.requester.owned()) {
		runtime.Gosched()
	}
	if d.receive() {
		d.receiver.wake()
	}
}

func (s *simulatedDriver) start() {}

func (s *simulatedDriver) stop() { s.deadlineMoved(clock.Never) }

func (s *simulatedDriver) wakeReceiver() { s.simulation.AfterFunc(0, s.device.Deliver) }

func (s *simulatedDriver) wakeRequester() { s.simulation.AfterFunc(0, s.device.requester.runOrWake) }

func (s *simulatedDriver) deadlineMoved(to clock.Time) {
	if s.stopTimer != nil {
		s.stopTimer()
	}
	s.stopTimer = nil
	if to != clock.Never {
		s.stopTimer = s.simulation.AfterFunc(to.Sub(s.simulation.Now()), s.device.requester.runOrWake)
	}
}

func (s *simulatedDriver) beingPolled() bool { return false }

func (s *simulatedDriver) poll() bool { return s.simulation.Step() }

func (s *simulatedDriver) stopPolling() {}

func (s *simulatedDriver) wait(ctx context.Context, signal *Signal, ready func() bool) error {
	if !s.device.Stepped() {
		return s.device.sleep(ctx, signal, ready)
	}
	for !ready() {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case s.device.closed.Load():
			return errDeviceClosed
		case !s.simulation.Step():
			return ErrDeadlock
		}
	}
	return nil
}
