package conformance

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

// roundTrips holds how long the device took over its latest answers.
type roundTrips []time.Duration

func (r *roundTrips) add(d time.Duration) {
	const kept = 8
	*r = append((*r)[max(0, len(*r)+1-kept):], max(0, d))
}

func (r roundTrips) slowest() time.Duration {
	if len(r) == 0 {
		return 0
	}
	return slices.Max(r)
}

func (r roundTrips) fastest() time.Duration {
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

// timeAnswer measures a round trip, unless a timer of the device may have sent f.
func (t *T) timeAnswer(f *frame) {
	if p := t.prompt; !p.at.IsZero() && (p.posted || f.Opcode.IsResponse()) {
		t.tester.roundTrips.add(f.at.Sub(p.at))
	}
	t.prompt = prompt{}
}

func (t *T) now() time.Time { return t.tester.wire.now() }

func (t *T) patience() time.Duration { return t.tester.patience }

// quiet is how long a silence must last. A slow device is silent for a while whatever it does.
func (t *T) quiet() time.Duration {
	return max(t.tester.quiet, min(3*t.tester.roundTrips.slowest(), t.patience()))
}

// patience allows for the QP's own timers too. An ACK timer may take four times its nominal length.
func (q *QP) patience() time.Duration { return q.t.patience() + 4*q.timeout() + q.rnrWait }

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
	t.prompt = prompt{}
	t.await(d, func(wait time.Duration) bool { t.collect(wait); return false })
}

// settle waits long enough to believe that the device has done all that it will:
// until it has answered a later request, if it can be sent one, and then for d.
// A verb after the wait keeps a host that is held up from seeming silent.
func (t *T) settle(d time.Duration) {
	driven := t.session != nil && len(t.qps) > 0
	if driven {
		t.overtake()
	}
	t.pause(d)
	if driven {
		t.qps[0].state()
	}
	t.collect(0)
}

// overtake has a WRITE answered on a QP that the case does not use, by when the device
// has also seen the packets that went before it. It leaves no trace in the case.
func (t *T) overtake() {
	if t.witness == nil {
		t.witness = t.Connect(packet.RC)
	}
	q, before := t.witness, t.witnessed
	q.Inject(q.requestAt(Write(4), 0).Packets...)
	t.entries = slices.DeleteFunc(t.entries, func(e entry) bool { return e.frame != nil && !e.fromDevice && e.frame.DestQP == q.device })
	answered := t.await(t.patience(), func(wait time.Duration) bool {
		if t.witnessed == before {
			t.collect(wait)
		}
		return t.witnessed > before
	})
	if !answered {
		t.Fail("an answer to a later WRITE, on another QP", t.nothing())
	}
}

// rounded keeps three digits of d, which on a bench's clock may be far under a millisecond.
func rounded(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
