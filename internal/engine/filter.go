package engine

import (
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// The receive filter silently drops whatever is not for a working queue pair of this device.
// Each check returns the reason for dropping, or trace.PacketReceived if the packet passes.

// checkPacket decodes roce into the task's parser, and makes the checks that need no queue pair.
func (r *receiverTask) checkPacket(e *packet.Envelope, roce []byte) trace.Kind {
	p := &r.packet
	err := p.Decode(roce)
	sound := r.checkICRC(e, roce)
	switch {
	case err != nil:
		return trace.DropMalformed
	case !sound && r.device.config.ICRC != ICRCOff:
		return trace.DropICRC
	case p.Version != 0:
		return trace.DropVersion
	case p.Opcode.Operation() == packet.OpUnknown:
		return trace.DropOpcode
	}
	return trace.PacketReceived
}

// checkICRC also stores in e the IPv4 ID and DF flag that the ICRC reveals. A
// capture needs them, so it runs even if the packet is malformed or any ICRC will do.
func (r *receiverTask) checkICRC(e *packet.Envelope, roce []byte) bool {
	if len(roce) < packet.BTHLen+packet.ICRCLen {
		return false
	}
	return r.rightICRC(e, roce) || packet.Opcode(roce[0]) == packet.RCFlush && r.rightICRC(e, r.summer.UndoRxeFlush(roce))
}

func (r *receiverTask) rightICRC(e *packet.Envelope, roce []byte) bool {
	if r.device.info.SeesHeader {
		return r.summer.Verify(e, roce)
	}
	fits := r.summer.Recover(e, roce)
	return fits && (!e.MayFragment || r.device.config.ICRC != ICRCStrict)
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
