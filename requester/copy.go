package requester

import (
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// Copying from another process costs system calls, so the short requests of one burst are copied together.

// copyMayWait reports whether wr, whose packets have just been built, can count as sent before its data is in them.
// That is so for a new request of one packet, which is simple to take back if the copy fails.
func (r *Requester) copyMayWait(wr *work.Send) bool {
	return r.qp.Type == qp.RC && wr.Packets == 1 && r.next == r.sent && !work.TraitsOf(wr.Op).NeedsResource()
}

// finishCopies copies the data into the packets that have been built. Those from mark on are the current request's. If
// a copy fails, or that request's keys were not valid, it takes back the packets of the request at fault and of all
// later ones.
func (r *Requester) finishCopies(t *turn.Turn, mark int, keysValid bool) (ok bool) {
	failedAt, copied := t.Gather.Commit()
	if copied && keysValid {
		return true
	}
	if waiting := r.next.PSN().Sub(failedAt); !copied && waiting > 0 {
		mark -= waiting
		r.current -= waiting
		r.next -= work.Seq(waiting)
		r.sent = r.next
		r.flight.Sent(t.Now, r.inFlight(), r.awaited > 0)
	}
	t.Out.Truncate(mark)
	r.queue.At(r.current).Defect = qp.LocalProtectionError
	return false
}
