// Package fault describes damage to do to packets on purpose, so that error
// handling can be tested. Live devices and the simulator share this one model.
package fault

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Spec says what goes wrong with a device, or with the packets that it sends or receives. The zero Spec does nothing.
type Spec struct {
	// Seed makes the random faults repeatable.
	Seed uint64

	// The chance of each fault, for each packet, from 0 to 1.
	Loss, Duplicate, Reorder, Corrupt float64

	// Delay holds every packet back, and Jitter adds a random time up to its value.
	Delay, Jitter time.Duration

	// CutAfter, if not 0, cuts the link in both directions this long after it opens.
	CutAfter time.Duration

	Aimed    []Aim
	Failures []Failure

	// These, if not 0, are times after the device opens. Unlike a cut, each is announced by an event.
	// DownAfter takes its port down, and UpAfter brings that back. FatalAfter removes the device for good.
	DownAfter, UpAfter, FatalAfter time.Duration
}

// An Aim is a fault for one particular packet.
type Aim struct {
	Action Action
	Op     packet.Operation // the packets to count; OpUnknown counts all
	Nth    int              // from 1; a packet that is sent again counts again
}

// A Failure makes one request of a send queue fail. It is not sent: once those before it have
// completed it ends in Status, and its queue pair stops as after any other error.
type Failure struct {
	Op     packet.Operation // the requests to count, on all queue pairs; OpUnknown counts all
	Nth    int              // from 1
	Status qp.Status
}

// An Action is a set of things to do to a packet. The empty set delivers it.
type Action uint8

// The actions.
const (
	Drop      Action = 1 << iota
	Duplicate        // deliver it twice
	Reorder          // hold it back, so that later packets pass it
	Corrupt          // flip one bit, after the ICRC has been computed
	Down             // take the port down, so that this is the first packet lost
	Fatal            // likewise, but remove the device
)

// MaxDelay is the most that Delay and Jitter can each be.
const MaxDelay = time.Minute

// ErrSpec is wrapped by every error from Parse, With and Check.
var ErrSpec = errors.New("bad fault spec")

// IsZero reports whether s does no harm.
func (s Spec) IsZero() bool {
	return s.Loss+s.Duplicate+s.Reorder+s.Corrupt == 0 && s.Delay|s.Jitter|s.CutAfter == 0 && len(s.Aimed) == 0 && !s.failsDevice()
}

func (s Spec) failsDevice() bool {
	return s.DownAfter|s.UpAfter|s.FatalAfter != 0 || len(s.Failures) > 0 || s.aims(Down|Fatal)
}

func (s Spec) aims(actions Action) bool {
	return slices.ContainsFunc(s.Aimed, func(aim Aim) bool { return aim.Action&actions != 0 })
}

// CheckPackets is Check for a Spec that can harm only packets: those that a device receives, or a whole network's.
func (s Spec) CheckPackets() error {
	if s.failsDevice() {
		return fmt.Errorf("%w: down, up, fatal and fail happen to a whole device; give them in its --faults or Config.Faults", ErrSpec)
	}
	return s.Check()
}

// Check reports the first field that is out of range, or a down, up or fatal that is out of order.
func (s Spec) Check() error {
	if err := s.checkRanges(); err != nil {
		return err
	}
	return s.checkOrder()
}

func (s Spec) checkRanges() error {
	for i, chance := range []float64{s.Loss, s.Duplicate, s.Reorder, s.Corrupt} {
		if name := []string{"Loss", "Duplicate", "Reorder", "Corrupt"}[i]; !isChance(chance) {
			return fmt.Errorf("%w: %s is %v; it must be from 0 to 1", ErrSpec, name, chance)
		}
	}
	if min(s.Delay, s.Jitter, s.CutAfter, s.DownAfter, s.UpAfter, s.FatalAfter) < 0 || max(s.Delay, s.Jitter) > MaxDelay {
		return fmt.Errorf("%w: a time cannot be negative, nor a delay or jitter more than %v", ErrSpec, MaxDelay)
	}
	for _, aim := range s.Aimed {
		if aim.Nth < 1 {
			return fmt.Errorf("%w: an Aim's Nth is %d; packets are counted from 1", ErrSpec, aim.Nth)
		}
	}
	for _, f := range s.Failures {
		if f.Nth < 1 || f.Status == qp.Success {
			return fmt.Errorf("%w: a Failure needs an Nth of at least 1, and a Status other than success", ErrSpec)
		}
	}
	return nil
}

func (s Spec) checkOrder() error {
	downBeforeUp := s.aims(Down) || s.DownAfter != 0 && s.DownAfter < s.UpAfter
	switch {
	case s.UpAfter != 0 && !downBeforeUp:
		return fmt.Errorf("%w: up needs an earlier down, as in down=2s,up=5s; both count from when the device opens", ErrSpec)
	case s.FatalAfter != 0 && s.FatalAfter <= max(s.DownAfter, s.UpAfter):
		return fmt.Errorf("%w: a removed device never comes back, so fatal must be later than down and up", ErrSpec)
	}
	return nil
}

func isChance(p float64) bool { return p >= 0 && p <= 1 }
