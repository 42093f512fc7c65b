package stream

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A Simulation runs a device on the testbench's clock. It is an engine.Simulation.
type Simulation struct {
	link    *Link
	deliver func()
	events  clock.Timers[func()] // guarded by the link's mutex
}

// Simulation returns the link's clock, for a link whose Spec has Clock.
// It calls deliver when there is something to Receive.
func (l *Link) Simulation(deliver func()) *Simulation { return &Simulation{link: l, deliver: deliver} }

// Now implements clock.Clock.
func (s *Simulation) Now() clock.Time { return clock.Time(s.link.Now().Sub(epoch)) }

// Epoch implements clock.Clock.
func (s *Simulation) Epoch() time.Time { return epoch }

// Seed is the same in every run, and so are the device's QPNs, PSNs and keys.
func (s *Simulation) Seed() uint64 { return 1 }

// AfterFunc implements clock.Clock.
func (s *Simulation) AfterFunc(d time.Duration, f func()) (stop func()) {
	l, event := s.link, &clock.Timer[func()]{Owner: f}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.events.Start(event, l.now.Add(max(d, 0)))
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		s.events.Stop(event)
	}
}

// Step does the next thing that is due, or else lets the testbench run. It always
// reports true, since nobody knows what the design will send.
func (s *Simulation) Step() bool {
	if next := s.next(); next != nil {
		next()
	}
	return true
}

func (s *Simulation) next() func() {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.visible > 0 {
		return s.deliver
	}
	if due := s.events.TakeDue(l.now); due != nil {
		return due.Owner
	}
	l.wakeup = false // no goroutine of the device's waits on the link
	l.advance(s.events.Deadline())
	if !l.goneAt.IsZero() {
		// With the testbench gone, time passes as it does on the wall, so that retries run out.
		l.now = max(l.now, min(s.events.Deadline(), l.now.Add(glance)))
	}
	return nil
}
