package engine

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// The responderTask reads the link, serves requests, and passes responses to the requester task.
type responderTask struct {
	worker
	summer  icrc.Summer
	current *QP      // has had packets, and has not been settled since
	delayed worklist // queue pairs whose ACK has been put off
	visit   func(*QP)

	// hasRequester is set while this pass has borrowed the requester task.
	hasRequester bool
	// forwarded is set once this pass has queued something for it instead.
	forwarded bool

	hasDelayed   atomic.Bool
	lastReceived atomic.Int64  // the clock.Time of the last pass that found a packet
	copying      atomic.Uint64 // odd while registered memory may be in use
}

func (r *responderTask) init(d *Device) {
	r.worker.init(d, r.runPass, d.driver.wakeResponder)
	r.visit = r.respond
}

func (r *responderTask) runPass() (more bool) {
	if r.hasDelayed.Load() {
		r.sendDelayedACKs(&r.worker)
		r.flush()
	}
	datagrams := r.device.link.Receive()
	if r.ready.answerDoorbells(); len(datagrams) == 0 && r.ready.empty() {
		return false
	}
	r.turn.Now = r.device.clock.Now()
	r.lastReceived.Store(int64(r.turn.Now))

	r.copying.Add(1)
	for i := range datagrams {
		r.receive(&datagrams[i])
	}
	r.switchTo(nil)
	r.returnRequester()
	r.visitReady(r.visit)
	r.copying.Add(1)

	r.flush()
	return !r.ready.empty()
}

// awaitCopies returns once any use of registered memory that has begun is over.
func (r *responderTask) awaitCopies() {
	if seen := r.copying.Load(); seen%2 == 1 {
		for tries := 0; r.copying.Load() == seen; tries++ {
			backOff(tries)
		}
	}
}

func (r *responderTask) receive(d *link.Datagram) {
	if d.Overflowed > 0 {
		r.turn.Count(trace.SocketOverflow, d.Overflowed-1)
		r.turn.Note(trace.SocketOverflow, 0, 0, d.Overflowed, "")
	}
	e, p, qps := &d.Envelope, &r.packet, r.device.qps
	for first := true; first || len(d.Data) > 0; first = false {
		roce := d.NextPacket()
		switch verdict := r.checkPacket(e, roce); {
		case verdict != trace.PacketReceived:
			r.record(verdict, 0, e, roce)
		case e.Dst.IsMulticast():
			r.deliverToGroup(e, roce)
		case r.current != nil && r.current.context.Number == p.DestQP:
			r.deliver(r.current, e, roce)
		default:
			r.deliver(qps[p.DestQP], e, roce)
		}
		if e.Dst.Is4() {
			e.ID++ // the likeliest ID of the next segment
		}
	}
}

func (r *responderTask) deliverToGroup(e *packet.Envelope, roce []byte) {
	members := r.device.groups[e.Dst]
	if r.packet.DestQP != packet.MulticastQPN || len(members) == 0 {
		r.deliver(nil, e, roce)
		return
	}
	for _, q := range members {
		r.deliver(q, e, roce)
	}
}

func (r *responderTask) record(verdict trace.Kind, qpn packet.QPN, e *packet.Envelope, roce []byte) {
	if r.turn.Count(verdict, 1); r.turn.Tracer != nil {
		event := trace.Event{Kind: verdict, QPN: qpn, Envelope: *e, Packet: roce}
		if verdict != trace.DropMalformed {
			event.PSN = r.packet.PSN
		}
		r.turn.Trace(r.device.clock.Now(), event)
	}
}

func (r *responderTask) deliver(q *QP, e *packet.Envelope, roce []byte) {
	p := &r.packet
	verdict := q.admits(p, e)
	if r.record(verdict, p.DestQP, e, roce); verdict != trace.PacketReceived {
		return
	}
	r.switchTo(q)
	if r.crowded() {
		r.switchTo(nil) // its ACK must leave with the completions that the flush will publish
		r.flush()
		r.switchTo(q)
	}
	congested := e.TrafficClass&packet.ECNMask == packet.ECNCongestion && p.Opcode.Has(packet.HasPayload)
	if congested && q.context.Type.Connected() {
		q.responder.HandleCongestion(r.turn, r.device.config.CNPTrafficClass)
	}
	switch {
	case p.Opcode.IsRequest():
		q.responder.Handle(r.turn, p, e)
		return
	case p.Opcode.IsResponse():
		r.turn.Note(trace.ResponseQueued, p.DestQP, p.PSN, 0, "")
	default:
		r.turn.Note(trace.CNPReceived, p.DestQP, 0, 0, "")
	}
	p.FECN = congested
	r.forward(q, roce)
}

// forward passes the packet in the parser to the requester task: directly if
// that task is free, which saves a copy of READ data, and else through its ring.
func (r *responderTask) forward(q *QP, roce []byte) {
	requester := &r.device.requester
	if !r.hasRequester && requester.borrow() {
		r.hasRequester, requester.turn.Now = true, r.turn.Now
		requester.takeResponses()
	}
	if r.hasRequester {
		requester.handle(q, &r.packet)
		return
	}
	r.packet.PutHeaders(roce) // carries FECN across
	if r.forwarded = true; !requester.responses.Push(roce) {
		r.turn.Note(trace.DropBacklog, q.context.Number, r.packet.PSN, 0, "")
	}
}

// returnRequester leaves the requester task marked as having work. Whoever ran
// this pass runs that next, once the link is free for others to read.
func (r *responderTask) returnRequester() {
	requester := &r.device.requester
	if r.hasRequester {
		requester.switchTo(nil)
		requester.release(true)
	} else if r.forwarded {
		requester.state.Or(again)
	}
	r.hasRequester, r.forwarded = false, false
}

// switchTo finishes with the queue pair that had the last packets, if q is another.
func (r *responderTask) switchTo(q *QP) {
	if previous := r.current; previous != q {
		if r.current = q; previous != nil {
			previous.responder.Settle(r.turn)
			r.respond(previous)
		}
	}
}

func (r *responderTask) respond(q *QP) {
	switch {
	case q.failureIsPrivate():
	case r.device.config.DelayACKs && q.responder.OwesOnlyAck() && q.State() != qp.Error && r.device.driver.beingPolled():
		r.delayed.add(&q.delaying)
		r.hasDelayed.Store(true)
	case q.responder.Transmit(r.turn):
		r.ready.add(&q.responding)
	}
}

// sendDelayedACKs adds the ACKs that were put off to the batch of either task.
func (r *responderTask) sendDelayedACKs(w *worker) {
	for q := r.delayed.take(); q != nil; q = r.delayed.take() {
		if w.crowded() {
			w.flush()
		}
		// Anything more than an ACK has put it on the ready list since.
		if q.responder.OwesOnlyAck() && !q.failureIsPrivate() {
			q.responder.Transmit(w.turn)
		}
	}
	r.hasDelayed.Store(false)
}
