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

// How long the tester waits, at a time scale of 1.
const (
	patience = 3 * time.Second       // for something that must happen
	quiet    = 40 * time.Millisecond // to believe that something will not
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

	route      packet.Envelope // of the packets that the tester sends
	inbox      []*frame        // arrived, and not yet looked at
	cnps       []*frame        // set aside: they may come at any time
	firstQPN   packet.QPN      // the tester's lower QP numbers belong to earlier cases
	ignoreICRC bool

	session  agent.Verbs // nil until the script needs it
	pd       agent.PD
	lastID   uint64    // of a work request
	lastPost time.Time // just before the device was last given work, which may start a timer
	qps      []*QP

	patterns int // how many have been made
}

// An ending is how a script stopped. One that stops early panics with it.
type ending struct {
	outcome          Outcome
	expected, actual string // of a failure
	reason           string // for a skip
	err              error  // ends the whole run
}

// play runs a script, and frees all that it made on the device.
func (r *Tester) play(ctx context.Context, script func(*T)) (t *T) {
	t = &T{
		ctx: ctx, tester: r, transcript: transcript{start: r.wire.now()},
		route: r.wire.route, firstQPN: r.nextQPN, ignoreICRC: r.config.IgnoreICRC,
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
			t.ending.outcome = Pass
		case ending:
			t.ending = end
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

func (t *T) now() time.Time { return t.tester.wire.now() }

func (t *T) patience() time.Duration { return t.tester.patience }

func (t *T) quiet() time.Duration { return t.tester.quiet }

func (t *T) nothing() string { return fmt.Sprintf("nothing within %v", t.patience()) }

// await calls try until it reports true or limit has passed. It offers try short
// waits, so that a cancelled run ends soon, and one last look after the limit,
// so that a tester that was itself held up does not blame the device.
func (t *T) await(limit time.Duration, try func(wait time.Duration) bool) bool {
	for deadline := t.now().Add(limit); ; t.checkContext() {
		wait := max(0, min(deadline.Sub(t.now()), 250*time.Millisecond))
		if try(wait) {
			return true
		}
		if wait == 0 {
			return false
		}
	}
}

// pause lets time pass, collecting the packets that arrive.
func (t *T) pause(d time.Duration) {
	t.await(d, func(wait time.Duration) bool { t.collect(wait); return false })
}
