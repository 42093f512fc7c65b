package analyze

import "github.com/gorxe/gorxe/packet"

// A requester that will not wait for its ACK timer sends one packet to draw an ACK, and
// goes back if that shows a loss. The probe is its oldest packet again, or else an empty
// WRITE under a PSN that is already used, which a responder acknowledges and does not run.

func looksLikeEmptyProbe(p *seen) bool {
	return p.Opcode == packet.RCWriteOnly && !p.headersCut && p.AckReq && p.payloadLen == 0 &&
		p.RETH.Length == 0 && p.RETH.Addr == 0 && p.RETH.RKey == 0
}

// isEmptyProbe tells a probe from the resend of a program's own empty WRITE, whose PSN is still open.
func (f *flow) isEmptyProbe(p *seen) bool {
	s := &f.requests
	switch {
	case !looksLikeEmptyProbe(p):
		return false
	case !s.started: // the first request may have been lost before the capture point
		return f.agreed.mtu != 0 && p.PSN.Add(1) == f.agreed.firstPSN
	}
	return p.PSN.Sub(s.oldest) < 0 || s.acknowledges(p.PSN)
}

// probeAnswered reports whether p closely follows the answer to an empty probe.
func (s *stream) probeAnswered(p *seen) bool {
	answer := max(s.lastResponse.time, s.unmatched.time)
	return s.emptyProbe.asksFor(p.PSN) && !s.prompts(p.PSN) && answer >= s.emptyProbe.time &&
		answer-s.emptyProbe.time <= s.reactionTime() && p.time-answer <= s.reactionTime()
}

// onlyProbesAnswered reports whether the responder has acknowledged no more than the PSN before the first, which a probe takes.
func (s *stream) onlyProbesAnswered() bool {
	return !s.answered && s.unmatched.happened() && s.unmatched.syndrome.IsAck() && s.unmatched.psn.Add(1) == s.oldest
}

func asksForAck(p *seen) bool {
	op := p.Opcode.Operation()
	return p.AckReq && (op == packet.OpSend || op == packet.OpWrite)
}

// mayBeLoneProbe reports whether the requester may never have meant to send more than the one packet.
func (e *episode) mayBeLoneProbe() bool {
	return e.packets == 1 && e.asksAck && e.alone.cause != CauseSequenceNAK && e.alone.cause != CauseRNR
}
