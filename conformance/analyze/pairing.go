package analyze

import (
	"math/bits"

	"github.com/gorxe/gorxe/packet"
)

// nearPSNs is how far outside the PSNs seen a response may fall, and still be
// put down to packets that the capture lacks.
const nearPSNs = 1024

func (t *flowTable) pair(f, peer *flow, how Pairing) {
	f.peer, peer.peer, f.pairing, peer.pairing = peer, f, how, how
	t.dropUnpaired(f)
	t.dropUnpaired(peer)
}

// pairByResponse looks for the flow whose requests p answers.
func (t *flowTable) pairByResponse(f *flow, p *seen) {
	// A search is linear in the number of QPs, so one that keeps failing backs off.
	f.pairTries++
	if f.pairTries > 16 && bits.OnesCount(uint(f.pairTries)) > 1 {
		return
	}
	var best *flow
	var bestScore, candidates int
	var tied []*flow
	for _, other := range t.unpaired[f.reversed()] {
		if other == f || !other.requests.started || other.transport != packet.RC {
			continue
		}
		candidates++
		if score := pairingScore(f, other, p); score > bestScore {
			best, bestScore, tied = other, score, tied[:0]
		} else if score == bestScore && score >= scoreInWindow {
			tied = append(tied, other)
		}
	}
	for _, other := range tied {
		other.passedOver = true
	}
	switch {
	case bestScore >= scoreInWindow && len(tied) == 0 && !best.passedOver:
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
	// Most devices derive the source port from both QPNs, so it is the same both ways.
	if f.port == requester.port && f.port != packet.Port {
		score += 2 * scoreHint
	}
	return score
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
