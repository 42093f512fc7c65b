package responder

import (
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// reportRefusal reports the details of a refusal as an incident. Call it before the message is abandoned.
// p is nil if a copy failed.
func (r *Responder) reportRefusal(t *turn.Turn, refused *refusal, p *packet.Packet, target incident.Target) {
	if refused == refuseGone {
		return // nobody is to blame
	}
	i := incident.Incident{
		Kind: incident.Refused, QP: r.qp, Packet: p, Target: target,
		Status: refused.status, Why: refused.why, Cause: r.causeOf(refused, p),
	}
	if r.holding {
		i.Recv = &r.recv
		i.RecvDomain = r.receives.Domain
	}
	if p != nil {
		i.Received = uint64(r.message.done) + uint64(len(p.Payload))
	}
	t.Report(i)
}

func (r *Responder) causeOf(refused *refusal, p *packet.Packet) incident.Cause {
	switch refused {
	case refuseNotEnabled:
		return incident.QPRights
	case refuseDepth:
		return incident.ReadDepth
	case refuseUnmapped:
		return incident.Unmapped
	case refuseReceiveTooSmall, refuseDatagramTooLong:
		return incident.ShortReceive
	case refuseReceiveKey:
		return incident.BadKey
	case refusePayloadLength:
		tooLong := len(p.Payload) > r.qp.Attr.PathMTU
		tooShort := len(p.Payload) < r.qp.Attr.PathMTU && !p.Opcode.EndsMessage()
		if r.qp.Type.Connected() && (tooLong || tooShort) {
			return incident.WrongMTU
		}
	}
	if refused.status == qp.RemoteAccessError {
		return incident.BadKey
	}
	return incident.BadRequest
}

// targetOf returns the memory that a request names.
func (r *Responder) targetOf(p *packet.Packet) incident.Target {
	switch {
	case p.Opcode.Has(packet.HasAtomicETH):
		return incident.Target{Key: p.AtomicETH.RKey, Addr: p.AtomicETH.Addr, Length: work.WordLen, Need: rightFor(p)}
	case p.Opcode.Has(packet.HasRETH):
		return incident.Target{Key: p.RETH.RKey, Addr: p.RETH.Addr, Length: uint64(p.RETH.Length), Need: rightFor(p)}
	}
	return r.message.target()
}

func (m *message) target() incident.Target {
	return incident.Target{Key: m.key, Addr: m.addr, Length: uint64(m.length), Need: qp.RemoteWrite}
}

func (res *resource) target() incident.Target {
	return incident.Target{Key: res.key, Addr: res.asked.addr, Length: uint64(res.asked.length), Need: qp.RemoteRead}
}
