package analyze

import (
	"cmp"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// maxOutstanding is how many unanswered packets of a stream are remembered.
const maxOutstanding = 128

// A stream is one QP's requests, and the state that their responses imply.
type stream struct {
	started     bool
	oldest      packet.PSN // the first PSN seen, or one that is long past
	next        packet.PSN // follows the highest PSN seen
	reach       packet.PSN // the most that next can be: a READ takes more PSNs at a smaller MTU
	cursor      packet.PSN // follows the latest packet, which may be a repeat
	lastRequest moment

	previous      packet.Opcode
	previousSound bool
	blind         bool // the latest packet may have taken any number of PSNs
	previousLen   int
	singleLen     int // a length that has proved to be of one packet, since the next PSN followed
	write         write
	gaps          []gap
	outstanding   []sent
	history       history

	answered        bool       // some response has matched a request
	acked           packet.PSN // the oldest PSN not yet acknowledged, once answered
	progress        moment     // when acked last advanced
	largestAnswered int        // payload
	waitingSince    time.Duration
	lastResponse    moment
	lastResult      moment     // the latest response to a READ or an atomic
	answerCut       bool       // the latest response may be a GSO send, whose later ones were cut off
	lastAnswered    packet.PSN // the PSN in that response
	nak             nak        // not yet acted on
	rnr             nak
	unmatched       nak      // a response to PSNs that were never seen
	episode         *episode // the latest, which may have ended
	lastEpisode     *episode // the latest that was surely a resend
	emptyProbe      nak      // not yet acted on; it asks about the PSN after its own
	refused         bool     // a fatal NAK has ended the connection

	// What it has shown of its habits.
	wasLate  bool // in answering a NAK
	probes   bool
	timer    time.Duration // its ACK timeout
	reaction time.Duration // from a NAK to the resend, the last time
	rnrTimer time.Duration // the wait that its responder asks for

	operations      [packet.OpAtomicWrite + 1]int
	bytes           int64
	retransmits     int
	causes          map[Cause]int
	rnrWait         time.Duration
	timeoutWait     time.Duration
	missed          int
	uncaptured      int // of those missed, the ones that the responder had
	firstUncaptured gap
	lost, lostUntil time.Duration
	ackDelay        delays
	firstAt, lastAt time.Duration // of activity, for the rate
}

// A sent is a request that starts a message or asks for an ACK.
type sent struct {
	time    time.Duration
	psn     packet.PSN
	payload uint16
	opcode  packet.Opcode
	timed   bool // it asked for an ACK and was sent only once, so its delay is not ambiguous
}

// acknowledges reports whether the capture has shown a response that covers psn.
func (s *stream) acknowledges(psn packet.PSN) bool { return s.answered && psn.Sub(s.acked) < 0 }

// distance returns how far psn lies outside the PSNs that the stream has used.
func (s *stream) distance(psn packet.PSN) int {
	if ahead := psn.Sub(s.reach); ahead >= 0 {
		return ahead + 1
	}
	return max(0, s.oldest.Sub(psn))
}

// span returns the fewest and the most PSNs that a request can take.
func (f *flow) span(p *seen) (least, most int) {
	if p.Opcode != packet.RCReadRequest || p.icrc == icrcBad {
		return 1, 1
	}
	mtu := f.likelyMTU()
	length := min(p.RETH.Length, maxMessage/2) // any more would wrap half the PSNs
	return packet.Count(length, cmp.Or(mtu, maxMTU)), packet.Count(length, cmp.Or(mtu, pathMTUs[0]))
}

func (a *analysis) request(f *flow, p *seen) {
	s := &f.requests
	if f.isEmptyProbe(p) {
		s.emptyProbe = nak{moment: p.moment, psn: p.PSN.Add(1)}
		s.forgetNAKsBefore(p.moment) // a requester that had one would not probe
		s.probes = true
		a.annotate(Info, p, "a probe: an empty duplicate, which is not run and only draws an ACK")
		return
	}
	adjacent := s.started && p.PSN == s.cursor
	if !s.started {
		a.startStream(f, p)
	} else if adjacent && s.blind {
		s.singleLen = s.previousLen
	}
	if f.peer == nil && p.Opcode.Transport() == packet.RC {
		a.flows.waiting.enter(f, p.PSN)
	}
	if p.PSN.Sub(s.next) < 0 && p.PSN.Sub(s.cursor) < 0 && !f.surelyRetries(p) {
		s.history.trustedFrom = p.frame
	}
	faulted := a.checkMessage(s, p, adjacent)
	another := a.checkHistory(f, p, faulted)
	least, most := f.span(p)
	end := p.PSN.Add(least)
	if p.PSN.Sub(s.next) >= 0 || another {
		a.fresh(f, p)
		s.advance(end, p.PSN.Add(most))
	} else {
		due := s.fillGap(p.PSN, end)
		if due.happened() {
			s.countNew(p)
			a.lossy = a.lossy || withinInstant(due.time, p.time)
		} else if p.PSN.Sub(s.oldest) < 0 {
			due = f.first
		} else if p.unseen { // a READ of unknown length hid the gap
			due = s.lastRequest
		}
		a.repeat(f, p, end, due)
	}
	s.cursor = end
	s.previousLen = p.length
	s.lastRequest = p.moment
	s.lastAt = p.time
	s.blind = p.Opcode == packet.RCReadRequest && (p.headersCut || p.icrc == icrcBad) || f.mayHideMore(p)
}

func (a *analysis) startStream(f *flow, p *seen) {
	s := &f.requests
	s.started = true
	s.oldest = p.PSN
	s.cursor = p.PSN
	s.advance(p.PSN, p.PSN)
	s.firstAt = p.time
	s.waitingSince = p.time
	s.timer = f.agreed.timeout
	a.checkFirstPSN(f, p)
}

// fresh handles a request that is not a repeat of an earlier one.
func (a *analysis) fresh(f *flow, p *seen) {
	s := &f.requests
	if p.PSN.Sub(s.reach) > 0 {
		a.openGap(f, s.reach, p.PSN, p)
	}
	if e := s.episode; e.active() && !e.tentative && !e.mayBeLoneProbe() && p.PSN.Sub(s.next) >= 0 {
		a.missResends(f, s.cursor, s.next, p)
	}
	a.endEpisode(f)
	if s.acknowledges(p.PSN) && p.PSN.Sub(s.next) < 0 {
		s.acked = p.PSN // the PSN is in use for something else now
	}
	if s.acknowledges(s.next.Add(-1)) || s.answered && s.acked == p.PSN {
		s.waitingSince = p.time
	}
	if s.prompts(p.PSN) && !withinInstant(s.lastResponse.time, p.time) { // its first sending is not in the capture
		s.forgetNAKsBefore(p.moment)
	}
	s.countNew(p)
	s.remember(p)
	if early := s.unmatched; !s.answered && early.syndrome.IsAck() && early.asksFor(p.PSN) && p.time-early.time <= aMoment {
		s.answered = true // the capture stored the ACK first
		s.acked = p.PSN.Add(1)
		s.progress = early.moment
	}
}

// mayHideMore reports whether p may be a GSO send, whose later packets were cut off with its end.
func (f *flow) mayHideMore(p *seen) bool {
	switch {
	case p.single():
		return false
	case p.Opcode.Position() == packet.Last:
		return p.payloadLen > f.mtu
	case p.Opcode.Has(packet.HasRETH) && !p.headersCut:
		return int(p.RETH.Length) != p.payloadLen
	}
	return p.length != f.requests.singleLen && !slices.Contains(pathMTUs, p.payloadLen)
}

// longPast keeps what a stream remembers within the half of the PSNs that counts as behind.
const longPast = 1 << 22

func (s *stream) advance(next, reach packet.PSN) {
	s.next = next
	s.reach = reach
	if next.Sub(s.oldest) > longPast {
		s.oldest = next.Add(-longPast)
	}
}

func (s *stream) countNew(p *seen) {
	if s.bytes == 0 && !s.started {
		s.firstAt = p.time
	}
	s.lastAt = p.time
	if p.Opcode.EndsMessage() {
		s.operations[p.Opcode.Operation()]++
	}
	switch {
	case p.Opcode == packet.RCReadRequest:
		s.bytes += int64(p.RETH.Length) // the timeline takes them as the responses pass
	case p.Opcode.Has(packet.HasAtomicETH):
		s.bytes += atomicLen
		p.activity.Bytes = atomicLen
	default:
		s.bytes += int64(p.payloadLen)
		p.activity.Bytes = int64(p.payloadLen)
	}
}

func (s *stream) remember(p *seen) {
	if p.Opcode.Transport() != packet.RC || len(s.outstanding) == maxOutstanding {
		return
	}
	if timed := p.AckReq || !p.Opcode.Has(packet.HasPayload); timed || p.Opcode.StartsMessage() {
		s.outstanding = append(s.outstanding, sent{p.time, p.PSN, uint16(p.payloadLen), p.Opcode, timed})
	}
}
