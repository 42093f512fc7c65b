package responder

import (
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// With fast recovery, the SENDs and WRITEs that follow a gap are kept, and run in order once
// it closes. The gap still draws its one NAK, so to the requester it is just as if
// the network had delivered them a second time, straight after the missing packet.

// keepEarly keeps a request that is ahead of the expected PSN, and reports whether it could.
func (r *Responder) keepEarly(t *turn.Turn, p *packet.Packet) bool {
	if r.notReady {
		return false // the requester will wait, and then send it all again
	}
	// A READ or an atomic would be answered twice, since the NAK has it sent again. Linux's
	// rxe may then move on with the one answer while it retries for the other, and meet an
	// old ACK in the middle of a later READ. It completes that READ short, and ends the connection.
	if !drawsAck(p) {
		return false
	}
	kept := r.early.Keep(p, r.qp.Attr.RecvPSN)
	if kept {
		r.note(t, trace.KeptEarly, p.PSN, 0, "")
	}
	return kept
}

// executeEarly runs the kept requests whose turn has come. Unless the requester has moved on,
// it does not stop on the last packet of a long message; that one waits for its resend, or for the next.
func (r *Responder) executeEarly(t *turn.Turn, movedOn bool) {
	taken := false
	for !r.early.Empty() && r.early.First().Sub(r.qp.Attr.RecvPSN) <= 0 {
		p, followed := r.early.Peek()
		due := p.PSN == r.qp.Attr.RecvPSN
		if due && endsLongMessage(p) && !followed && !movedOn {
			break
		}
		r.early.Take()
		taken = true
		if due {
			p.AckReq = true // the sooner the requester knows, the less it sends again
			r.refuseIf(t, r.execute(t, p), p)
		}
	}
	if taken {
		r.Settle(t)
		r.early.Release()
	}
}

// endsLongMessage reports whether p is a Last, whose ACK must not run ahead of its resend. If that
// reaches Linux's rxe while it is resending the message, rxe stops its timer but does not
// complete the request, and waits for ever if the next ACK is lost.
func endsLongMessage(p *packet.Packet) bool {
	return p.Opcode.EndsMessage() && !p.Opcode.StartsMessage()
}

// newestToAcknowledge returns the PSN for the ACK of a duplicate.
func (r *Responder) newestToAcknowledge(duplicate *packet.Packet) packet.PSN {
	newest := r.qp.Attr.RecvPSN.Add(-1)
	isProbe := duplicate.AckReq && !duplicate.Opcode.EndsMessage() // the rest will not follow
	if r.early.Pool != nil && r.newestEndsLongMessage && duplicate.PSN != newest && !isProbe {
		return newest.Add(-1)
	}
	return newest
}
