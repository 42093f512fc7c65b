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
	write         write
	gaps          []gap
	outstanding   []sent
	history       history

	answered     bool       // some response has matched a request
	acked        packet.PSN // the oldest PSN not yet acknowledged, once answered
	progress     moment     // when acked last advanced
	waitingSince time.Duration
	lastResponse moment
	lastAnswered packet.PSN // the PSN in that response
	nak          nak        // not yet acted on
	rnr          nak
	stray        nak // a response to PSNs that were never seen
	episode      episode
	emptyProbe   moment // not yet acted on
	refused      bool   // a fatal NAK has ended the connection

	operations      [packet.OpAtomicWrite + 1]int
	bytes           int64
	retransmits     int
	causes          map[Cause]int
	rnrWait         time.Duration
	timeoutWait     time.Duration
	missed          int
	ackDelay        Delay
	ackDelayTotal   time.Duration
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
	mtu := cmp.Or(f.mtu, f.agreed.mtu)
	if mtu == 0 && f.peer != nil {
		mtu = f.peer.mtu
	}
	length := min(p.RETH.Length, maxMessage/2) // any more would wrap half the PSNs
	return packet.Count(length, cmp.Or(mtu, maxMTU)), packet.Count(length, cmp.Or(mtu, pathMTUs[0]))
}

func (a *analysis) request(f *flow, p *seen) {
	s := &f.requests
	if f.isEmptyProbe(p) {
		s.emptyProbe = p.moment
		a.annotate(Info, p, "a probe: an empty duplicate, which is not run and only draws an ACK")
		return
	}
	adjacent := s.started && p.PSN == s.cursor
	if !s.started {
		s.started, s.oldest, s.next, s.reach, s.cursor = true, p.PSN, p.PSN, p.PSN, p.PSN
		s.firstAt, s.waitingSince = p.time, p.time
		a.checkFirstPSN(f, p)
	}
	least, most := f.span(p)
	end := p.PSN.Add(least)
	if p.PSN.Sub(s.next) >= 0 {
		if p.PSN.Sub(s.reach) > 0 {
			a.openGap(f, s.reach, p.PSN, p)
		}
		if s.answered && s.acked.Sub(s.next) >= 0 {
			s.waitingSince = p.time
		}
		if s.episode.active && !s.episode.doubtful && !s.episode.mayBeLoneProbe() {
			a.missResends(f, s.cursor, s.next, p)
		}
		s.episode.active = false
		s.advance(end, p.PSN.Add(most))
		s.countNew(p)
		s.remember(p)
	} else {
		missing := s.fillGap(p.PSN, end)
		if missing {
			s.countNew(p)
		}
		a.repeat(f, p, missing)
		if p.PSN.Sub(s.cursor) < 0 && !f.surelyRetries(p) {
			s.history.doubt = p.frame
		}
	}
	faulted := a.checkMessage(s, p, adjacent)
	a.checkHistory(f, p, faulted)
	s.cursor, s.lastRequest, s.lastAt = end, p.moment, p.time
	s.blind = p.Opcode == packet.RCReadRequest && (p.headersCut || p.icrc == icrcBad) || !p.single()
}

// longPast keeps what a stream remembers within the half of the PSNs that counts as behind.
const longPast = 1 << 22

func (s *stream) advance(next, reach packet.PSN) {
	s.next, s.reach = next, reach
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
		s.bytes += int64(p.RETH.Length)
	case p.Opcode.Has(packet.HasAtomicETH):
		s.bytes += atomicLen
	default:
		s.bytes += int64(p.payloadLen)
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

// maxGaps is how many gaps in a stream may wait to be filled.
const maxGaps = 32

// A gap is PSNs that the stream passed over: lost on the way to the capture
// point, overtaken, or missed by the capture.
type gap struct {
	from, to packet.PSN // to is the first PSN after it
	frame    int
	hidden   bool // they may lie in the part of a frame that was cut off
}

func (a *analysis) openGap(f *flow, from, to packet.PSN, p *seen) {
	s := &f.requests
	if !s.blind {
		a.annotate(Info, p, "the capture has not shown %s", psnRange(from, to))
		p.missing = append(p.missing, Gap{f.src, from, to.Sub(from), false})
	}
	s.gaps = append(s.gaps, gap{from, to, p.frame, s.blind})
	if len(s.gaps) > maxGaps {
		a.closeGap(f, s.gaps[0])
		s.gaps = slices.Delete(s.gaps, 0, 1)
	}
}

// fillGap reports whether the PSNs from psn to end had been missing.
func (s *stream) fillGap(psn, end packet.PSN) bool {
	i := slices.IndexFunc(s.gaps, func(g gap) bool { return psn.Sub(g.from) >= 0 && psn.Sub(g.to) < 0 })
	if i < 0 {
		return false
	}
	g := s.gaps[i]
	var left []gap
	if psn != g.from && len(s.gaps) <= maxGaps {
		left = append(left, gap{g.from, psn, g.frame, g.hidden})
	}
	if end.Sub(g.to) < 0 {
		left = append(left, gap{end, g.to, g.frame, g.hidden})
	}
	s.gaps = slices.Replace(s.gaps, i, i+1, left...)
	return true
}

// closeGap accounts for a gap that was never filled.
func (a *analysis) closeGap(f *flow, g gap) {
	if g.hidden {
		return
	}
	s := &f.requests
	s.missed += g.to.Sub(g.from)
	cause := "it was lost on the way, or the capture missed it"
	if s.answered && s.acked.Sub(g.to) >= 0 {
		cause = "the responder acknowledged it, so the capture missed it and the devices did not"
	}
	a.find(Info, f, g.frame, topicGap, "%v: the capture lacks %s; %s", f, psnRange(g.from, g.to), cause)
}
