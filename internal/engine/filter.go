package engine

import (
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// The receive filter drops, in silence, whatever is not for a working
// queue pair of ours. Each check returns the reason, or else trace.PacketReceived.

// checkPacket decodes roce into the task's parser, and makes the checks that need no queue pair.
func (r *receiverTask) checkPacket(e *packet.Envelope, roce []byte) trace.Kind {
	switch p := &r.packet; {
	case p.Decode(roce) != nil:
		return trace.DropMalformed
	case !r.checkICRC(e, roce):
		return trace.DropICRC
	case p.Version != 0:
		return trace.DropVersion
	case p.Opcode.Operation() == packet.OpUnknown:
		return trace.DropOpcode
	}
	return trace.PacketReceived
}

// checkICRC does its work even when any ICRC will do, since a capture needs the IPv4 ID that it recovers.
func (r *receiverTask) checkICRC(e *packet.Envelope, roce []byte) bool {
	return r.rightICRC(e, roce) ||
		r.packet.Opcode == packet.RCFlush && r.rightICRC(e, r.summer.UndoRxeFlush(roce)) ||
		r.device.config.ICRC == ICRCOff
}

func (r *receiverTask) rightICRC(e *packet.Envelope, roce []byte) bool {
	if r.device.info.SeesHeader {
		return r.summer.Verify(e, roce)
	}
	return r.summer.Recover(e, roce, r.device.config.ICRC != ICRCStrict)
}

// admits checks a packet against the queue pair that it names, which may be nil.
func (q *QP) admits(p *packet.Packet, e *packet.Envelope) trace.Kind {
	if q == nil {
		return trace.DropNoQP
	}
	c, state := &q.context, q.context.State()
	notification := p.Opcode == packet.CongestionNotification
	switch {
	case !notification && p.Opcode.Transport() != c.Type.Transport():
		return trace.DropTransport
	case !state.AcceptsRequests(), p.Opcode.IsResponse() && !state.AcceptsResponses():
		return trace.DropState
	case c.Type.Connected() && (e.Src != c.Route.Dst || e.Dst != c.Route.Src):
		return trace.DropAddress
	case !c.PKey.Admits(p.PKey):
		return trace.DropPKey
	case p.Opcode.Has(packet.HasDETH) && p.DETH.QKey != c.Attr.QKey:
		return trace.DropQKey
	}
	return trace.PacketReceived
}
