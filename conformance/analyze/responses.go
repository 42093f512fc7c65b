package analyze

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// response applies a packet of f to the requests of f's peer.
func (a *analysis) response(f *flow, p *seen) {
	if p.headersCut && p.Opcode == packet.RCAck && len(p.bytes) == packet.BTHLen {
		return // it may be an ACK or a NAK
	}
	syndrome := packet.Ack
	if p.Opcode == packet.RCAck {
		syndrome = packet.Syndrome(p.bytes[packet.BTHLen])
	}
	p.AETH.Syndrome = syndrome
	if f.peer == nil {
		a.flows.pairByResponse(f, p)
	}
	f.answers = true
	if !syndrome.IsAck() {
		p.activity.NAKs++
	}
	if p.Opcode.Operation() == packet.OpReadResponse {
		a.readResponse(f, p)
	}
	switch {
	case !knownSyndrome(syndrome):
		return // a violation already; a requester may drop it, so nothing follows from it
	case syndrome == packet.NAKSequence:
		f.sequenceNAKs++
		a.annotate(Info, p, "a later packet arrived while PSN %d was due", p.PSN)
	case syndrome.IsRNR():
		f.rnrNAKs++
		a.annotate(Info, p, "no receive buffer was posted")
	case syndrome.IsNAK():
		f.fatalNAKs++
		a.remark(Warning, p, topicNAK, "%v refuses PSN %d with a %v, which ends the connection: %s", f.src, p.PSN, syndrome, f.explainNAK(p))
		if f.peer != nil { // what the requester sends after a reset owes nothing to what came before
			s := &f.peer.requests
			s.history.trustedFrom = p.frame
			s.previousSound = false
			s.write.whole = false
			s.refused = true
		}
	}
	if f.peer != nil && f.peer.requests.started {
		a.acknowledge(f.peer, p, syndrome)
	}
}

// readResponse counts a READ's data, and checks that its PSN stands for a READ.
func (a *analysis) readResponse(f *flow, p *seen) {
	if !f.sentData || p.PSN.Sub(f.lastData) > 0 {
		p.activity.Bytes = int64(p.payloadLen)
		f.sentData = true
		f.lastData = p.PSN
	}
	if f.peer == nil || f.pairing == PairedByGuess || p.icrc == icrcBad {
		return
	}
	h := &f.peer.requests.history
	at, found := h.search(p.PSN)
	if !found || at == 0 {
		return
	}
	if taker, read := &h.records[at], &h.records[at-1]; !taker.faulted && read.frame >= h.trustedFrom && taker.isInside(read, f.mtu) {
		taker.faulted = true
		a.record(draft{Violation, f.peer, moment{taker.frame, taker.sent}, topicMessage, read.frame, 0},
			"%v with PSN %d %s", taker.opcode, taker.psn, misfitAfter(read))
	}
}

func (a *analysis) acknowledge(requester *flow, p *seen, syndrome packet.Syndrome) {
	s := &requester.requests
	// An ACK covers its own PSN. A NAK covers those before it.
	covered := p.PSN
	if syndrome.IsAck() {
		covered = p.PSN.Add(1)
	}
	const farthestGap = 1 << 16
	if outside := s.distance(p.PSN); outside > 0 && (!s.answered || outside > farthestGap) {
		s.unmatched = nak{p.moment, p.PSN, syndrome}
		if outside > nearPSNs || syndrome.IsAck() {
			return
		}
	} else if !s.answered {
		s.answered = true
		s.acked = s.oldest
	}
	if overtaken := withinInstant(s.lastResponse.time, p.time) && p.PSN.Sub(s.lastAnswered) < 0; !overtaken || !s.lastResponse.happened() {
		s.lastAnswered = p.PSN
	}
	s.lastResponse = p.moment
	s.lastAt = p.time
	s.answerCut = !p.single()
	if p.Opcode != packet.RCAck {
		s.lastResult = p.moment
	}
	if s.answered && covered.Sub(s.acked) > 0 {
		if covered.Sub(s.reach) > 0 {
			a.openGap(requester, s.reach, covered, p)
			s.advance(covered, covered)
		} else if covered.Sub(s.next) > 0 {
			s.next = covered // the responses show how many PSNs a READ took
		}
		s.acked = covered
		s.progress = p.moment
		s.waitingSince = p.time
		s.settle(p, syndrome.IsAck())
		a.lossy = a.lossy || s.acknowledgesUnseen()
	}
	switch {
	case syndrome == packet.NAKSequence:
		s.nak = nak{p.moment, p.PSN, syndrome}
	case syndrome.IsRNR():
		s.rnr = nak{p.moment, p.PSN, syndrome}
		s.rnrTimer = syndrome.RNRTimer().Duration()
	}
}

// settle forgets the requests that are now acknowledged, and times the one that p answers.
func (s *stream) settle(p *seen, positive bool) {
	done := 0
	for ; done < len(s.outstanding) && s.outstanding[done].psn.Sub(s.acked) < 0; done++ {
		s.largestAnswered = max(s.largestAnswered, int(s.outstanding[done].payload))
		if request := s.outstanding[done]; request.timed && request.psn == p.PSN && positive {
			s.ackDelay.add(oneDelay(p.time-request.time, p.moment))
		}
	}
	s.outstanding = slices.Delete(s.outstanding, 0, done)
}

// explainNAK gives the likely cause of a fatal NAK that f carries.
func (f *flow) explainNAK(p *seen) string {
	switch p.AETH.Syndrome {
	case packet.NAKRemoteAccess:
		return "the rkey is wrong, the range lies outside its region, or the region or the QP does not allow the operation"
	case packet.NAKRemoteOperation:
		return "the responder could not use its receive buffer; Linux rxe also says this when the buffer is too small"
	}
	var refused sent
	reads := 0
	if f.peer != nil {
		for _, request := range f.peer.requests.outstanding {
			if request.psn == p.PSN {
				refused = request
			}
			if !request.opcode.Has(packet.HasPayload) && request.psn.Sub(p.PSN) <= 0 {
				reads++
			}
		}
	}
	switch size := int(refused.payload); {
	case reads > 1 && f.agreed.mtu != 0 && reads > f.agreed.resources:
		return fmt.Sprintf("%d READs and atomics were outstanding, and it offered %d in CM", reads, f.agreed.resources)
	case size > pathMTUs[0] && size != f.mtu, size > 0 && !refused.opcode.EndsMessage() && size != f.mtu:
		return fmt.Sprintf("that packet has %d bytes of payload, so suspect unequal MTUs first; "+
			"otherwise the QP does not allow the operation, or the receive buffer is too small", size)
	case reads > 1 && !refused.opcode.Has(packet.HasPayload):
		return fmt.Sprintf("%d READs and atomics were outstanding, which may be more than its max_dest_rd_atomic; "+
			"otherwise the QP does not allow the operation", reads)
	}
	return "the QP does not allow the operation, or the packet's order, length or alignment is wrong"
}
