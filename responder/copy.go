package responder

import (
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Each copy to another process costs system calls. So all packets of a message are stored with one copy.
// So are consecutive short WRITEs, since no completion tells the application when each has arrived.

// copyMayWait reports whether p is such a short WRITE. Under a tracer nothing waits,
// because a trace gives the outcome of each packet before it shows the next.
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
			target = t.Unstored[stored]
			r.qp.Attr.RecvPSN = psn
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
