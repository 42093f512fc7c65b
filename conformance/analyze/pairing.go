package analyze

import (
	"math/bits"

	"github.com/gorxe/gorxe/packet"
)

// nearPSNs is how far outside the PSNs seen a response may fall, and still be
// put down to packets that the capture lacks.
const nearPSNs = 1024

func (t *flowTable) pair(f, peer *flow, how Pairing) {
	for _, ends := range [][2]*flow{{f, peer}, {peer, f}} {
		ends[0].peer = ends[1]
		ends[0].pairing = how
		t.waiting.leave(ends[0])
	}
}

// pairByResponse looks for the flow whose requests p answers.
func (t *flowTable) pairByResponse(f *flow, p *seen) {
	previous := f.lastResponse
	f.lastResponse = p.PSN
	f.pairTries++
	if f.pairTries > 16 && bits.OnesCount(uint(f.pairTries)) > 1 {
		return // a search that keeps failing backs off
	}
	var best *flow
	var bestScore, candidates int
	tied := t.tied[:0]
	t.searches++
	consider := func(other *flow) {
		if other == f || other.searched == t.searches {
			return
		}
		other.searched = t.searches
		candidates++
		score := pairingScore(f, other, p)
		if f.answers && other.requests.distance(previous) == 0 && other.requests.distance(p.PSN) <= nearPSNs {
			score = max(score, scoreInWindow+portScore(f, other)) // the capture stores each ACK ahead of its request
		}
		if score > bestScore {
			best = other
			bestScore = score
			tied = tied[:0]
		} else if score == bestScore && score >= scoreInWindow {
			tied = append(tied, other)
		}
	}
	const few = 32
	back := f.reversed()
	allByPort := t.waiting.visit(shelf{back, byPort, uint32(f.port)}, few, consider)
	allByPSN := t.waiting.visit(shelf{back, byPSN, blockOf(p.PSN)}, psnBlock+few, consider)
	t.waiting.visit(shelf{back, byHosts, 0}, few, consider)
	for _, other := range tied {
		other.passedOver = true
	}
	t.tied = tied
	sawAllRivals := allByPSN || allByPort && bestScore > scoreInWindow
	switch {
	case bestScore >= scoreInWindow && len(tied) == 0 && !best.passedOver && sawAllRivals:
		t.pair(f, best, PairedByPSN)
	case bestScore >= scoreNear || best != nil && candidates == 1:
		t.pair(f, best, PairedByGuess)
	}
}

const (
	scoreHint     = 1 // each of several weak signs
	scoreNear     = 4
	scoreInWindow = 8
)

func pairingScore(f, requester *flow, p *seen) (score int) {
	s := &requester.requests
	switch outside := s.distance(p.PSN); {
	case outside == 0:
		score = scoreInWindow
	case outside <= nearPSNs && (!p.AETH.Syndrome.IsAck() || s.retransmits > 0):
		score = scoreNear
	case outside <= nearPSNs:
	case p.AETH.Syndrome == packet.NAKSequence && !f.answers, s.retransmits > 1:
		score = scoreHint // the two ends may disagree about the first PSN
	}
	return score + portScore(f, requester)
}

// portScore goes by the source port. Most devices derive it from both QPNs, so it is the same both ways.
func portScore(f, requester *flow) int {
	if f.port == requester.port && f.port != packet.Port {
		return 2 * scoreHint
	}
	return 0
}

// pairLeftovers pairs flows that no response has tied together, as in UC, when
// they are the only two between their hosts with their source port.
func (t *flowTable) pairLeftovers() {
	type likeness struct {
		hosts
		port      uint16
		transport packet.Transport
	}
	alike := map[likeness][]*flow{}
	for _, f := range t.all {
		if f.peer == nil && !f.management && f.sourceQP == 0 {
			key := likeness{f.hosts, f.port, f.transport}
			alike[key] = append(alike[key], f)
		}
	}
	for key, flows := range alike {
		key.hosts = key.reversed()
		if back := alike[key]; len(flows) == 1 && len(back) == 1 && flows[0] != back[0] {
			t.pair(flows[0], back[0], PairedByGuess)
		}
	}
}
