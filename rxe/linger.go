package rxe

import (
	"sync"

	"golang.org/x/sync/errgroup"
)

// lingering holds the functions that Linger has left running.
type lingering struct {
	background bool // the device is on a concurrent simulated network

	mu      sync.Mutex
	closing bool
	group   errgroup.Group
}

// Linger is for the Close method of a connection built on the device. finish waits until the peer has what was sent.
// Linger calls it and returns its error, since the program may exit next.
//
// On a concurrent simulated network, Linger returns nil at once and finish runs on a goroutine. The device's Close
// waits for it, and returns the first such error. That is because callers such as net/http close connections while they
// hold a mutex, and the clock of testing/synctest stands still while any goroutine waits for a mutex.
func (d *Device) Linger(finish func() error) error {
	l := &d.lingering
	if !l.background {
		return finish()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing {
		go func() { _ = finish() }() // too late to be waited for: it ends with the device
	} else {
		l.group.Go(finish)
	}
	return nil
}

// wait returns when the functions have ended. Only the first call waits.
func (l *lingering) wait() error {
	l.mu.Lock()
	first := !l.closing
	l.closing = true
	l.mu.Unlock()
	if !first {
		return nil
	}
	return l.group.Wait()
}
