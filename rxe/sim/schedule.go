package sim

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A schedule is the virtual clock and what is due to happen. It is an engine.Simulation.
type schedule struct {
	now atomic.Int64

	mu     sync.Mutex
	events clock.Timers[func()]
	seeds  *rand.Rand
}

var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func (s *schedule) Now() clock.Time { return clock.Time(s.now.Load()) }

func (s *schedule) Epoch() time.Time { return epoch }

func (s *schedule) Seed() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seeds.Uint64()
}

func (s *schedule) AfterFunc(d time.Duration, f func()) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := &clock.Timer[func()]{Owner: f}
	s.events.Start(e, s.Now().Add(max(d, 0)))
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events.Stop(e)
	}
}

func (s *schedule) Step() bool { return s.stepUntil(clock.Never) }

func (s *schedule) stepUntil(limit clock.Time) bool {
	s.mu.Lock()
	if next := min(limit, s.events.Deadline()); next != clock.Never {
		s.now.Store(int64(max(next, s.Now())))
	}
	due := s.events.TakeDue(limit)
	s.mu.Unlock()
	if due != nil {
		due.Owner()
	}
	return due != nil
}

func (s *schedule) runUntil(limit clock.Time) {
	for s.stepUntil(limit) {
		continue
	}
}
