package analyze

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
)

// Nothing in a packet says why it was sent again. A capture may also have missed the
// real reason, or show a NAK that never reached the requester. So a cause is stated
// only if its own signs are there and no other cause would have left the same:
//  1. byResponse looks for a response that the resend closely follows.
//  2. bySilence takes the rest, and tells a timeout from a probe.

const (
	// anInstant is less than it takes for a request to be answered and then sent again.
	anInstant = 5 * time.Microsecond
	// aMoment is how far a mirror port or a network may move a packet among its neighbours.
	aMoment = 100 * time.Microsecond
	// shortestTimeout is the least that a device's ACK timer is taken to wait.
	shortestTimeout = 500 * time.Microsecond
	// longWait is more than a device takes to react or to probe. Few programs ask for a shorter timeout.
	longWait = 16 * time.Millisecond
	// usualTimeout is a little under 67 ms, which most programs ask for at the least.
	usualTimeout = 60 * time.Millisecond
)

// An explanation is a cause, and the reason to believe it.
type explanation struct {
	cause    Cause
	why      string
	evidence int           // the frame that it cites, if any
	wait     time.Duration // for the ACK timer or the RNR timer
	reaction time.Duration // from when the NAK allowed the resend
}

func because(cause Cause, evidence int, format string, args ...any) explanation {
	return explanation{cause: cause, why: fmt.Sprintf(format, args...), evidence: evidence}
}

// clues are what is known when a requester goes back to p.
type clues struct {
	*stream
	p        *seen
	paired   bool
	lossy    bool          // the capture has missed or moved packets, so the absence of one proves little
	leftOver bool          // the go-back before it had not got as far as p
	asProbe  bool          // p came alone and asks for an ACK, as a probe does
	waited   time.Duration // since the ACK timer last started, as far as the capture shows
	quiet    time.Duration // since the last request or progress
}

func (a *analysis) cluesTo(f *flow, p *seen, due moment) clues {
	s := &f.requests
	c := clues{stream: s, p: p, paired: f.peer != nil, lossy: a.lossy}
	c.quiet = p.time - max(s.lastRequest.time, s.progress.time)
	c.waited = p.time - s.waitingSince
	switch at, found := s.history.search(p.PSN); {
	case s.acknowledges(p.PSN):
		// The requester never got what the capture shows, so its timer did not restart.
		c.waited = p.time - s.lastRequest.time
	case s.answered && p.PSN == s.acked:
	case due.happened():
		c.waited = min(c.waited, p.time-due.time)
	case found: // the capture may have missed the ACKs of what came before it
		c.waited = min(c.waited, p.time-s.history.records[at].sent)
	}
	return c
}

func (c clues) explain() explanation {
	if e, found := c.byResponse(); found {
		return e
	}
	return c.bySilence()
}

func (c clues) byResponse() (e explanation, found bool) {
	p := c.p
	rnrWait := c.rnr.syndrome.RNRTimer().Duration()
	switch {
	case c.mayStraggle():
		return because(CauseUnknown, 0, "it may be a straggler from the go-back before it"), true
	case awaitsData(p.Opcode) && c.probeAnswered(p) && c.follows(max(c.lastResponse.time, c.unmatched.time)):
		frame := c.emptyProbe.frame
		return because(CauseProbe, frame, "the probe in frame %d drew an ACK, which the response for this PSN would have come before", frame), true
	case c.emptyProbe.happened() && c.follows(c.emptyProbe.time) && !c.prompts(p.PSN):
		return because(CauseUnknown, c.emptyProbe.frame, "it follows the probe in frame %d, but is not what that asked about", c.emptyProbe.frame), true
	case c.passedOver(p) && c.follows(c.lastResponse.time):
		frame := c.lastResponse.frame
		// The capture may have stored p after the responses that it drew.
		misplaced := withinInstant(c.lastResponse.time, p.time) && (p.time-c.lastRequest.time > c.promptly() || justWentBack(c.episode, p))
		if c.lossy && (c.probes || misplaced || !c.asUsual(p.time-c.lastResponse.time)) || misplaced && c.rnr.covers(p.PSN) {
			return because(CauseUnknown, frame, "the response in frame %d implies a NAK, unless the capture missed or moved what came before", frame), true
		}
		return because(CauseImpliedNAK, frame, "later responses came (up to frame %d) without the one for this PSN, which implies a NAK", frame), true
	case c.mayAnswer(c.rnr) && c.follows(min(p.time, c.rnr.time+rnrWait)) && p.time-c.rnr.time >= rnrWait*15/16:
		e = because(CauseRNR, c.rnr.frame, "the responder had no receive buffer, and its RNR NAK in frame %d asked for a wait of %v", c.rnr.frame, rnrWait)
		e.wait = p.time - c.rnr.time
		e.reaction = max(0, e.wait-rnrWait)
		return c.unlessProbe(e), true
	case c.mayAnswer(c.nak) && c.follows(c.nak.time) && !c.mayFollowMissedRNR(p.time-c.nak.time):
		e = because(CauseSequenceNAK, c.nak.frame, "the sequence NAK in frame %d said that PSN %d had not arrived", c.nak.frame, c.nak.psn)
		e.reaction = p.time - c.nak.time
		return c.unlessProbe(e), true
	}
	return e, false
}

// mayAnswer reports whether p is what a NAK asked for, or follows that, which was then lost again.
func (c clues) mayAnswer(n nak) bool {
	if !c.lossy {
		return n.asksFor(c.p.PSN) || n.covers(c.p.PSN) && !c.acknowledges(n.psn)
	}
	// The requester may have gone back further, for a result that came with the NAK and was lost.
	withResult := c.lastResult.happened() && (n.time-c.lastResult.time).Abs() < aMoment && c.p.time-n.time < shortestTimeout
	return n.asksFor(c.p.PSN) && !withResult
}

// mayStraggle reports whether p may belong to the go-back that has only just passed.
func (c clues) mayStraggle() bool {
	return justWentBack(c.lastEpisode, c.p) && !c.prompts(c.p.PSN) && c.p.twin.frame < c.lastEpisode.start.frame
}

func justWentBack(e *episode, p *seen) bool { return e != nil && withinInstant(e.last, p.time) }

// withinInstant is false in a capture that has no times.
func withinInstant(from, to time.Duration) bool { return to > 0 && to-from < anInstant }

// unlessProbe withdraws a NAK as the cause if the requester may have missed it, and only probed.
func (c clues) unlessProbe(e explanation) explanation {
	// Linux's timers are coarse, so a requester that is late a second time is taken to be slow.
	lateOnce := !c.wasLate && (c.reaction > 0 || e.reaction > max(aMoment, (e.wait-e.reaction)/2))
	suspect := c.probes || lateOnce || c.next.Sub(c.p.PSN) > 1
	if c.asProbe && (!c.p.Opcode.EndsMessage() || suspect && !c.asUsual(e.reaction)) {
		e.cause = CauseUnknown
		e.why = fmt.Sprintf("it answers the NAK in frame %d, or is a probe from a requester that never got that", e.evidence)
	}
	return e
}

func (c clues) bySilence() explanation {
	waited := ladder.Round(c.waited)
	nak := max(c.nak.frame, c.rnr.frame)
	switch {
	case !c.paired:
		return because(CauseUnknown, 0, "it follows a pause of %v, and the capture has no response that says why", ladder.Round(c.quiet))
	case c.mayFollowMissedRNR(c.quiet):
		return because(CauseUnknown, 0, "its wait of %v is one that an RNR NAK can ask for, though the capture has none for it", ladder.Round(c.quiet))
	case c.asProbe && c.isProbe():
		return because(CauseProbe, 0, "a probe after %v: one packet that asks for an ACK, before the ACK timer expired", waited)
	case c.isTimeout():
		return c.timeout(nak)
	case nak != 0 && c.waited >= shortestTimeout:
		return because(CauseUnknown, nak, "it is a slow answer to the NAK in frame %d, or that was lost and a timer expired after %v", nak, waited)
	case c.asProbe:
		return because(CauseUnknown, 0, "after %v, it may be a probe, a timeout or the answer to a NAK that the capture missed", waited)
	}
	return because(CauseUnknown, 0, "its wait of %v does not show a timeout, so the capture may have missed a NAK", waited)
}

func (c clues) timeout(nak int) explanation {
	const expired = "the ACK timeout expired after %v"
	waited := ladder.Round(c.waited)
	e := because(CauseTimeout, 0, expired+" with no answer", waited)
	if frame := c.progress.frame; c.acknowledges(c.p.PSN) {
		e = because(CauseTimeout, frame, expired+"; the response in frame %d or an earlier one was lost past the capture point, or came too late", waited, frame)
	} else if nak != 0 {
		e = because(CauseTimeout, nak, expired+"; the NAK in frame %d or the resend that it prompted was lost, or the requester ignored it", waited, nak)
	}
	e.wait = c.waited
	return e
}

func (c clues) isProbe() bool {
	switch {
	case c.lossy, c.leftOver, c.waited < anInstant, c.nak.happened(), c.rnr.happened(), c.timerFits() && c.waited >= longWait:
		return false
	case c.probes:
		return c.waited < usualTimeout
	}
	// After a timeout the rest of the message would follow, so this packet would need no ACK of its own.
	return !c.p.Opcode.EndsMessage() && !c.timerFits()
}

func (c clues) isTimeout() bool {
	naked := c.nak.happened() || c.rnr.happened()
	switch {
	case c.probes && c.asProbe, c.lossy && c.p.time-c.lastResponse.time <= c.promptly():
		return false
	case c.probes && c.lossy, naked && !c.knownTimerFits():
		return c.timerFits() && c.waited >= usualTimeout
	case c.timerFits():
		return c.knownTimerFits() || c.waited >= longWait || c.quiet > c.promptly() && !c.asProbe && !c.probes
	}
	// A device may take up to four times its timeout, so a long silence needs no round figure.
	return c.quiet >= max(longWait, c.reactionTime()) && (!c.asProbe || c.waited >= usualTimeout)
}

// follows reports whether p came soon enough after a time to be its effect. Unless
// it came at once, a timer that would have expired just then is as good a reason.
func (c clues) follows(at time.Duration) bool {
	delay := c.p.time - at
	return delay <= c.promptly() || delay <= c.reactionTime() && !c.timerFits()
}

// timerFits reports whether the wait is one that an ACK timer can be set to: 4.096 µs times a power of two.
func (c clues) timerFits() bool {
	for timeout := 4096 * time.Nanosecond; timeout < time.Hour; timeout *= 2 {
		if timeout >= shortestTimeout && near(c.waited, timeout) {
			return true
		}
	}
	return false
}

func (c clues) knownTimerFits() bool { return c.timer >= shortestTimeout && near(c.waited, c.timer) }

// near allows for a timer that ticks every few milliseconds, as Linux's does.
func near(wait, timeout time.Duration) bool {
	return wait >= timeout-timeout/25 && wait <= timeout+timeout/12
}

// mayFollowMissedRNR reports whether a wait is that of an RNR NAK which the capture lacks.
func (c clues) mayFollowMissedRNR(wait time.Duration) bool {
	needsReceive := c.p.Opcode.Operation() == packet.OpSend || c.p.Opcode.Has(packet.HasImmDt)
	if !needsReceive && !c.lossy || c.rnr.happened() || c.acknowledges(c.p.PSN) && !c.lossy {
		return false
	}
	fits := func(asked time.Duration) bool { return wait >= asked-asked/32 && wait <= asked+asked/32+c.promptly() }
	if c.rnrTimer > 0 {
		return fits(c.rnrTimer)
	}
	for code := range packet.RNRTimer(32) {
		if asked := code.Duration(); asked > c.promptly() && fits(asked) {
			return needsReceive && (c.lossy || !c.nak.happened())
		}
	}
	return false
}

func awaitsData(op packet.Opcode) bool {
	return op == packet.RCReadRequest || op.Has(packet.HasAtomicETH) || op == packet.RCFlush || op == packet.RCAtomicWrite
}

// passedOver reports whether p needs a response of its own, and the latest response was to a later PSN.
func (s *stream) passedOver(p *seen) bool {
	return awaitsData(p.Opcode) && s.answered && s.lastAnswered.Sub(p.PSN) > 0 && !s.prompts(p.PSN)
}

// asUsual reports whether a delay from a response to a resend is like the stream's earlier ones.
func (s *stream) asUsual(reaction time.Duration) bool {
	return reaction <= s.reaction+s.reaction/4+anInstant
}

// promptly is how soon a device that is not busy acts on a response.
func (s *stream) promptly() time.Duration { return aMoment + 2*(s.ackDelay.typical()+s.reaction) }

// reactionTime is the longest that a resend can follow a response and still be put down to it.
func (s *stream) reactionTime() time.Duration { return 5*time.Millisecond + 4*s.ackDelay.typical() }
