package tester

import (
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// How long the tester waits, at a time scale of 1.
const (
	patience = 3 * time.Second       // for something that must happen
	quiet    = 40 * time.Millisecond // at least, to believe that something will not
)

// RoundTrips holds how long the device took over its latest answers.
type RoundTrips []time.Duration

func (r *RoundTrips) add(d time.Duration) {
	const kept = 8
	*r = append((*r)[max(0, len(*r)+1-kept):], max(0, d))
}

// Slowest returns the longest, or 0.
func (r RoundTrips) Slowest() time.Duration {
	if len(r) == 0 {
		return 0
	}
	return slices.Max(r)
}

// Fastest returns the shortest, or 0.
func (r RoundTrips) Fastest() time.Duration {
	if len(r) == 0 {
		return 0
	}
	return slices.Min(r)
}

// A prompt is the last thing that the tester did to the device, until a packet answers it.
type prompt struct {
	at     time.Time
	posted bool // it was work for the device to send, not a packet
}

// TimeAnswer measures a round trip, unless a timer of the device may have sent f.
func (t *T) TimeAnswer(f *Frame) {
	if p := t.prompt; !p.at.IsZero() && (p.posted || f.Opcode.IsResponse()) {
		t.RoundTrips.add(f.At.Sub(p.at))
	}
	t.prompt = prompt{}
}

// Now returns the time, which may be a simulator's.
func (t *T) Now() time.Time { return t.Tester.wire.now() }

// Patience is how long an answer may take.
func (t *T) Patience() time.Duration { return t.Tester.patience }

// Quiet is how long a silence must last. That is longer for a slow device, whose answer may still be on its way.
func (t *T) Quiet() time.Duration {
	return max(t.MinQuiet, min(3*t.RoundTrips.Slowest(), t.Patience()))
}

// Patience allows for the QP's own timers too. An ACK timer may take four times its nominal length.
func (q *QP) Patience() time.Duration {
	return q.T.Patience() + 4*q.Attr.Timeout.Duration() + q.rnrWait
}

// Await calls try until it reports true or limit has passed. It offers try short
// waits, so that a cancelled run ends soon, and one last look after the limit,
// so that a tester that was itself held up does not blame the device.
func (t *T) Await(limit time.Duration, try func(wait time.Duration) bool) bool {
	for deadline := t.Now().Add(limit); ; t.checkContext() {
		wait := max(0, min(deadline.Sub(t.Now()), 250*time.Millisecond))
		if try(wait) {
			return true
		}
		if wait == 0 {
			return false
		}
	}
}

// Pause lets time pass, collecting the packets that arrive.
func (t *T) Pause(d time.Duration) {
	t.prompt = prompt{}
	t.Await(d, func(wait time.Duration) bool {
		t.Collect(wait)
		return false
	})
}

// Settle waits long enough to believe that the device has done all that it will:
// until it has answered a later request, if it can be sent one, and then for d.
// A verb after the wait keeps a host that is held up from seeming silent.
func (t *T) Settle(d time.Duration) {
	driven := t.session != nil && len(t.QPs) > 0
	if driven {
		t.Overtake()
	}
	t.Pause(d)
	if driven {
		t.QPs[0].State()
	}
	t.Collect(0)
}

// Overtake has a WRITE answered on a QP that the case does not use, by when the device
// has also seen the packets that went before it. It leaves no trace in the case.
func (t *T) Overtake() {
	if t.barrier == nil {
		t.barrier = t.Connect(packet.RC)
	}
	q, before := t.barrier, t.barrierAnswers
	q.Inject(q.RequestAt(Write(4), 0).Packets...)
	t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return e.frame != nil && !e.fromDevice && e.frame.DestQP == q.QPN })
	answered := t.Await(t.Patience(), func(wait time.Duration) bool {
		if t.barrierAnswers == before {
			t.Collect(wait)
		}
		return t.barrierAnswers > before
	})
	if !answered {
		t.FailSilent("an answer to a later WRITE, on another QP", t.Patience())
	}
}

// Rounded keeps three digits of d, which on a testbench's clock may be far under a millisecond.
func Rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// AwaitsAnswer reports whether no packet has come since the tester last prompted the device.
func (t *T) AwaitsAnswer() bool { return !t.prompt.at.IsZero() }
