package analyze

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
)

// maxFlows bounds memory. Packets of further flows are counted and have their
// ICRCs checked, but their PSNs are not followed.
const maxFlows = 20000

// A flow is all the packets that one QP sends to another: its requests, and its
// responses to its peer's. Packets name only the QP that they go to, so a flow
// learns its own QP's number when it is paired with the flow that comes back.
type flow struct {
	flowKey
	number     int   // from 1, in order of appearance; 0 for flows.other
	setUp      *flow // its CM exchange
	transport  packet.Transport
	port       uint16 // UDP source port
	pkey       packet.PKey
	peer       *flow
	pairing    Pairing
	mac        capture.MAC
	agreed     agreement
	management bool // CM messages, which belong to no connection
	asked      int  // how many of those are REQs

	// Until it is paired:
	places       []place
	pairTries    int
	searched     int        // the latest search that considered it
	passedOver   bool       // a guess went to another flow, so what is left for this one is a guess too
	lastResponse packet.PSN // that it carried
	unplotted    Activity

	noChecksum occurrence // packets whose IPv4 header checksum is zero
	otherPort  occurrence // packets whose ICRC is right for icrcPort
	icrcPort   uint16
	singles    int // packets with no twin
	twins      int // packets that came twice for no reason

	first, last moment
	tally
	dscps      uint64     // a bit for each value seen
	mtu        int        // the payload of a First or Middle packet, once one is seen
	mtuProven  bool       // by that packet's ICRC
	largest    int        // payload
	answers    bool       // it has carried a response
	sentData   bool       // it has carried a READ response
	lastData   packet.PSN // the highest PSN of one
	requests   stream
	said       [topicCount]uint8
	omitted    int
	violations int
	warnings   int
}

type flowKey struct {
	hosts
	qp       packet.QPN
	sourceQP packet.QPN // known from the packet only in UD
}

type hosts struct{ src, dst netip.Addr }

func (h hosts) reversed() hosts { return hosts{h.dst, h.src} }

func keyOf(p *seen) flowKey {
	key := flowKey{hosts: hosts{p.envelope.Src, p.envelope.Dst}, qp: p.DestQP}
	if p.Opcode.Has(packet.HasDETH) {
		key.sourceQP = p.DETH.SourceQP
	}
	return key
}

func (k flowKey) String() string { return fmt.Sprintf("%v to %v QP %v", k.src, k.dst, k.qp) }

func (f *flow) involves(qp packet.QPN) bool {
	return qp != 0 && (qp == f.qp || qp == f.sourceQP || f.peer != nil && qp == f.peer.qp || f.management && qp == packet.GSIQPN)
}

// A tally counts a flow's packets.
type tally struct {
	packets, icrcBad, icrcUnchecked  int
	sequenceNAKs, rnrNAKs, fatalNAKs int // that this flow carried
	ecnMarks, cnps                   int
}

func (f *flow) count(p *seen) {
	f.packets++
	if f.packets == 1 {
		f.first = p.moment
		f.mac = p.mac
	}
	f.last = p.moment
	if !p.twin.happened() {
		f.singles++
	}
	switch p.icrc {
	case icrcBad:
		f.icrcBad++
	case icrcUnchecked:
		f.icrcUnchecked++
	}
	if p.envelope.TrafficClass&packet.ECNMask == packet.ECNCongestion {
		f.ecnMarks++
		p.activity.ECNMarks++
	}
	if p.Opcode == packet.CongestionNotification {
		p.activity.CNPs++
		f.cnps++ // CNPs travel in a class of their own, so their DSCP is left out
	} else {
		f.dscps |= 1 << (p.envelope.TrafficClass >> 2)
	}
}

type flowTable struct {
	all      []*flow
	live     map[flowKey]*flow
	waiting  waitingRoom
	searches int     // for a pair, so far
	tied     []*flow // reused by each
	other    flow    // counts the packets that belong to no other
	fullAt   moment  // when maxFlows was met
}

func newFlowTable() flowTable {
	return flowTable{live: map[flowKey]*flow{}, waiting: waitingRoom{}}
}

// add makes a flow, or returns nil if there are too many.
func (t *flowTable) add(key flowKey, at moment) *flow {
	if len(t.all) >= maxFlows {
		if !t.fullAt.happened() {
			t.fullAt = at
		}
		return nil
	}
	t.all = append(t.all, &flow{flowKey: key, number: len(t.all) + 1})
	return t.all[len(t.all)-1]
}

// open starts a flow, in place of any that the QP had before.
func (t *flowTable) open(key flowKey, at moment) *flow {
	if old := t.live[key]; old != nil {
		t.retire(old)
		if old.peer != nil {
			t.retire(old.peer)
		}
	}
	f := t.add(key, at)
	if f != nil {
		t.live[key] = f
	}
	return f
}

func (t *flowTable) retire(f *flow) {
	if t.live[f.flowKey] == f {
		delete(t.live, f.flowKey)
	}
	t.waiting.leave(f)
}

func (a *analysis) flowOf(p *seen) *flow {
	key, f := keyOf(p), p.known
	reused := f != nil && p.Opcode.IsRequest() && f.requests.startsAfresh(p)
	if f == nil || reused {
		f = a.flows.open(key, p.moment)
		if f == nil {
			return nil
		}
		f.transport = p.Opcode.Transport()
		if key.sourceQP != 0 {
			if back := a.flows.live[flowKey{key.reversed(), key.sourceQP, key.qp}]; back != nil && back != f {
				a.flows.pair(f, back, PairedByHeader)
			}
		}
	}
	if reused {
		a.find(Info, f, p.moment, topicSummary, "%v: PSN %d does not continue the earlier traffic, so the QP was probably connected anew", f, p.PSN)
	}
	if p.Opcode != packet.CongestionNotification {
		f.transport = p.Opcode.Transport()
		f.port = p.envelope.SrcPort
		f.pkey = p.PKey
	}
	return f
}

// startsAfresh reports whether a request can only belong to a new life of the QP.
func (s *stream) startsAfresh(p *seen) bool {
	const farthestGap, farthestRetry, longestTimeout = 1 << 20, 1 << 16, time.Minute
	if !s.started {
		return false
	}
	if s.acknowledges(p.PSN) {
		return s.acked.Sub(p.PSN) > farthestRetry || p.time-s.lastRequest.time > longestTimeout
	}
	return p.PSN.Sub(s.reach) > farthestGap || s.next.Sub(p.PSN) > farthestGap && !s.answered
}
