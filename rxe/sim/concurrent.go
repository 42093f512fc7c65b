package sim

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A concurrent timeline follows package time. One goroutine runs its events, since
// timers of their own that are due together would run in any order.
type concurrent struct {
	*agenda
	*clock.Real
	changed chan struct{} // has the goroutine look at the agenda again

	// Guarded by the agenda's mutex.
	inUse, running bool
}

func (c *concurrent) AfterFunc(d time.Duration, f func()) (stop func()) {
	defer c.wake()
	return c.add(c.Now().Add(max(d, 0)), f)
}

func (c *concurrent) after(d time.Duration, f func()) { time.AfterFunc(d, f) }

func (c *concurrent) run(d time.Duration) { time.Sleep(d) }

// Step is what an empty poll does. It must sleep, or a polling loop would keep synctest's time from moving.
func (c *concurrent) Step() bool {
	const longest = 100 * time.Microsecond // another goroutine may schedule something sooner meanwhile
	c.mu.Lock()
	next := c.events.Deadline()
	c.mu.Unlock()
	time.Sleep(min(max(next.Sub(c.Now()), 0), longest-1) + 1) // until just after the event
	return next != clock.Never
}

func (c *concurrent) setInUse(inUse bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inUse = inUse
	if inUse && !c.running {
		c.running = true
		go c.serve()
	}
	c.wake()
}

func (c *concurrent) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *concurrent) serve() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		c.mu.Lock()
		if !c.inUse {
			c.running = false
			c.mu.Unlock()
			return
		}
		due := c.events.TakeDue(c.Now())
		next := c.events.Deadline()
		c.mu.Unlock()
		if due != nil {
			due.Owner()
			continue
		}
		timer.Stop() // with none running, synctest can tell that a test has deadlocked
		if next != clock.Never {
			timer.Reset(next.Sub(c.Now()))
		}
		select {
		case <-timer.C:
		case <-c.changed:
		}
	}
}
