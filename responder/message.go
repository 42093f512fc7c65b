package responder

import (
	"slices"

	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A message is the SEND or WRITE that is arriving.
type message struct {
	last packet.Opcode // of the packet before
	done uint32        // bytes so far

	// A WRITE names its target only in its first packet.
	addr   uint64
	key    packet.Key
	length uint32
}

func (m *message) end() { *m = message{last: packet.RCSendOnly} }

// abandonMessage gives up the message that is arriving, and keeps its receive for the next message.
// A receive from an SRQ is put back there, since this queue pair may never get another message.
func (r *Responder) abandonMessage() {
	r.message.end()
	if srq, shared := r.receives.Queue.(work.SharedRecvQueue); shared && r.holding {
		srq.PutBack(&r.recv)
		r.holding = false
	}
}

// takeReceive takes a posted receive from the queue, unless the responder already holds one.
func (r *Responder) takeReceive(t *turn.Turn, p *packet.Packet) bool {
	if !r.holding {
		r.holding = r.receives.Queue.Take(&r.recv)
	}
	if r.holding {
		return true
	}
	if !r.Settle(t) {
		return false
	}
	if r.qp.Type == qp.RC {
		r.note(t, trace.RNRSent, p.PSN, 0, "")
		r.reportGap(t, packet.RNRNAK(r.qp.Attr.MinRNRTimer))
		r.early.Discard()
	} else {
		r.note(t, trace.DropNoReceive, p.PSN, 0, "")
		if r.qp.Type == qp.UC { // a datagram is reported where its sender is known
			t.Report(incident.Incident{Kind: incident.Dropped, QP: r.qp, Packet: p, Source: r.qp.Route.Dst, Drop: trace.DropNoReceive})
		}
		r.message.end()
	}
	return false
}

// store queues data to be copied into the current receive, after what it already holds.
func (r *Responder) store(t *turn.Turn, data []byte, psn packet.PSN) *refusal {
	switch end := uint64(r.message.done) + uint64(len(data)); {
	case r.recv.Defect != qp.Success:
		return refuseReceiveMalformed
	case end > min(memory.ListLen(r.recv.SGEs), qp.MaxMessageLen):
		return refuseReceiveTooSmall
	}
	keysValid := t.Scatter.AddList(r.receives.Domain, r.recv.SGEs, uint64(r.message.done), data, psn)
	if !keysValid {
		return refuseReceiveKey
	}
	r.message.done += uint32(len(data))
	return nil
}

func (r *Responder) executeSend(t *turn.Turn, p *packet.Packet) *refusal {
	if !r.takeReceive(t, p) {
		return nil
	}
	if refused := r.store(t, p.Payload, p.PSN); refused != nil {
		return refused
	}
	return r.accept(t, p)
}

func (r *Responder) executeWrite(t *turn.Turn, p *packet.Packet) *refusal {
	// Only the last packet shows that a WRITE has immediate data, so only that packet can cause an RNR NAK.
	if p.Opcode.Has(packet.HasImmDt) && !r.takeReceive(t, p) {
		return nil
	}
	m, n := &r.message, uint32(len(p.Payload))
	if p.Opcode.StartsMessage() {
		m.addr = p.RETH.Addr
		m.key = p.RETH.RKey
		m.length = p.RETH.Length
	}
	left := m.length - m.done
	if m.length > qp.MaxMessageLen || n > left || (n == left) != p.Opcode.EndsMessage() {
		return refuseWriteLength
	}
	// An empty WRITE touches nothing and needs no key (C9-88). Otherwise, each packet checks the whole rest of the
	// range.
	// So nothing is stored unless all of the message may be, and a key that is revoked part-way stops working at once.
	if n > 0 {
		place, denied := t.Keys.Remote(r.qp, m.key, m.addr+uint64(m.done), left, qp.RemoteWrite)
		if denied != "" {
			return checkAccess(denied)
		}
		t.Scatter.Add(place, p.Payload, p.PSN)
		m.done += n
	}
	return r.accept(t, p)
}

// accept advances the expected PSN past a good SEND or WRITE packet, and completes the message if it was the last.
func (r *Responder) accept(t *turn.Turn, p *packet.Packet) *refusal {
	r.message.last = p.Opcode
	if r.copyMayWait(t, p) {
		t.Unstored = append(t.Unstored, r.message.target())
		r.message.end()
	} else if p.Opcode.EndsMessage() {
		if !r.Settle(t) {
			return nil
		}
		if p.Opcode.Has(packet.HasIETH) {
			revoked := t.Keys.Invalidate(r.qp, p.IETH.RKey, true)
			if !revoked {
				return refuseInvalidate
			}
		}
		r.finishMessage(t, p)
	}
	r.qp.Attr.RecvPSN = p.PSN.Add(1)
	if p.AckReq && r.qp.Type == qp.RC {
		r.owe(t, p.PSN, packet.Ack, true)
	}
	return nil
}

func (r *Responder) finishMessage(t *turn.Turn, p *packet.Packet) {
	op, length := p.Opcode.Operation(), r.message.done
	r.msn = r.msn.Next()
	r.message.end()
	r.note(t, trace.Executed, p.PSN, int(length), op.String())
	if op == packet.OpWrite && !p.Opcode.Has(packet.HasImmDt) {
		return // the application is not told of a plain WRITE
	}

	c := qp.Completion{Op: qp.Recv, Length: length, Solicited: p.Solicited, SourceQPN: r.qp.Attr.DestQPN}
	if op == packet.OpWrite {
		c.Op = qp.RecvWriteImm
	}
	if p.Opcode.Has(packet.HasImmDt) {
		c.HasImm = true
		c.Imm = p.ImmDt.Value
	}
	if p.Opcode.Has(packet.HasIETH) {
		c.HasInvalidated = true
		c.InvalidatedKey = p.IETH.RKey
	}
	if p.Opcode.Has(packet.HasDETH) {
		c.HasGRH = true
		c.SourceQPN = p.DETH.SourceQP
	}
	r.note(t, trace.RecvCompleted, p.PSN, int(length), "")
	r.completeReceive(t, c)
}

func (r *Responder) completeReceive(t *turn.Turn, c qp.Completion) {
	c.ID = r.recv.ID
	c.QPN = r.qp.Number
	r.holding = false
	if len(r.held) > 0 || r.resources.firstOwed() != nil {
		r.held = append(r.held, heldCompletion{c, r.resources.count})
		return
	}
	t.Complete(r.receives.Sink, c)
}

// A heldCompletion is that of a message whose ACK is waiting behind a long READ.
// The application must not see it sooner, since it may exit as soon as it does.
type heldCompletion struct {
	qp.Completion
	behind int // the number of resources that were saved before it
}

func (r *Responder) releaseCompletions(t *turn.Turn) {
	n := 0
	for ; n < len(r.held) && r.resources.servedBefore(r.held[n].behind); n++ {
		t.Complete(r.receives.Sink, r.held[n].Completion)
	}
	r.held = slices.Delete(r.held, 0, n)
}

// receiveDatagram takes a UD packet, whatever its PSN. The sender's IP header
// goes ahead of the data, because nothing else says who sent it.
func (r *Responder) receiveDatagram(t *turn.Turn, p *packet.Packet, e *packet.Envelope) *refusal {
	if !payloadFits(p, packet.MaxPayloadLen) {
		return refusePayloadLength
	}
	if !r.takeReceive(t, p) {
		t.Report(incident.Incident{Kind: incident.Dropped, QP: r.qp, Packet: p, Source: e.Src, Drop: trace.DropNoReceive})
		return nil
	}
	// Anyone can send a datagram, so one that is too long must not break the queue pair.
	if r.recv.Defect == qp.Success && uint64(packet.GRHLen+len(p.Payload)) > memory.ListLen(r.recv.SGEs) {
		return refuseDatagramTooLong
	}
	t.GRH = e.GRH(p.Opcode.HeaderLen() + len(p.Payload) + int(p.PadCount) + packet.ICRCLen)
	if refused := r.store(t, t.GRH[:], p.PSN); refused != nil {
		return refused
	}
	return r.executeSend(t, p)
}
