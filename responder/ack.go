package responder

import (
	"slices"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
)

// An ACK acknowledges every packet before it, so one ACK may answer many requests (C9-116).
// Between two gorxes, ACKs are merged in this way. But some designs count ACKs, and free a slot for each one that
// arrives.
// So any other peer gets an ACK for each request that asks for one, as it would from Linux's rxe.

// An ack is an ACK or a NAK that is waiting to be sent.
type ack struct {
	psn      packet.PSN
	syndrome packet.Syndrome
	msn      packet.MSN
	behind   int // the number of resources that were saved before it
}

const (
	// manyAcks is how many ACKs may wait for a run of requests to end. A turn has room for twice that.
	manyAcks = 32
	// maxAcks is how many ACKs may wait behind a long READ. Beyond that they are merged, whoever the peer is.
	maxAcks = 4096
)

// owe queues an ACK or a NAK. It is merged with the previous one, unless a peer that may count ACKs asked for it.
func (r *Responder) owe(t *turn.Turn, psn packet.PSN, syndrome packet.Syndrome, askedFor bool) {
	next := ack{psn, syndrome, r.msn.Add(len(t.Unstored)), r.resources.count}
	switch last := len(r.acks) - 1; {
	case last < 0, askedFor && !r.peer.IsGorxe() && len(r.acks) < maxAcks:
		r.acks = append(r.acks, next)
	case psn.Sub(r.acks[last].psn) >= 0:
		r.acks[last] = next
	}
}

// oweFatalNAK queues the NAK that refuses psn, and drops the queued ACKs of psn and later packets.
func (r *Responder) oweFatalNAK(t *turn.Turn, psn packet.PSN, syndrome packet.Syndrome) {
	r.acks = slices.DeleteFunc(r.acks, func(a ack) bool { return a.psn.Sub(psn) >= 0 })
	r.owe(t, psn, syndrome, true)
}

// OwesOnlyAck reports whether all that Transmit would send is one plain ACK, which can be put off.
func (r *Responder) OwesOnlyAck() bool {
	return len(r.acks) == 1 && r.acks[0].syndrome.IsAck() && r.resources.firstOwed() == nil && len(r.held) == 0
}

// sendAcks sends the queued ACKs and NAKs that are not waiting behind a READ response or an atomic ACK.
// If an ACK overtook such a response, the requester would conclude that the response was lost. Call Settle first.
func (r *Responder) sendAcks(t *turn.Turn) {
	n := 0
	for ; n < len(r.acks) && r.resources.servedBefore(r.acks[n].behind) && t.Out.Room(0) > 0; n++ {
		h := t.Header(r.qp, packet.RCAck, r.acks[n].psn)
		h.AETH.Syndrome = r.acks[n].syndrome
		h.AETH.MSN = r.acks[n].msn
		t.Out.Add(&r.qp.Route, h, 0)
	}
	r.acks = slices.Delete(r.acks, 0, n)
}
