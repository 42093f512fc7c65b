package conformance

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
	ctx    context.Context
	tester *Tester
	transcript
	ending ending
	took   time.Duration
	seen   []string

	// What bears on the verdict; see verdict.go.
	settingUp, asides int
	unseen            string // the first essential check that could not be made
	timerUnknown      bool   // the device was given work, with an ACK timer that the case did not set
	streaming         bool
	lostBefore        int    // see lost
	wasReset          bool   // just before the case
	line              string // of a text script, the one being played

	route      packet.Envelope // of the packets that the tester sends
	inbox      []*frame        // arrived, and not yet looked at
	cnps       []*frame        // set aside: they may come at any time
	firstQPN   packet.QPN      // the tester's lower QP numbers belong to earlier cases
	ignoreICRC bool

	session  agent.Verbs // nil until the script needs it
	pd       agent.PD
	lastID   uint64    // of a work request
	lastPost time.Time // just before the device was last given work, which may start a timer
	prompt   prompt
	qps      []*QP

	witness   *QP // see overtake
	witnessed int // how many packets it has sent

	patterns int // how many have been made
}

// An ending is how a script stopped. One that stops early panics with it.
type ending struct {
	outcome          Outcome
	expected, actual string // of a failure
	reason           string // for a skip, or for no verdict
	inSetUp          bool   // the case never came to its point
	beforeLoss       bool   // it failed on a packet that came before any was lost
	err              error  // ends the whole run
}

// play runs a script, and frees all that it made on the device.
func (r *Tester) play(ctx context.Context, script func(*T)) (t *T) {
	t = &T{
		ctx: ctx, tester: r, transcript: transcript{start: r.wire.now()},
		route: r.wire.route, firstQPN: r.nextQPN, ignoreICRC: r.config.IgnoreICRC, lostBefore: r.wire.overflowed,
	}
	defer context.AfterFunc(ctx, r.wire.link.Interrupt)()
	defer func() {
		stopped := recover()
		if t.session != nil {
			if err := t.session.Close(); err != nil && stopped == nil {
				stopped = endingOf(err)
			}
		}
		t.took = t.now().Sub(t.start)
		switch end := stopped.(type) {
		case nil:
			t.ending = t.judge(ending{outcome: Pass})
		case ending:
			t.ending = t.judge(end)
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
	panic(ending{outcome: Fail, expected: expected, actual: actual})
}

// failOn is Fail for a packet that should not have come.
func (t *T) failOn(got *frame, expected string) {
	panic(ending{outcome: Fail, expected: expected, actual: got.describe(), beforeLoss: !got.afterLoss})
}

// Skip ends the case because the device lacks what it tests.
func (t *T) Skip(reason string) { panic(ending{outcome: Skip, reason: reason}) }

// Saw records in the result which of several permitted things the device did.
func (t *T) Saw(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.seen, note) {
		t.seen = append(t.seen, note)
	}
}

func (t *T) stop(err error) { panic(ending{err: err}) }

func (t *T) checkContext() {
	if t.ctx.Err() != nil {
		t.stop(context.Cause(t.ctx))
	}
}

// must ends the case if a verb failed.
func (t *T) must(err error) {
	t.checkContext()
	if err != nil {
		panic(endingOf(err))
	}
}

// skipUnless is must for a verb that fails, in no particular way, on a device without the feature.
func (t *T) skipUnless(err error, feature string) {
	if err != nil && !errors.Is(err, agent.ErrLost) {
		t.Skip(fmt.Sprintf("the device has no %s: %v", feature, err))
	}
	t.must(err)
}

func endingOf(verbErr error) ending {
	switch {
	case errors.Is(verbErr, agent.ErrLost):
		return ending{err: verbErr}
	case errors.Is(verbErr, errors.ErrUnsupported):
		return ending{outcome: Skip, reason: verbErr.Error()}
	}
	return ending{outcome: Fail, expected: "the device accepts a valid verb", actual: verbErr.Error()}
}

// equal fails the case unless the thing named has the value wanted.
func equal[V comparable](t *T, what string, want, got V) {
	if got != want {
		t.Fail(fmt.Sprintf("%s: %v", what, want), fmt.Sprintf("%s: %v", what, got))
	}
}

// oneOf is equal for when several values are right. It records which was seen.
func oneOf[V comparable](t *T, what string, got V, want ...V) {
	if !slices.Contains(want, got) {
		t.Fail(fmt.Sprintf("%s: %s", what, either(want)), fmt.Sprintf("%s: %v", what, got))
	}
	if len(want) > 1 {
		t.Saw("%s: %v", what, got)
	}
}

func either[V any](values []V) string {
	text := fmt.Sprint(values[0])
	for _, v := range values[1:] {
		text += fmt.Sprint(" or ", v)
	}
	return text
}

func (t *T) nothing() string { return fmt.Sprintf("nothing within %v", t.patience()) }
