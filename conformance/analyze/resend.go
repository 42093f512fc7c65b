package analyze

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// An episode is one go-back-N: a requester returns to a PSN and sends on from there.
// It is counted when it ends, since only then is it known whether it was a run of
// packets, a lone one, or no resend at all.
type episode struct {
	from    packet.PSN
	to      packet.PSN // follows the highest that it has reached
	start   moment
	last    time.Duration // of its latest packet
	stalled time.Duration // when the stream stopped making progress
	packets int
	ended   bool

	alone, inRun explanation // if its first packet comes by itself, or has others right behind it
	run          bool
	echoes       bool // it starts with a packet that has only just passed, for no reason
	tentative    bool // its packets may only have been overtaken or doubled

	repeats    int  // episodes in a row that went back to this same PSN, before this one
	inVain     int  // those of them that came after the last progress
	interrupts bool // it may be a probe in the midst of another go-back, which will carry on
	asksAck    bool // its first packet is a SEND or a WRITE that asks for an ACK
}

func (e *episode) active() bool { return e != nil && !e.ended }

// settled reports whether nothing that is still to come can change the episode's story.
func (e *episode) settled() bool { return !e.active() || e.packets > 1 && !e.tentative && !e.echoes }

func (e *episode) explanation() explanation {
	if e.run {
		return e.inRun
	}
	return e.alone
}

// note describes one of the episode's packets.
func (e *episode) note(first bool) string {
	switch {
	case e.tentative:
		return "out of order; the network or the capture may have delayed or doubled it"
	case first:
		return "sent again: " + e.explanation().why
	}
	return fmt.Sprintf("sent again, behind PSN %d (go-back-N)", e.from)
}

// A nak is a response that the requester has yet to act on.
type nak struct {
	moment
	psn      packet.PSN
	syndrome packet.Syndrome
}

func (n nak) asksFor(psn packet.PSN) bool { return n.happened() && n.psn == psn }

// covers reports whether the go-back that n asks for includes psn.
func (n nak) covers(psn packet.PSN) bool { return n.happened() && psn.Sub(n.psn) >= 0 }

// prompts reports whether a NAK of either kind has asked for psn.
func (s *stream) prompts(psn packet.PSN) bool { return s.nak.asksFor(psn) || s.rnr.asksFor(psn) }

// repeat handles a request whose PSN is behind the highest seen. If the capture
// has not shown it before, due is when it was first missed.
func (a *analysis) repeat(f *flow, p *seen, end packet.PSN, due moment) {
	s := &f.requests
	if f.transport != packet.RC {
		a.annotate(Info, p, "out of order or doubled on the way; %v never sends a packet again", f.transport)
		return
	}
	if e := s.episode; a.continues(s, p, due) {
		e.run = e.run || e.packets == 1 && !s.answeredSince(e)
		if e.tentative && !due.happened() {
			e.tentative = false
			s.actOn(e)
		}
		a.missResends(f, s.cursor, p.PSN, p)
	} else {
		a.beginEpisode(f, p, due)
	}
	p.episode = s.episode
	p.opensEpisode = s.episode.packets == 0
	if s.episode.packets == 0 || end.Sub(s.episode.to) > 0 {
		s.episode.to = end
	}
	s.episode.packets++
	s.episode.last = p.time
}

// answeredSince reports whether the episode's first packet has been acknowledged since it was sent again.
func (s *stream) answeredSince(e *episode) bool {
	return s.lastResponse.frame > e.start.frame && s.lastAnswered.Sub(e.from) >= 0 && s.lastResponse.time > e.start.time
}

// continues reports whether p is part of the go-back under way.
func (a *analysis) continues(s *stream, p *seen, due moment) bool {
	e := s.episode
	pause := p.time - s.lastRequest.time
	switch {
	case !e.active(), s.prompts(p.PSN), !e.tentative && s.storedLate(p, due):
		return false
	case !e.tentative && withinInstant(e.start.time, p.time) && p.twin.frame < e.start.frame && p.PSN.Sub(e.from) > 0:
		return true // in whatever order the capture stored them
	case p.PSN.Sub(e.to) < 0, e.tentative && p.PSN != s.cursor && !s.prompts(e.from):
		return false
	case pause < anInstant:
		return true
	case s.emptyProbe.happened(), s.passedOver(p), max(s.nak.frame, s.rnr.frame) > e.start.frame, e.interrupts && e.mayBeLoneProbe():
		return false // it may have a reason of its own
	case s.acknowledges(p.PSN.Add(-1)) && asksForAck(p):
		return e.explanation().cause == CauseProbe && !e.interrupts && !a.lossy // or else it may be a probe itself
	case a.lossy:
		// In any round trip, the capture may have missed a new reason to go back.
		return p.PSN == s.cursor && !s.probes && (e.run || !e.asksAck) && s.progress.frame < e.start.frame && pause <= s.promptly()
	case s.acknowledges(p.PSN.Add(-1)) && s.probes:
		return s.asUsual(p.time - s.lastResponse.time)
	}
	return min(pause, p.time-s.lastResponse.time) <= s.promptly()
}

// missResends notes on p that a go-back passed over some PSNs. A requester may
// skip those that have been acknowledged meanwhile.
func (a *analysis) missResends(f *flow, from, to packet.PSN, p *seen) {
	s := &f.requests
	if s.acknowledges(from) {
		from = s.acked
	}
	spanUnsure := s.blind || s.previous == packet.RCReadRequest && from == s.cursor
	if to.Sub(from) > 0 && !spanUnsure {
		p.missing = append(p.missing, Gap{f.src, from, to.Sub(from), true})
	}
}

func (a *analysis) beginEpisode(f *flow, p *seen, due moment) {
	s := &f.requests
	interrupts := s.episode.active() && (s.episode.interrupts || !s.episode.mayBeLoneProbe() && s.episode.to.Sub(s.next) < 0)
	a.endEpisode(f)
	s.forgetStaleNAKs(p.time)
	c := a.cluesTo(f, p, due)
	c.leftOver = interrupts && p.PSN.Sub(s.episode.to) >= 0
	e := &episode{from: p.PSN, start: p.moment, stalled: p.time - c.waited, asksAck: asksForAck(p), inRun: c.explain()}
	e.interrupts = interrupts && e.asksAck
	e.alone = e.inRun
	if e.asksAck {
		c.asProbe = true
		e.alone = c.explain()
	}
	if last := s.lastEpisode; last != nil && last.from == p.PSN {
		e.repeats = last.repeats + 1
		if s.progress.frame < last.start.frame {
			e.inVain = last.inVain + 1
		}
	}
	e.echoes = e.inRun.cause == CauseUnknown && p.twin.happened() && p.time-p.twin.time < mirrorWindow && !s.expects(p)
	e.tentative = s.mayBeSentOnce(p, due, e.alone.cause)
	if e.tentative && !s.prompts(p.PSN) && e.inRun.cause != CauseUnknown {
		e.inRun = because(CauseUnknown, 0, "the capture shows its first packet only once, and no NAK that asks for it")
		e.alone = e.inRun
	}
	s.episode = e
	if e.inRun.cause == CauseSequenceNAK && !e.tentative {
		a.missResends(f, s.nak.psn, p.PSN, p)
	}
	if !e.tentative {
		s.actOn(e)
	}
}

func (s *stream) forgetNAKsBefore(m moment) {
	for _, n := range []*nak{&s.nak, &s.rnr} {
		if n.frame < m.frame {
			*n = nak{}
		}
	}
}

// forgetStaleNAKs drops those whose PSN has got through, and that are too old to be acted on.
func (s *stream) forgetStaleNAKs(now time.Duration) {
	for _, n := range []*nak{&s.nak, &s.rnr} {
		if s.acknowledges(n.psn) && now-n.time > s.reactionTime()+s.rnrTimer {
			*n = nak{}
		}
	}
}

// mayBeSentOnce reports whether p may have been sent only once, and then overtaken or doubled.
func (s *stream) mayBeSentOnce(p *seen, due moment, cause Cause) bool {
	if !due.happened() {
		return cause == CauseUnknown && p.twin.happened() && p.time-p.twin.time < aMoment && !s.expects(p) ||
			cause == CauseUnknown && p.PSN.Add(1) == s.cursor && p.time-s.lastRequest.time < aMoment && !s.probes
	}
	late := p.time - due.time
	return late < aMoment || late < s.reactionTime() && cause == CauseUnknown || s.storedLate(p, due)
}

// storedLate reports whether the capture shows p for the first time, right behind later packets or soon after its ACK.
func (s *stream) storedLate(p *seen, due moment) bool {
	return due.happened() && (withinInstant(due.time, p.time) || s.acknowledges(p.PSN) && p.time-due.time < s.reactionTime())
}

// actOn uses up the responses that may have prompted an episode.
func (s *stream) actOn(e *episode) {
	s.forgetNAKsBefore(e.start)
	s.emptyProbe = nak{}
	for i := range s.outstanding {
		s.outstanding[i].timed = false
	}
}

// endEpisode counts the episode under way, if there is one, and makes its finding.
func (a *analysis) endEpisode(f *flow) {
	s := &f.requests
	e := s.episode
	if !e.active() {
		return
	}
	e.ended = true
	e.tentative = e.tentative || e.echoes && f.comesTwice() // it took these packets to show that the mirror doubles
	if e.tentative {
		return
	}
	s.lastEpisode = e
	story := e.explanation()
	if (e.run || s.reaction == 0) && (story.cause == CauseRNR || story.cause == CauseSequenceNAK) {
		s.reaction = story.reaction
	}
	s.wasLate = s.wasLate || !e.run && !s.asUsual(story.reaction)
	switch story.cause {
	case CauseTimeout:
		s.timeoutWait += story.wait
		s.timer = story.wait
	case CauseRNR:
		s.rnrWait += story.wait
	case CauseProbe:
		s.probes = true
	}
	if probed := story.cause == CauseProbe || s.probes && e.mayBeLoneProbe(); !probed { // a probe leaves the ACK timer running
		s.waitingSince = max(s.waitingSince, e.start.time)
	}
	lost := e.last - max(e.stalled, s.lostUntil)
	s.lost += lost
	s.lostUntil = e.last
	if s.causes == nil {
		s.causes = map[Cause]int{}
	}
	s.causes[story.cause] += e.packets
	s.retransmits += e.packets
	a.plot(f, e.start, Activity{Retransmits: e.packets})
	a.record(draft{Info, f, e.start, topicResend, story.evidence, lost},
		"%v: %s sent again from PSN %d: %s", f, spelling.Count(e.packets, "packet"), e.from, story.why)
}

func psnRange(from, to packet.PSN) string {
	if to.Sub(from) == 1 {
		return fmt.Sprintf("PSN %d", from)
	}
	return fmt.Sprintf("the run of PSNs %d to %d", from, to.Add(-1))
}
