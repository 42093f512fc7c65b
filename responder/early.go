package responder

import (
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// With fast recovery, the requests that follow a gap are kept, and run in order once
// it closes. The gap still draws its one NAK, so to the requester it is just as if
// the network had delivered them a second time, straight after the missing packet.

// keepEarly keeps a request that is ahead of the expected PSN, and reports whether it could.
func (r *Responder) keepEarly(t *turn.Turn, p *packet.Packet) bool {
	if r.notReady {
		return false // the requester will wait, and then send it all again
	}
	kept := r.early.Keep(p, r.qp.Attr.RecvPSN)
	if kept {
		r.note(t, trace.KeptEarly, p.PSN, 0, "")
	}
	return kept
}

// executeEarly runs the kept requests whose turn has come with the packet just handled.
//
// The NAK has the requester send them again, and each duplicate SEND or WRITE draws an
// ACK. If one of those came in the middle of a later READ's response, Linux's rxe would
// lose its place, complete the READ short, and end the connection. So that READ waits for its own resend.
func (r *Responder) executeEarly(t *turn.Turn, handled *packet.Packet) {
	taken, acksToCome := false, drawsAck(handled)
	for !r.early.Empty() && r.early.First().Sub(r.qp.Attr.RecvPSN) <= 0 {
		p := r.early.Take()
		taken = true
		switch {
		case p.PSN != r.qp.Attr.RecvPSN:
		case acksToCome && p.Opcode == packet.RCReadRequest && p.RETH.Length > uint32(r.qp.Attr.PathMTU):
			r.note(t, trace.DropOutOfSequence, p.PSN, 0, "")
		default:
			acksToCome = acksToCome || drawsAck(p)
			p.AckReq = true // the sooner the requester knows, the less it sends again
			r.refuseIf(t, r.execute(t, p), p.PSN)
		}
	}
	if taken {
		r.Settle(t)
		r.early.Release()
	}
}
