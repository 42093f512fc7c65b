package responder

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Handle takes one request that has passed the receive filter. Its payload must
// stay intact until Settle. The turn needs room for a burst.
func (r *Responder) Handle(t *turn.Turn, p *packet.Packet, e *packet.Envelope) {
	if len(t.Unstored) > 0 && !r.copyMayWait(t, p) && !r.Settle(t) {
		return
	}
	if len(r.acks) >= manyAcks && r.Settle(t) {
		r.sendAcks(t)
	}
	if r.failure != nil {
		r.note(t, trace.DropState, p.PSN, 0, "")
		return
	}
	if !r.established {
		r.established = true
		if r.qp.State() == qp.RTR && r.qp.Type.Connected() {
			t.Raise(r.qp, qp.EventEstablished)
		}
		if r.qp.Type == qp.RC && p.PSN != r.qp.Attr.RecvPSN {
			t.Report(incident.Incident{Kind: incident.FirstPSN, QP: r.qp, Packet: p})
		}
	}
	r.expireEarly(t)
	expected := r.qp.Attr.RecvPSN
	var refused *refusal
	switch r.qp.Type {
	case qp.RC:
		refused = r.sequence(t, p)
	case qp.UC:
		refused = r.resynchronize(t, p)
	default:
		refused = r.receiveDatagram(t, p, e)
	}
	r.refuseIf(t, refused, p)
	if !r.early.Empty() && r.qp.Attr.RecvPSN != expected {
		r.executeEarly(t)
	}
}

// sequence sorts an RC request by its PSN, and executes only the one that is expected.
func (r *Responder) sequence(t *turn.Turn, p *packet.Packet) *refusal {
	expected := r.qp.Attr.RecvPSN
	switch ahead := p.PSN.Sub(expected); {
	case ahead == 0:
		r.closeGap(t)
		return r.execute(t, p)
	case ahead < 0:
		r.handleDuplicate(t, p)
	case r.gap.reported:
		kept := r.keepEarly(t, p)
		if !kept {
			r.note(t, trace.DropOutOfSequence, p.PSN, 0, "")
		}
	default:
		if !r.Settle(t) {
			return nil
		}
		r.note(t, trace.SequenceNAKSent, expected, 0, "")
		r.reportGap(t, packet.NAKSequence)
		r.keepEarly(t, p)
	}
	return nil
}

// A gap lasts from a NAK until the expected packet comes. Meanwhile, further out-of-order packets get no NAK.
type gap struct {
	reported bool
	notReady bool // the NAK was an RNR NAK
	since    clock.Time
}

// reportGap asks for everything from the expected PSN on to be sent again.
func (r *Responder) reportGap(t *turn.Turn, syndrome packet.Syndrome) {
	r.gap = gap{reported: true, notReady: syndrome.IsRNR(), since: t.Now}
	r.sendAcks(t)
	r.owe(t, r.qp.Attr.RecvPSN, syndrome, true)
	r.sendAcks(t)
}

func (r *Responder) closeGap(t *turn.Turn) {
	if r.gap.reported && !r.gap.notReady {
		r.peer.Gaps.Closed(t.Now.Sub(r.gap.since))
	}
	r.gap = gap{}
}

// drawsAck reports whether a request is answered by a plain ACK, and so needs no resource.
func drawsAck(p *packet.Packet) bool {
	op := p.Opcode.Operation()
	return op == packet.OpSend || op == packet.OpWrite
}

// handleDuplicate responds to a request again without running it again: the
// requester repeats it because the first response was lost or late (C9-105).
func (r *Responder) handleDuplicate(t *turn.Turn, p *packet.Packet) {
	if !drawsAck(p) {
		r.replay(t, p)
		return
	}
	r.note(t, trace.DuplicateRequest, p.PSN, 0, "acknowledged again")
	// Acknowledging the newest packet spares the requester the rest of its resend.
	// But an ACK must never cover a READ or an atomic that may still want its
	// response: rxe would complete it with no data, and others would take it as lost.
	psn := r.qp.Attr.RecvPSN.Add(-1)
	if r.resources.anyAfter(p.PSN, r.qp.Attr.RecvPSN) {
		psn = p.PSN
	}
	r.owe(t, psn, packet.Ack, p.AckReq)
}

// resynchronize executes a UC packet if it can be used. UC never resends, so after a gap
// the broken message is given up, and the responder waits for the start of the next one.
func (r *Responder) resynchronize(t *turn.Turn, p *packet.Packet) *refusal {
	if p.PSN == r.qp.Attr.RecvPSN && p.Opcode.MayFollow(r.message.last) {
		return r.execute(t, p)
	}
	if !r.Settle(t) {
		return nil
	}
	r.abandonMessage()
	if !p.Opcode.StartsMessage() {
		r.note(t, trace.DropOutOfSequence, p.PSN, 0, "")
		return nil
	}
	r.qp.Attr.RecvPSN = p.PSN
	return r.execute(t, p)
}

// execute checks and carries out the packet that was expected.
func (r *Responder) execute(t *turn.Turn, p *packet.Packet) *refusal {
	op := p.Opcode.Operation()
	switch need := rightFor(p); {
	case !p.Opcode.MayFollow(r.message.last):
		return refuseOpcodeOrder
	case r.qp.Attr.Access&need != need:
		return refuseNotEnabled
	case !payloadFits(p, r.qp.Attr.PathMTU):
		return refusePayloadLength
	case op == packet.OpSend:
		return r.executeSend(t, p)
	case op == packet.OpWrite:
		return r.executeWrite(t, p)
	}
	return r.executeReadOrAtomic(t, p)
}

// rightFor returns the rights that both the queue pair and the key must grant.
func rightFor(p *packet.Packet) (need qp.Access) {
	switch p.Opcode.Operation() {
	case packet.OpWrite, packet.OpAtomicWrite:
		return qp.RemoteWrite
	case packet.OpRead:
		return qp.RemoteRead
	case packet.OpCompareSwap, packet.OpFetchAdd:
		return qp.RemoteAtomic
	case packet.OpFlush:
		if p.FETH.Placement&packet.FlushGlobal != 0 {
			need |= qp.FlushGlobal
		}
		if p.FETH.Placement&packet.FlushPersistent != 0 {
			need |= qp.FlushPersistent
		}
	}
	return need
}

// payloadFits applies the rules of segmentation: every packet but the last is
// full, and only a whole message can be empty.
func payloadFits(p *packet.Packet, mtu int) bool {
	n := len(p.Payload)
	switch {
	case int(p.PadCount) != packet.PadLen(n):
		return false
	case !p.Opcode.Has(packet.HasPayload):
		return n == 0
	case !p.Opcode.EndsMessage():
		return n == mtu
	}
	return n <= mtu && (n > 0 || p.Opcode.StartsMessage())
}
