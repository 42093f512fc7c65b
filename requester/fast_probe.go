package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Nothing reports the loss of the last packet, of a NAK or of a resend, so the protocol waits for the ACK timer. A
// probe finds such a loss after a few round trips, as TCP's tail loss probe does:
//  1. scheduleProbe sets the time.
//  2. sendProbe sends one packet that asks for an ACK, if chooseProbe finds one that can do no harm.
//  3. checkAnswer goes back if that ACK shows a loss.
//
// A probe neither spends a retry nor touches the ACK timer, so a dead peer is reported no sooner and no later.

// A probeKind says which packet is sent as a probe.
type probeKind uint8

const (
	noProbe probeKind = iota
	// oldestAgain is the oldest unacknowledged packet. A ConnectX also resends that before its ACK timeout.
	oldestAgain
	// emptyDuplicate is an empty WRITE with a PSN that is already acknowledged, much as TCP makes a
	// keep-alive. gorxe acknowledges it without running it, and after any response that it owes.
	emptyDuplicate
)

// A prober is the state of probing.
type prober struct {
	at      clock.Time // when to send the next probe
	due     bool       // that time has come
	tries   int        // probes since the last progress
	asked   probeKind  // the kind of the latest probe
	covered work.Seq   // the packets before this were sent ahead of the latest probe

	losses     int      // how many losses probes have found since the last progress or RNR NAK
	lastAnswer work.Seq // unacked, after the last ACK that covered only a probe
	sawGap     bool     // the responder has dropped a packet at some time on this connection
}

var idleProber = prober{at: clock.Never}

// scheduleProbe doubles the wait with each probe that goes unanswered, so a peer that is only slow gets few extra
// packets. The wait is at most an eighth of the ACK timeout, so that a queue pair gets many chances to reach a peer
// whose buffer others keep full.
func (f *fastRecovery) scheduleProbe(t *turn.Turn) {
	const maxDoublings = 16
	attr := &f.r.qp.Attr
	f.probe.at = clock.Never
	f.probe.due = false
	if f.r.inFlight() == 0 || attr.RetryCount == 0 {
		return
	}
	first := f.peer.Path.ProbeDelay(t.Now, t.MinTimeout)
	// A request that is lost more often than this is probably being dropped on purpose, as a READ of a freed region is.
	const randomLosses = 4
	doublings := f.probe.tries + max(0, f.probe.losses-randomLosses)
	delay := first << min(doublings, maxDoublings)
	switch {
	case attr.Timeout != 0:
		f.probe.at = t.Now.Add(min(delay, max(first, attr.Timeout.Duration()/8)))
	case f.probe.sawGap && f.peer.IsFastGorxe() && doublings < maxDoublings:
		// A queue pair with no ACK timer expects a path that loses nothing. But a responder also drops
		// packets that were only reordered, and without a probe nothing would send those again.
		f.probe.at = t.Now.Add(delay)
	}
}

func (f *fastRecovery) ensureProbe(t *turn.Turn) {
	if f.probe.at == clock.Never && !f.probe.due {
		f.scheduleProbe(t)
	}
}

// noteGap is called for any sign that the responder has dropped a packet, even one that came too late to act on.
func (f *fastRecovery) noteGap(t *turn.Turn, watch stopwatch) {
	// Going back stops the stopwatch. With no ACK timer to fall back on, probes need some
	// estimate of the round trip, so the time until this response serves as the first.
	path := &f.peer.Path
	if f.r.qp.Attr.Timeout == 0 && !path.Known() && watch.end != 0 {
		path.Measured(t.Now.Sub(watch.started), watch.probed)
	}
	f.probe.sawGap = true
	if f.r.qp.Timers.WaitingForRNR() {
		f.probe.losses = 0
	}
	f.ensureProbe(t)
}

// chooseProbe returns the probe that can do no harm, if there is one.
func (f *fastRecovery) chooseProbe() probeKind {
	r := f.r
	oldest := r.queue.At(0)
	switch {
	case f.mayCostRNRRetry(oldest, r.unacked):
		// The ACK makes the requester resend the packet, so it must not be a late ACK of an earlier
		// probe. That is unlikely only once the round trip is known.
		if f.peer.IsFastGorxe() && f.peer.Path.Known() {
			return emptyDuplicate
		}
	case !f.peer.IsFastGorxe():
		// Any earlier duplicate may make a responder drop the READ that it has in hand (C9-110).
		if r.awaited == 0 {
			return oldestAgain
		}
	case work.TraitsOf(oldest.Op).NeedsResource():
		return emptyDuplicate // a READ is repeated only when it is known to be lost
	default:
		return oldestAgain
	}
	return noProbe
}

// mayCostRNRRetry reports whether a second copy of wr's packet at could draw an RNR NAK that is counted.
func (f *fastRecovery) mayCostRNRRetry(wr *work.Send, at work.Seq) bool {
	if f.r.qp.Attr.RNRRetry == qp.RNRRetryForever {
		return false
	}
	switch traits := work.TraitsOf(wr.Op); {
	case traits.Wire == packet.OpSend:
		return at == wr.First
	case traits.Extra&packet.HasImmDt != 0:
		return at == wr.End()-1
	}
	return false
}

func (f *fastRecovery) sendProbe(t *turn.Turn) {
	r := f.r
	mark := len(t.Out.Packets)
	ask := f.chooseProbe()
	switch ask {
	case oldestAgain:
		f.addOldestAgain(t)
	case emptyDuplicate:
		h := t.Header(r.qp, packet.RCWriteOnly, (r.unacked - 1).PSN())
		h.RETH = packet.RETH{}
		t.Out.Add(&r.qp.Route, h, 0)
		r.note(t, trace.ProbeSent, r.unacked-1, 0, "an empty duplicate")
	}
	if len(t.Out.Packets) > mark {
		t.Out.RequestAck(mark)
		f.probe.asked = ask
		f.probe.covered = r.sent
		f.watch.probed = true
	}
	f.probe.tries++
	f.scheduleProbe(t)
}

func (f *fastRecovery) addOldestAgain(t *turn.Turn) {
	r := f.r
	mark := len(t.Out.Packets)
	keysValid := r.addSegments(t, r.queue.At(0), r.unacked, r.unacked+1)
	_, copied := t.Gather.Commit()
	if !keysValid || !copied {
		t.Out.Truncate(mark) // the ACK may yet come; if not, the retry fails the request
		return
	}
	f.trial.sentAgain(r.unacked)
	r.note(t, trace.ProbeSent, r.unacked, 0, "the oldest packet again")
	r.note(t, trace.Retransmitted, r.unacked, 1, "")
}

// awaitedAnswer returns the kind of the outstanding probe, if its ACK can show a loss. An ACK of the oldest packet
// shows nothing if that packet is being timed, because its first copy asked for an ACK too. Nor does it before the
// round trip is known, when the probe may have been sent too early.
func (f *fastRecovery) awaitedAnswer() probeKind {
	if f.probe.asked == oldestAgain && (f.watch.firstEnd != 0 || !f.peer.Path.Known()) {
		return noProbe
	}
	return f.probe.asked
}

// checkAnswer takes an ACK for at, which came while the oldest unacknowledged packet was from.
func (f *fastRecovery) checkAnswer(t *turn.Turn, asked probeKind, at, from work.Seq) {
	lost := asked == emptyDuplicate && at == from-1 // the oldest request's own response would have come first
	if asked == oldestAgain && at == from && f.r.unacked < min(f.r.next, f.probe.covered) {
		lost = f.restIsLost(from)
		f.probe.lastAnswer = f.r.unacked
	}
	if !lost {
		return
	}
	f.probe.losses++
	f.r.note(t, trace.ProbeFoundLoss, f.r.unacked, 0, "")
	f.r.heard(t)
	f.r.slowDown(t, congestion.Loss)
	f.suspendOffload(t)
	f.r.goBack()
}

// restIsLost decides whether an ACK of the probed packet alone means that the later packets were lost. In the middle of
// a message it does. If the packet ended a message, the ACK may be a slow peer's answer to the first copy.
func (f *fastRecovery) restIsLost(probed work.Seq) bool {
	r := f.r
	if r.queue.At(0).First < r.unacked {
		return true
	}
	// gorxe answers messages that arrive together with one ACK, so one such ACK is enough evidence.
	// Other devices answer each message, so for them it takes two in a row.
	likely := f.peer.IsGorxe() || f.probe.lastAnswer == probed
	return likely && f.resendIsHarmless()
}

// resendIsHarmless reports whether a needless copy of what is in flight would cost only time.
func (f *fastRecovery) resendIsHarmless() bool {
	for i := range f.r.begun {
		if wr := f.r.queue.At(i); f.mayCostRNRRetry(wr, wr.First) || f.mayCostRNRRetry(wr, wr.End()-1) {
			return false
		}
	}
	return f.r.awaited == 0
}

// endProbing is called after progress or a resend.
func (f *fastRecovery) endProbing() {
	f.probe.at = clock.Never
	f.probe.due = false
	f.probe.tries = 0
	f.probe.asked = noProbe
}
