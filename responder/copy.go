package responder

import (
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A copy to another process costs system calls, so the packets of a message share
// theirs, and so does a run of short WRITEs, of which the application is not told.

// copyMayWait reports whether p belongs to such a run. A trace tells what became of each packet before the next.
func (r *Responder) copyMayWait(t *turn.Turn, p *packet.Packet) bool {
	return p.Opcode == packet.RCWriteOnly && p.PSN == r.qp.Attr.RecvPSN && r.early.Empty() && t.Tracer == nil
}

// Settle finishes storing the data that Handle has taken, and reports whether it
// could. If not, it refuses the first packet whose data did not reach memory.
func (r *Responder) Settle(t *turn.Turn) bool {
	psn, ok := t.Scatter.Commit()
	target := r.message.target()
	if stored := len(t.Unstored); stored > 0 {
		if !ok {
			stored -= r.qp.Attr.RecvPSN.Sub(psn)
			target, r.qp.Attr.RecvPSN = t.Unstored[stored], psn
		}
		r.msn = r.msn.Add(stored)
		t.Count(trace.Executed, stored)
		t.Unstored = t.Unstored[:0]
	}
	if ok {
		return true
	}
	refused := refuseReceiveKey
	if target.Length > 0 {
		refused = refuseUnmapped
	}
	refused = copyFailed(t.Scatter.Gone(), refused)
	r.reportRefusal(t, refused, nil, target)
	r.refuse(t, refused, psn)
	return false
}
