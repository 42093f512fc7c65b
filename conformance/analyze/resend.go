package analyze

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
)

// An episode is one go-back-N: a requester returns to a PSN and sends on from there.
type episode struct {
	active   bool
	from     packet.PSN
	start    moment
	cause    Cause
	why      string
	packets  int
	finding  int  // its place among the findings listed, plus one
	repeats  int  // episodes in a row that went back to this same PSN, before this one
	inVain   int  // those of them that came after the last progress
	askedFor bool // a sequence NAK had named its PSN, however long before
	asksAck  bool // its first packet is a SEND or a WRITE that asks for an ACK
	doubtful bool // so far it is one packet that may only have been overtaken or doubled
}

// A nak is a response that the requester has yet to act on.
type nak struct {
	moment
	psn      packet.PSN
	syndrome packet.Syndrome
}

func (n nak) asksFor(psn packet.PSN) bool { return n.happened() && n.psn == psn }

// prompts reports whether a NAK of either kind has asked for psn.
func (s *stream) prompts(psn packet.PSN) bool { return s.nak.asksFor(psn) || s.rnr.asksFor(psn) }

// reactionTime is the longest that a resend can follow a response and still be
// put down to it. It is well under the usual ACK timeout of 67 ms.
func (s *stream) reactionTime() time.Duration { return 5*time.Millisecond + 4*s.meanAckDelay() }

func (s *stream) meanAckDelay() time.Duration {
	return s.ackDelayTotal / time.Duration(max(1, s.ackDelay.Samples))
}

// repeat handles a request whose PSN is behind the highest seen. If missing,
// the capture has not shown it before.
func (a *analysis) repeat(f *flow, p *seen, missing bool) {
	s := &f.requests
	if f.transport != packet.RC {
		a.annotate(Info, p, "out of order or doubled on the way; %v never sends a packet again", f.transport)
		return
	}
	e := &s.episode
	continues := e.active && p.PSN.Sub(s.cursor) >= 0 && !s.prompts(p.PSN) && p.time-s.lastRequest.time <= s.reactionTime()
	if e.doubtful && continues && (missing || p.PSN != s.cursor) {
		continues = false // a second stray packet is no run
	}
	switch {
	case !continues:
		asked := s.nak.psn
		a.beginEpisode(f, p, missing)
		if e.cause == CauseSequenceNAK {
			a.missResends(f, asked, p.PSN, p)
		}
	case e.doubtful:
		e.doubtful = false
		a.countResend(f)
	default:
		a.missResends(f, s.cursor, p.PSN, p)
	}
	if e.doubtful {
		a.annotate(Info, p, "out of order; the network may have delayed or doubled it")
		return
	}
	a.countResend(f)
	if continues {
		a.annotate(Info, p, "sent again, behind PSN %d (go-back-N)", e.from)
	} else {
		a.annotate(Info, p, "sent again: %s", e.why)
	}
}

// missResends notes on p that a go-back passed over some PSNs. A requester may
// skip those that have been acknowledged meanwhile.
func (a *analysis) missResends(f *flow, from, to packet.PSN, p *seen) {
	s := &f.requests
	if s.answered && s.acked.Sub(from) > 0 {
		from = s.acked
	}
	spanUnsure := s.blind || s.previous == packet.RCReadRequest && from == s.cursor
	if to.Sub(from) > 0 && !spanUnsure {
		p.missing = append(p.missing, Gap{f.src, from, to.Sub(from), true})
	}
}

func (a *analysis) beginEpisode(f *flow, p *seen, missing bool) {
	s := &f.requests
	e := episode{active: true, from: p.PSN, start: p.moment, asksAck: asksForAck(p), askedFor: s.nak.asksFor(p.PSN)}
	if s.episode.start.happened() && s.episode.from == p.PSN {
		e.repeats = s.episode.repeats + 1
		if s.progress.frame < s.episode.start.frame {
			e.inVain = s.episode.inVain + 1
		}
	}
	e.cause, e.why = f.explainResend(p)
	const aMoment = 100 * time.Microsecond
	e.doubtful = e.cause == CauseUnknown && (missing && p.time-s.lastRequest.time < s.reactionTime() ||
		p.time-s.lastRequest.time < aMoment && p.PSN.Add(1) == s.cursor)
	s.episode = e
	if e.doubtful {
		return
	}
	s.nak, s.rnr, s.emptyProbe = nak{}, nak{}, moment{}
	if e.cause != CauseProbe { // a probe leaves the ACK timer running
		s.waitingSince = p.time
	}
	for i := range s.outstanding {
		s.outstanding[i].timed = false
	}
}

// explainResend finds the cause of a go-back, and charges the wait to it.
func (f *flow) explainResend(p *seen) (Cause, string) {
	s := &f.requests
	acknowledged := s.answered && p.PSN.Sub(s.acked) < 0
	quiet, waited := p.time-s.lastRequest.time, p.time-s.waitingSince
	if acknowledged {
		waited = quiet // the requester never got what the capture shows, so its timer did not restart
	}
	awaitsData := p.Opcode == packet.RCReadRequest || p.Opcode.Has(packet.HasAtomicETH) ||
		p.Opcode == packet.RCFlush || p.Opcode == packet.RCAtomicWrite
	switch {
	case awaitsData && s.probeAnswered(p):
		return CauseProbe, fmt.Sprintf("the probe in frame %d drew an ACK, which the response for this PSN would have come before", s.emptyProbe.frame)
	case awaitsData && s.answered && s.lastAnswered.Sub(p.PSN) > 0 && !s.prompts(p.PSN) && p.time-s.lastResponse.time <= s.reactionTime():
		return CauseImpliedNAK, fmt.Sprintf("later responses came (up to frame %d) without the one for this PSN, which implies a NAK", s.lastResponse.frame)
	case s.rnr.happened() && p.time-s.rnr.time <= 2*s.rnr.syndrome.RNRTimer().Duration()+s.reactionTime():
		s.rnrWait += p.time - s.rnr.time
		return CauseRNR, fmt.Sprintf("the responder had no receive buffer, and its RNR NAK in frame %d asked for a wait of %v",
			s.rnr.frame, s.rnr.syndrome.RNRTimer().Duration())
	case s.nak.happened() && p.time-s.nak.time <= s.reactionTime():
		return CauseSequenceNAK, fmt.Sprintf("the sequence NAK in frame %d said that PSN %d had not arrived", s.nak.frame, s.nak.psn)
	case f.peer == nil:
		return CauseUnknown, fmt.Sprintf("it follows a pause of %v, and the capture has no response that says why", ladder.Round(quiet))
	case isResentProbe(p):
		return CauseProbe, fmt.Sprintf("a probe after %v, since it asks for an ACK in the middle of a message", ladder.Round(waited))
	case waited <= max(500*time.Microsecond, 2*s.meanAckDelay()):
		return CauseUnknown, "it came too soon for a timeout, so the capture probably missed a NAK" + orProbe(p, waited)
	}
	s.timeoutWait += waited
	why := fmt.Sprintf("the ACK timeout expired after %v", ladder.Round(waited))
	switch last := max(s.nak.frame, s.rnr.frame); {
	case acknowledged:
		why += fmt.Sprintf("; the response in frame %d or an earlier one was lost past the capture point, or came too late", s.progress.frame)
	case last != 0:
		why += fmt.Sprintf("; the NAK in frame %d or the resend that it prompted was lost, or the requester ignored it", last)
	default:
		why += " with no answer"
	}
	return CauseTimeout, why + orProbe(p, waited)
}

// countResend adds a packet to the episode and to its finding.
func (a *analysis) countResend(f *flow) {
	s, e := &f.requests, &f.requests.episode
	if s.causes == nil {
		s.causes = map[Cause]int{}
	}
	s.retransmits++
	s.causes[e.cause]++
	const format = "%v: %s sent again from PSN %d: %s"
	e.packets++
	if e.packets == 1 {
		before := len(a.findings.listed)
		a.find(Info, f, e.start.frame, topicResend, format, f, "1 packet", e.from, e.why)
		if len(a.findings.listed) > before {
			e.finding = len(a.findings.listed)
		}
	} else if e.finding != 0 {
		a.findings.listed[e.finding-1].Message = fmt.Sprintf(format, f, fmt.Sprint(e.packets, " packets"), e.from, e.why)
	}
}

func psnRange(from, to packet.PSN) string {
	if to.Sub(from) == 1 {
		return fmt.Sprintf("PSN %d", from)
	}
	return fmt.Sprintf("the run of PSNs %d to %d", from, to.Add(-1))
}
