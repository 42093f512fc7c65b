package sim

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A timeline is a network's clock and its scheduled events. There are two kinds: stepped and concurrent.
type timeline interface {
	engine.Simulation
	// after is AfterFunc for the application's functions, which may block.
	after(d time.Duration, f func())
	// run lets d pass.
	run(d time.Duration)
	// setInUse says whether the network has any device.
	setInUse(bool)
}

func newTimeline(cfg Config) timeline {
	events := &agenda{seeds: rand.New(rand.NewPCG(cfg.Seed, 1))}
	if cfg.Concurrent {
		return &concurrent{agenda: events, Real: clock.NewReal(), changed: make(chan struct{}, 1)}
	}
	return &stepped{agenda: events}
}

// An agenda holds the scheduled events. Those with the same time run in the order that they were added.
type agenda struct {
	mu     sync.Mutex
	events clock.Timers[func()]
	seeds  *rand.Rand
}

func (a *agenda) Seed() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.seeds.Uint64()
}

func (a *agenda) add(at clock.Time, f func()) (stop func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := &clock.Timer[func()]{Owner: f}
	a.events.Start(e, at)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.events.Stop(e)
	}
}

// A stepped timeline jumps to each event, inside the application's calls.
type stepped struct {
	*agenda
	now atomic.Int64
}

var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func (s *stepped) Now() clock.Time { return clock.Time(s.now.Load()) }

func (s *stepped) Epoch() time.Time { return epoch }

func (s *stepped) AfterFunc(d time.Duration, f func()) (stop func()) {
	return s.add(s.Now().Add(max(d, 0)), f)
}

func (s *stepped) after(d time.Duration, f func()) { s.AfterFunc(d, f) }

func (s *stepped) setInUse(bool) {}

func (s *stepped) Step() bool { return s.stepUntil(clock.Never) }

func (s *stepped) stepUntil(limit clock.Time) bool {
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

func (s *stepped) run(d time.Duration) {
	for limit := s.Now().Add(d); s.stepUntil(limit); {
		continue
	}
}
