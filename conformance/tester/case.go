package tester

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

// T is a case in progress. Its methods, and those of its QPs, must be called
// from the goroutine that runs the script.
type T struct {
	*Rig
	Context context.Context
	Tester  *Tester
	transcript
	Ending Ending
	took   time.Duration
	seen   []string

	// What bears on the verdict; see verdict.go.
	settingUp, asides int
	unseen            string // the first essential check that could not be made
	timerUnknown      bool   // the device was given work, with an ACK timer that the case did not set
	Streaming         bool   // the case follows a Flow
	lostBefore        int    // see Lost
	WasReset          bool   // just before the case
	OwnSettings       bool   // it had the fixed QP set up in a way of its own
	Line              string // of a text script, the one being played

	Route       packet.Envelope // of the packets that the tester sends
	Inbox       []*Frame        // arrived, and not yet looked at
	CNPs        []*Frame        // set aside: they may come at any time
	arrivals    int             // how many packets have come
	taken       int             // which of them was taken last
	dropReasons []string        // why packets of the device's were dropped
	firstQPN    packet.QPN      // the tester's lower QP numbers belong to earlier cases
	IgnoreICRC  bool

	session  agent.Verbs // nil until the script needs it
	PD       agent.PD
	lastID   uint64    // of a work request
	LastPost time.Time // just before the device was last given work, which may start a timer
	prompt   prompt
	QPs      []*QP

	barrier        *QP // see Overtake
	barrierAnswers int // how many packets it has sent

	patterns int // how many have been made
}

// An Ending is how a script stopped. One that stops early panics with it.
type Ending struct {
	Outcome          Outcome
	Expected, Actual string // of a failure
	reason           string // for a skip, or for no verdict
	InSetUp          bool   // the case never came to its point
	beforeLoss       bool   // it failed on a packet that came before any was lost
	Err              error  // ends the whole run
}

// Play runs a script, and frees all that it made on the device.
func (r *Tester) Play(ctx context.Context, script func(*T)) (t *T) {
	t = &T{
		Rig: &r.Rig, Context: ctx, Tester: r, transcript: transcript{start: r.wire.now()},
		Route: r.wire.route, firstQPN: r.nextQPN, IgnoreICRC: r.Config.IgnoreICRC, lostBefore: r.wire.overflowed,
	}
	defer context.AfterFunc(ctx, r.wire.link.Interrupt)()
	defer func() {
		stopped := recover()
		if t.session != nil {
			if err := t.session.Close(); err != nil && stopped == nil {
				stopped = endingOf(err)
			}
		}
		t.took = t.Now().Sub(t.start)
		switch end := stopped.(type) {
		case nil:
			t.Ending = t.judge(Ending{Outcome: Pass})
		case Ending:
			t.Ending = t.judge(t.explain(end))
		default:
			panic(stopped)
		}
	}()
	t.checkContext()
	script(t)
	return t
}

// Fail ends the case, saying what the device should have done and what it did.
func (t *T) Fail(expected, actual string) {
	panic(Ending{Outcome: Fail, Expected: expected, Actual: actual})
}

// FailOn is Fail for a packet that should not have come.
func (t *T) FailOn(got *Frame, expected string) {
	panic(Ending{Outcome: Fail, Expected: expected, Actual: got.Describe(), beforeLoss: !got.afterLoss})
}

// Skip ends the case because the device lacks what it tests.
func (t *T) Skip(reason string) { panic(Ending{Outcome: Skip, reason: reason}) }

// Saw records in the result which of several permitted things the device did.
func (t *T) Saw(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.seen, note) {
		t.seen = append(t.seen, note)
	}
}

// Stop ends the whole run.
func (t *T) Stop(err error) { panic(Ending{Err: err}) }

func (t *T) checkContext() {
	if t.Context.Err() != nil {
		t.Stop(context.Cause(t.Context))
	}
}

// Must ends the case if a verb failed.
func (t *T) Must(err error) {
	t.checkContext()
	if err != nil {
		panic(endingOf(err))
	}
}

// SkipUnless is Must for a verb that fails, in no particular way, on a device without the feature.
func (t *T) SkipUnless(err error, feature string) {
	if err != nil && !errors.Is(err, agent.ErrLost) {
		t.Skip(fmt.Sprintf("the device has no %s: %v", feature, err))
	}
	t.Must(err)
}

func endingOf(verbErr error) Ending {
	switch {
	case errors.Is(verbErr, agent.ErrLost):
		return Ending{Err: verbErr}
	case errors.Is(verbErr, errors.ErrUnsupported):
		return Ending{Outcome: Skip, reason: verbErr.Error()}
	}
	return Ending{Outcome: Fail, Expected: "the device accepts a valid verb", Actual: verbErr.Error()}
}

// Equal fails the case unless the thing named has the value wanted.
func Equal[V comparable](t *T, what string, want, got V) {
	if got != want {
		t.Fail(fmt.Sprintf("%s: %v", what, want), fmt.Sprintf("%s: %v", what, got))
	}
}

// OneOf is Equal for when several values are right. It records which was seen.
func OneOf[V comparable](t *T, what string, got V, want ...V) {
	if !slices.Contains(want, got) {
		t.Fail(fmt.Sprintf("%s: %s", what, Either(want)), fmt.Sprintf("%s: %v", what, got))
	}
	if len(want) > 1 {
		t.Saw("%s: %v", what, got)
	}
}

// Either joins values with "or".
func Either[V any](values []V) string {
	text := fmt.Sprint(values[0])
	for _, v := range values[1:] {
		text += fmt.Sprint(" or ", v)
	}
	return text
}

// FailSilent is Fail for a packet that did not come within limit.
func (t *T) FailSilent(expected string, limit time.Duration) {
	t.Fail(expected, fmt.Sprint("nothing within ", Rounded(limit)))
}
