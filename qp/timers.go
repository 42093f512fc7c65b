package qp

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

// Timers are an RC requester's two timers, each with its count of retries. At
// most one runs: while the requester waits out an RNR NAK, nothing is in flight.
type Timers struct {
	deadline       clock.Time
	rnr            bool // the deadline is the RNR timer's
	retriesLeft    uint8
	rnrRetriesLeft uint8
}

func (t *Timers) reset(attr *Attr) {
	t.Stop()
	t.Refill(attr)
}

// Refill restores both retry counts. They limit retries in a row, not in total.
func (t *Timers) Refill(attr *Attr) {
	t.retriesLeft = attr.RetryCount
	t.rnrRetriesLeft = attr.RNRRetry
}

// Left returns what remains of both counts.
func (t *Timers) Left() (retries, rnrRetries int) { return int(t.retriesLeft), int(t.rnrRetriesLeft) }

// Stop stops whichever timer runs.
func (t *Timers) Stop() {
	t.deadline = clock.Never
	t.rnr = false
}

// Deadline returns when the running timer expires, or clock.Never.
func (t *Timers) Deadline() clock.Time { return t.deadline }

// WaitingForRNR reports whether the RNR timer runs.
func (t *Timers) WaitingForRNR() bool { return t.rnr }

// StartAck starts the ACK timer afresh, for no less than floor, unless the timeout is infinite.
func (t *Timers) StartAck(now clock.Time, attr *Attr, floor time.Duration) {
	t.Stop()
	if attr.Timeout != 0 {
		t.deadline = now.Add(max(floor, attr.Timeout.Duration()))
	}
}

// SpendRetry uses up one retry. It returns how many are left, and false if there was none.
func (t *Timers) SpendRetry() (left int, ok bool) {
	if t.retriesLeft == 0 {
		return 0, false
	}
	t.retriesLeft--
	return int(t.retriesLeft), true
}

// StartRNR uses up one RNR retry and starts the wait that the peer asked for.
// It returns false if there was none left.
func (t *Timers) StartRNR(now clock.Time, attr *Attr, wait packet.RNRTimer) bool {
	if t.rnrRetriesLeft == 0 {
		return false
	}
	if attr.RNRRetry != RNRRetryForever {
		t.rnrRetriesLeft--
	}
	t.retriesLeft = attr.RetryCount // the peer has responded, so the path works
	t.deadline = now.Add(wait.Duration())
	t.rnr = true
	return true
}
