// Package driver runs the connection manager of package cm on a device.
//
// A [Service] (service.go) holds the lock and the timer, and calls the Machine's steps in order. [Of] (host.go) starts
// one, with the QP1 of each device (gsi.go) to send and receive on. [QPAttr] (qp.go) turns a handshake into a queue
// pair's attributes.
package driver

import (
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A Service runs a Machine on a device: it keeps its time, carries its
// datagrams, and calls each event's Endpoint.Handler.
//
// The Machine and its endpoints may be used only inside Do or a handler. Both
// hold the Service's lock, so they never overlap, and that lock can guard the
// state of the endpoints' owner too. They may call control verbs, but must not
// block or call Do.
type Service struct {
	clock clock.Clock
	send  func(cm.Datagram)

	mu        sync.Mutex
	machine   *cm.Machine
	deadline  clock.Time // that the timer is set for, or clock.Never
	stopTimer func()
	grace     time.Duration // see SetListenGrace
	held      int           // how many requests are waiting for the grace to pass
}

// NewService returns a Service that sends its datagrams through send. For one on a device, use Of.
func NewService(config cm.Config, c clock.Clock, send func(cm.Datagram)) *Service {
	return &Service{clock: c, send: send, machine: cm.NewMachine(config), deadline: clock.Never, stopTimer: func() {}}
}

// Do calls f, then sends the datagrams and delivers the events that came of it.
func (s *Service) Do(f func(m *cm.Machine) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.Advance(s.clock.Now())
	defer s.resetTimer()
	defer s.deliver()
	return f(s.machine)
}

// Run is Do for a function that cannot fail.
func (s *Service) Run(f func()) {
	_ = s.Do(func(*cm.Machine) error { f(); return nil })
}

// Count reads one of the Machine's counters.
func (s *Service) Count(c cm.Counter) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Count(c)
}

// deliver sends the datagrams and calls the handlers, which may make more of both.
func (s *Service) deliver() {
	for {
		for d, ok := s.machine.PollTransmit(); ok; d, ok = s.machine.PollTransmit() {
			s.send(d)
		}
		event, ok := s.machine.PollEvent()
		if !ok {
			return
		}
		if handler := event.Endpoint.Handler; handler != nil {
			handler(event)
		}
	}
}

// resetTimer keeps one timer set, for the Machine's next deadline.
func (s *Service) resetTimer() {
	deadline := s.machine.Deadline()
	if deadline == s.deadline {
		return // Do has acted on every deadline up to now, so this timer has not fired
	}
	s.stopTimer()
	s.deadline = deadline
	if deadline != clock.Never {
		s.stopTimer = s.clock.AfterFunc(deadline.Sub(s.clock.Now()), func() { s.Run(func() {}) })
	}
}
