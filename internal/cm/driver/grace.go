package driver

import (
	"time"

	"github.com/gorxe/gorxe/internal/cm"
)

// maxHeld bounds the requests that wait for a listener. Others are answered at once.
const maxHeld = 1024

// SetListenGrace makes a request that finds no listener wait before it is
// answered, in case one is about to appear.
func (s *Service) SetListenGrace(grace time.Duration) { s.Run(func() { s.grace = grace }) }

// handle passes a datagram to the Machine, now or after its grace. The lock is held.
func (s *Service) handle(d cm.Datagram) {
	if s.grace == 0 || s.held >= maxHeld || !s.machine.IsEarly(d) {
		s.machine.Handle(d)
		return
	}
	s.held++
	s.clock.AfterFunc(s.grace, func() {
		s.Run(func() {
			s.held--
			s.machine.Handle(d)
		})
	})
}
