// Package clock is time as the protocol sees it, real or simulated.
package clock

import (
	"math"
	"time"
)

// Time counts nanoseconds since a device's epoch. It never runs backwards.
type Time int64

// Never is the deadline of a timer that is not running.
const Never Time = math.MaxInt64

// Add returns the time d after t, or Never if that is too far off to count.
func (t Time) Add(d time.Duration) Time { return t + min(Time(d), Never-t) }

// Sub returns how long after u t is.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// A Clock tells the time and runs timers.
type Clock interface {
	Now() Time
	// Epoch returns the wall-clock time of Time 0.
	Epoch() time.Time
	// AfterFunc calls f after d, never from inside AfterFunc itself, and never inside a device's tasks.
	AfterFunc(d time.Duration, f func()) (stop func())
}

// Real is the host's monotonic clock.
type Real struct{ epoch time.Time }

// NewReal returns a clock whose Time 0 is now.
func NewReal() *Real { return &Real{time.Now()} }

// Now implements Clock.
func (r *Real) Now() Time { return Time(time.Since(r.epoch)) }

// Epoch implements Clock.
func (r *Real) Epoch() time.Time { return r.epoch }

// AfterFunc implements Clock.
func (r *Real) AfterFunc(d time.Duration, f func()) func() {
	timer := time.AfterFunc(d, f)
	return func() { timer.Stop() }
}
