package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Nothing reports the loss of the last packet, of a NAK or of a resend, so classic
// recovery waits for the ACK timer. Fast recovery asks after a few round trips:
//  1. startTiming and finishTiming measure the round trip.
//  2. sendProbe sends one packet, which any responder answers with an ACK.
//  3. If that ACK shows a loss, probeFoundLoss goes back.
//
// None of this spends a retry or touches the ACK timer, so a dead peer fails when it always would.

// A stopwatch times one burst at a time.
type stopwatch struct {
	started  clock.Time
	end      work.Seq // 0 if it is not running
	firstEnd work.Seq // of the burst's first packet, if that is being timed too; or else 0
	probed   bool
}

// A prober is the state of probing.
type prober struct {
	at     clock.Time // when to send the next
	due    bool
	sent   int      // since the last progress
	strays int      // earlier ones, whose ACKs may still come
	behind work.Seq // a response from here on comes after the ACK of every probe

	lastPlain packet.PSN // the newest completed packet that was not part of a READ
}

// path returns what is known of the path, or nil if recovery is classic.
func (r *Requester) path() *congestion.Path {
	if r.share.Window == nil {
		return nil
	}
	return r.share.Window.Path
}

// startTiming follows a burst of new packets, the first of which is t.Out.Packets[first].
func (r *Requester) startTiming(t *turn.Turn, from work.Seq, first int) {
	if r.watch.end != 0 {
		return
	}
	r.watch = stopwatch{started: t.Now, end: r.next}
	if from == r.unacked && r.share.Alone() && r.path().WantsBase(t.Now) {
		r.watch.firstEnd = from + 1
		t.Out.RequestAck(first)
	}
}

func (r *Requester) finishTiming(t *turn.Turn) {
	w := &r.watch
	if w.firstEnd != 0 && r.unacked >= w.firstEnd {
		w.firstEnd = 0
		if !w.probed {
			r.path().MeasuredBase(t.Now, t.Now.Sub(w.started))
		}
	}
	if w.end != 0 && r.unacked >= w.end {
		w.end = 0
		r.path().Measured(t.Now.Sub(w.started), w.probed)
	}
}

// scheduleProbe doubles the wait with each probe that goes unanswered, so a peer
// that is only slow gets a few packets. It stops doubling at an eighth of the ACK
// timeout, so that a queue pair has many chances at a peer whose buffer others keep full.
func (r *Requester) scheduleProbe(t *turn.Turn) {
	r.probe.at, r.probe.due = clock.Never, false
	if r.path() == nil || r.next == r.unacked || r.qp.Attr.Timeout == 0 || r.qp.Attr.RetryCount == 0 {
		return
	}
	delay := r.path().ProbeDelay(t.Now, t.MinTimeout)
	longest := max(delay, r.qp.Attr.Timeout.Duration()/8)
	const manyDoublings = 20
	r.probe.at = t.Now.Add(min(longest, delay<<min(r.probe.sent, manyDoublings)))
}

// sendProbe sends the oldest unacknowledged packet again, unless that is a READ or an atomic.
func (r *Requester) sendProbe(t *turn.Turn) {
	wr, mark := r.queue.At(0), len(t.Out.Packets)
	if work.TraitsOf(wr.Op).NeedsResource() {
		r.addEmptyProbe(t)
	} else {
		r.addResentProbe(t, wr)
	}
	if len(t.Out.Packets) > mark {
		t.Out.RequestAck(mark)
		r.probe.sent, r.probe.behind, r.watch.probed = r.probe.sent+1, r.sent, true
	}
	r.scheduleProbe(t)
}

func (r *Requester) addResentProbe(t *turn.Turn, wr *work.Send) {
	mark := len(t.Out.Packets)
	keysValid := r.addSegment(t, wr, r.unacked)
	_, copied := t.Gather.Commit()
	if !keysValid || !copied {
		t.Out.Truncate(mark) // the ACK may yet come; if not, the retry fails the request
		return
	}
	r.note(t, trace.ProbeSent, r.unacked, 0, "the oldest packet again")
	r.note(t, trace.Retransmitted, r.unacked, 1, "")
}

// addEmptyProbe builds an empty WRITE with a PSN that is already acknowledged, much
// as TCP makes a keep-alive. A responder acknowledges a duplicate without running it,
// and after any response that it owes. A needless READ would not be so harmless: the
// first may complete and its region be freed, and Linux's rxe then ends the connection.
func (r *Requester) addEmptyProbe(t *turn.Turn) {
	// rxe's ACK names its newest packet that was no READ, however old. If the PSNs
	// have come round to that one, the ACK would seem to vouch for what is in flight.
	const margin = 1 << 16
	if ahead := r.probe.lastPlain.Sub(r.unacked.PSN()); ahead >= 0 && ahead < int(r.sent-r.unacked)+margin {
		return
	}
	h := t.Header(r.qp, packet.RCWriteOnly, (r.unacked - 1).PSN())
	h.RETH.Addr, h.RETH.RKey, h.RETH.Length = 0, 0, 0
	t.Out.Add(&r.qp.Route, h, 0)
	r.note(t, trace.ProbeSent, r.unacked-1, 0, "an empty duplicate")
}

// answersEmptyProbe is told of each plain ACK, and reports whether it answers a probe
// that was sent for the oldest request. That request's own response would have come first.
func (r *Requester) answersEmptyProbe(at work.Seq) bool {
	if r.probe.strays > 0 && (at < r.unacked || at >= r.sent) {
		r.probe.strays--
		return false
	}
	return r.probe.sent > 0 && work.TraitsOf(r.queue.At(0).Op).NeedsResource()
}

// awaitsProbeAnswer reports whether an ACK of the oldest packet alone would be news. It would
// not if that packet asked for one the first time, or if the probe's timing was only a guess.
func (r *Requester) awaitsProbeAnswer() bool {
	return r.probe.sent > 0 && r.watch.firstEnd == 0 && r.path().Known()
}

// answersResentProbe reports whether an ACK of the packets from there on confirmed
// just the probe, and so shows that the rest is lost. A slow peer's ACK of a message of one
// packet looks the same, which is no ground for repeating a READ.
func (r *Requester) answersResentProbe(from work.Seq) bool {
	if r.unacked != from+1 || r.unacked >= min(r.next, r.probe.behind) {
		return false
	}
	return r.awaited == 0 || r.queue.At(0).First < r.unacked
}

func (r *Requester) probeFoundLoss(t *turn.Turn) {
	r.note(t, trace.ProbeFoundLoss, r.unacked, 0, "")
	r.heard(t)
	r.shrinkWindow(t, congestion.Loss)
	r.goBack()
}

// endProbing follows progress, or a resend.
func (r *Requester) endProbing() {
	p := &r.probe
	p.at, p.due, p.sent, p.strays = clock.Never, false, 0, p.strays+p.sent
	if r.unacked > p.behind {
		p.strays = 0
	}
}
