package responder

import (
	"slices"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
)

// An ACK vouches for every packet before it, so one may answer many requests (C9-116), and between
// two gorxes one does. Some designs count ACKs instead, and free a slot for each that arrives.
// So any other peer gets one for each request that asks, as it would from Linux's rxe.

// An ack is an ACK or a NAK that is waiting to be sent.
type ack struct {
	psn      packet.PSN
	syndrome packet.Syndrome
	msn      packet.MSN
	behind   int // the number of resources that were saved before it
}

const (
	// manyAcks is how many may wait for a run of requests to end. A turn has room for twice that.
	manyAcks = 32
	// maxAcks is how many may wait behind a long READ, before they are merged after all.
	maxAcks = 4096
)

// owe queues an ACK or a NAK. Unless it was asked for by a peer that may count them, it is merged with the last.
func (r *Responder) owe(t *turn.Turn, psn packet.PSN, syndrome packet.Syndrome, askedFor bool) {
	next := ack{psn, syndrome, r.msn.Add(len(t.Unstored)), r.resources.count}
	switch last := len(r.acks) - 1; {
	case last < 0, askedFor && !r.peer.IsGorxe() && len(r.acks) < maxAcks:
		r.acks = append(r.acks, next)
	case psn.Sub(r.acks[last].psn) >= 0:
		r.acks[last] = next
	}
}

// oweFatalNAK takes back the ACKs of psn and what follows it, and refuses psn.
func (r *Responder) oweFatalNAK(t *turn.Turn, psn packet.PSN, syndrome packet.Syndrome) {
	r.acks = slices.DeleteFunc(r.acks, func(a ack) bool { return a.psn.Sub(psn) >= 0 })
	r.owe(t, psn, syndrome, true)
}

// OwesOnlyAck reports whether all that Transmit would send is one plain ACK, which can be put off.
func (r *Responder) OwesOnlyAck() bool {
	return len(r.acks) == 1 && r.acks[0].syndrome.IsAck() && r.resources.firstOwed() == nil && len(r.held) == 0
}

// sendAcks sends the ACKs and NAKs that no other response is ahead of. To the requester, one
// that overtook a READ response or an atomic ACK would mean that it was lost. Settle must come first.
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
