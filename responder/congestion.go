package responder

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// cnpInterval is the least time between two CNPs from one queue pair.
const cnpInterval = 50 * time.Microsecond

// HandleCongestion sends the peer a CNP, because one of its packets came with a congestion mark (CA17-44).
// The CNP has a traffic class of its own, so that it does not wait in the congested queue.
func (r *Responder) HandleCongestion(t *turn.Turn, trafficClass uint8) {
	if t.Now < r.nextCNP || t.Out.Room(0) == 0 {
		return
	}
	r.nextCNP = t.Now.Add(cnpInterval)
	r.note(t, trace.CNPSent, 0, 0, "")
	route, h := r.qp.Route, t.Header(r.qp, packet.CongestionNotification, 0)
	route.TrafficClass = trafficClass
	h.BECN = true
	t.Out.Add(&route, h, 0)
}

// HandleCNP slows the queue pair's READ responses (CA17-45). If the peer is a gorxe there is no need:
// it asks for less as soon as its READ data arrives with a congestion mark.
func (r *Responder) HandleCNP(t *turn.Turn) {
	if r.qp.Type == qp.RC && !r.peer.IsGorxe() {
		r.pacer.Cut(t.Now)
	}
}

// HandleOverflow asks for the rest of a burst whose end the device's own buffer may have lost.
// No later packet will show that gap, so the requester would otherwise wait for its ACK timer.
func (r *Responder) HandleOverflow(t *turn.Turn) {
	working := r.established && r.qp.State().AcceptsRequests() && r.failure == nil
	if !working || r.gap.reported {
		return
	}
	r.note(t, trace.SequenceNAKSent, r.qp.Attr.RecvPSN, 0, "the socket buffer overflowed")
	r.reportGap(t, packet.NAKSequence)
}
