package requester

import (
	"github.com/gorxe/gorxe/internal/transport/work"
)

// A Wait is what keeps the oldest request from completing.
type Wait uint8

// The waits.
const (
	ForNothing  Wait = iota // no request has begun
	ForResponse             // an ACK, or the answer to a READ or an atomic
	ForReceive              // the peer sends RNR NAKs
	ForWindow               // other queue pairs fill the window to the peer
)

// Waiting returns the oldest request that has begun, or nil, and what it waits for. It changes nothing.
func (r *Requester) Waiting() (*work.Send, Wait) {
	if r.begun == 0 {
		return nil, ForNothing
	}
	switch wr := r.queue.At(0); {
	case r.qp.Timers.WaitingForRNR(), wr.MetRNR && !r.flight.Unanswered(): // between two waits, it is sent again
		return wr, ForReceive
	case r.sent == r.unacked:
		return wr, ForWindow
	default:
		return wr, ForResponse
	}
}
