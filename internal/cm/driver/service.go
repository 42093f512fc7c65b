// Package driver runs the connection manager of package cm on a device.
//
// A [Service] (service.go) holds the lock and the timer, and calls the Machine's
// steps in their order. [Of] (gsi.go) gives it the device's QP1 to send and
// receive on, and [Share] (host.go) those of several devices. [QPAttr] (qp.go)
// turns a handshake into a queue pair's attributes.
package driver

import (
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/cm"
)

// A Device is what a Service needs of the device that it runs on.
type Device interface {
	// Now returns the time since some fixed moment.
	Now() time.Duration
	// AfterFunc calls f later, never from inside AfterFunc itself.
	AfterFunc(d time.Duration, f func()) (stop func())
	// Send sends a datagram from QP1, or loses it.
	Send(d cm.Datagram)
}

// A Service runs a Machine on a device: it keeps its time, carries its
// datagrams, and calls each event's Endpoint.Handler.
//
// The Machine and its endpoints may be used only inside Do or a handler. Both
// hold the Service's lock, so they never overlap, and that lock can guard the
// state of the endpoints' owner too. They may call control verbs, but must not
// block or call Do.
type Service struct {
	device Device

	mu        sync.Mutex
	machine   *cm.Machine
	stopTimer func() // nil if no timer is set
	deadline  time.Duration
	grace     time.Duration // see SetListenGrace
	held      int           // requests that are waiting it out
}

// NewService returns a Service on any Device. For a real one, use Of.
func NewService(config cm.Config, device Device) *Service {
	return &Service{device: device, machine: cm.NewMachine(config)}
}

// Do calls f, then sends the datagrams and delivers the events that came of it.
func (s *Service) Do(f func(m *cm.Machine) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.Advance(s.device.Now())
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

// Close closes the Machine. The device does that when it closes.
func (s *Service) Close() { s.Run(s.machine.Close) }

// deliver sends the datagrams and calls the handlers, which may make more of both.
func (s *Service) deliver() {
	for {
		for d, ok := s.machine.PollTransmit(); ok; d, ok = s.machine.PollTransmit() {
			s.device.Send(d)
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
	deadline, ok := s.machine.Deadline()
	if s.stopTimer != nil && (!ok || deadline != s.deadline) {
		s.stopTimer()
		s.stopTimer = nil
	}
	if ok && s.stopTimer == nil {
		// Every deadline up to now has been acted on, so a timer that has fired is never kept.
		s.deadline, s.stopTimer = deadline, s.device.AfterFunc(deadline-s.device.Now(), func() { s.Run(func() {}) })
	}
}
