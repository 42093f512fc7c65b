package stream

import (
	"errors"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

// On the testbench's clock the two ends take turns:
//  1. The testbench says what time it is, and stops. It starts so, too.
//  2. gorxe takes the frames that came, sends its own, and says until when the testbench may run.
//  3. The testbench runs until then, or until its design has sent a frame.
//
// So gorxe takes no simulated time, and how fast either end runs changes nothing.

// A testbench is what is known of the other end's clock.
type testbench struct {
	greeted bool       // it has told its time
	running bool       // it has been let run, and has not yet stopped
	offset  clock.Time // our time less its own: not 0 once a simulator has been restarted
}

// epoch makes the times in a capture those of the waveform.
var epoch = time.Unix(0, 0).UTC()

const (
	// longestRun brings a testbench that has nothing to say back now and then.
	longestRun = time.Millisecond
	// glance is how long, by the wall clock, a caller is kept from its context.
	glance = 50 * time.Millisecond
	// comeback is how long, by the wall clock, a restarted simulator has to connect.
	comeback = 10 * time.Second
)

// Now returns the testbench's time, or the host's if the testbench does not supply it.
func (l *Link) Now() time.Time {
	if !l.spec.Clock {
		return time.Now()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return epoch.Add(time.Duration(l.now))
}

// Err says why no more can come: the other end broke the protocol, or has left and not come back.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fault != nil || time.Since(l.goneAt) > comeback {
		return l.absence()
	}
	return nil
}

// Reset asks the testbench to put its design back as it started, expecting psn.
func (l *Link) Reset(psn packet.PSN) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.control(wordReset, uint64(psn))
}

func (l *Link) control(word uint32, value uint64) {
	l.out = appendControl(l.out, word, value)
	l.changed.Broadcast()
}

func (l *Link) testbenchStopped(ns int64) error {
	b, at := &l.testbench, clock.Time(ns)
	switch {
	case !b.greeted && !l.spec.Clock:
		l.control(wordRun, runFree)
	case !b.greeted:
		b.offset = max(0, l.now-at)
	case !b.running:
		return errors.New("the testbench told its time twice; it must wait to be let run after each")
	case at+b.offset < l.now:
		return fmt.Errorf("the testbench's time went back from %d to %d ns", l.now-b.offset, at)
	}
	b.greeted = true
	b.running = false
	l.now = at + b.offset
	l.visible = len(l.inbox)
	return nil
}

// advance lets the testbench run, at most until limit. The caller holds mu.
func (l *Link) advance(limit clock.Time) {
	b, deadline := &l.testbench, time.Now().Add(glance)
	if l.visible > 0 || limit <= l.now {
		return
	}
	if !b.greeted { // its greeting moves the time, so the caller must look again
		l.waitFor(deadline, func() bool { return l.wakeup || b.greeted })
		return
	}
	if !b.running {
		b.running = true
		l.control(wordRun, uint64(min(limit, l.now.Add(longestRun))-b.offset))
	}
	l.waitFor(deadline, func() bool { return l.wakeup || !b.running })
}
