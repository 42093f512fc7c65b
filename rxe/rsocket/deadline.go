package rsocket

import (
	"net"
	"sync"
	"time"
)

// A waiting is where the calls of one direction sleep. The Conn's mutex guards it.
type waiting struct {
	changed  sync.Cond
	deadline time.Time
	timer    *time.Timer
}

func (w *waiting) expired() bool { return !w.deadline.IsZero() && time.Until(w.deadline) <= 0 }

func (w *waiting) setDeadline(t time.Time) {
	w.deadline = t
	switch {
	case !t.IsZero():
		left := time.Until(t)
		w.deadline = time.Now().Add(left) // on the monotonic clock, as the timer is
		if w.timer == nil {
			w.timer = time.AfterFunc(left, w.wake)
		} else {
			w.timer.Reset(left)
		}
	case w.timer != nil:
		w.timer.Stop()
	}
	w.changed.Broadcast()
}

func (w *waiting) wake() {
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	w.changed.Broadcast()
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.in.waiting, &c.out.waiting)
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.in.waiting) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.out.waiting) }

func (c *Conn) setDeadlines(t time.Time, directions ...*waiting) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	for _, w := range directions {
		w.setDeadline(t)
	}
	return nil
}
