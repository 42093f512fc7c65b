package engine

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// The receiverTask reads everything that arrives. In one pass:
//  1. receive cuts each datagram into packets, and puts them through the filter.
//  2. dispatch gives a request to its queue pair's responder, and forward gives a
//     response, such as an ACK, to the requester task.
//  3. respond lets each responder send what it owes.
type receiverTask struct {
	worker
	summer          icrc.Summer
	mark            link.Mark                   // on the datagram in hand
	datagramSenders map[netip.Addr]icrc.History // the senders to queue pairs that have no peer

	current  *QP      // has had packets, and has not been settled since
	delayed  worklist // queue pairs whose ACK has been put off
	timers   responderTimers
	visit    func(*QP)
	early    *early.Pool // nil if recovery is classic
	overflow overflowState

	// hasRequester is set while this pass has borrowed the requester task.
	hasRequester bool
	// forwarded is set once this pass has queued something for it instead.
	forwarded bool

	hasDelayed    atomic.Bool
	receivedBytes atomic.Uint64
	lastReceived  atomic.Int64  // the clock.Time of the last pass that found a packet
	lastBurst     atomic.Int64  // the same for one that found several
	copying       atomic.Uint64 // odd while registered memory may be in use
}

func (r *receiverTask) init(d *Device) {
	r.worker.init(d, r.runPass, d.driver.wakeReceiver)
	r.visit = r.respond
	if d.config.FastRecovery {
		r.early = new(early.Pool)
	}
}

func (r *receiverTask) runPass() (more bool) {
	if r.hasDelayed.Load() {
		r.sendDelayedACKs(&r.worker)
		r.flush()
	}
	if r.timers.rang.Load() {
		r.fireTimers()
	}
	datagrams := r.link.Receive()
	if len(datagrams) == 0 && !r.overflow.bursting.empty() {
		r.endBursts()
	}
	r.ready.takeDoorbells()
	if len(datagrams) == 0 && r.ready.empty() {
		return false
	}
	r.turn.Now = r.device.clock.Now()
	r.lastReceived.Store(int64(r.turn.Now))
	if isBurst(datagrams) {
		r.lastBurst.Store(int64(r.turn.Now))
	}

	r.copying.Add(1)
	for i := range datagrams {
		r.receive(&datagrams[i])
	}
	r.switchTo(nil)
	r.returnRequester()
	r.visitReady(r.visit)
	r.copying.Add(1)

	r.flush()
	return !r.ready.empty() || r.burstMayHaveOverflowed()
}

// isBurst reports whether more has come at once than a message and an ACK.
func isBurst(datagrams []link.Datagram) bool {
	return len(datagrams) > 2 || slices.ContainsFunc(datagrams, func(d link.Datagram) bool { return len(d.Data) > 2*d.SegmentLen })
}

// awaitCopies returns once any use of registered memory that has begun is over.
func (r *receiverTask) awaitCopies() {
	if seen := r.copying.Load(); seen%2 == 1 {
		for tries := 0; r.copying.Load() == seen; tries++ {
			r.backOff(tries)
		}
	}
}

func (r *receiverTask) receive(d *link.Datagram) {
	r.watchOverflow(d)
	e, p, qps := &d.Envelope, &r.packet, r.device.qps
	r.mark = link.MarkOf(e)
	for first := true; first || len(d.Data) > 0; first = false {
		roce := d.NextPacket()
		outcome := r.checkPacket(e, roce)
		switch {
		case outcome != trace.PacketReceived:
			r.record(outcome, 0, e, roce)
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

// deliverToGroup records a multicast packet once: as received if any member
// admits it, and otherwise with the last member's reason.
func (r *receiverTask) deliverToGroup(e *packet.Envelope, roce []byte) {
	p, members := &r.packet, r.device.groups[e.Dst]
	if p.DestQP != packet.MulticastQPN {
		members = nil
	}
	outcome := trace.DropNoQP
	for len(members) > 0 {
		outcome = members[0].admits(p, e)
		if outcome == trace.PacketReceived {
			break
		}
		members = members[1:]
	}
	if outcome == trace.PacketReceived && !r.trustsID(members[0], e, len(roce)) {
		outcome = trace.DropICRC
		members = nil
	}
	r.record(outcome, p.DestQP, e, roce)
	for _, q := range members {
		if q.admits(p, e) == trace.PacketReceived {
			r.dispatch(q, e, roce)
		}
	}
}

func (r *receiverTask) record(outcome trace.Kind, qpn packet.QPN, e *packet.Envelope, roce []byte) {
	r.turn.Count(outcome, 1)
	if outcome == trace.PacketReceived {
		r.receivedBytes.Add(uint64(len(roce)))
	}
	if r.turn.Tracer != nil {
		event := trace.Event{Kind: outcome, QPN: qpn, Envelope: *e, Packet: roce}
		if outcome != trace.DropMalformed {
			event.PSN = r.packet.PSN
		}
		r.turn.Trace(r.device.clock.Now(), event)
	}
}

func (r *receiverTask) deliver(q *QP, e *packet.Envelope, roce []byte) {
	outcome := q.admits(&r.packet, e)
	if outcome != trace.PacketReceived {
		r.record(outcome, r.packet.DestQP, e, roce)
		r.reportDrop(q, e, outcome)
		return
	}
	trusted := r.trustsID(q, e, len(roce))
	if !trusted {
		r.record(trace.DropICRC, 0, e, roce)
		return
	}
	r.record(outcome, r.packet.DestQP, e, roce)
	if q.peer != nil {
		q.peer.Observe(r.mark, e, &r.packet)
	}
	r.dispatch(q, e, roce)
}

// dispatch gives a packet that q has admitted to the half of q that it is for.
func (r *receiverTask) dispatch(q *QP, e *packet.Envelope, roce []byte) {
	p := &r.packet
	r.switchTo(q)
	if r.batchIsFull() {
		r.switchTo(nil) // its ACK must leave with the completions that the flush will publish
		r.flush()
		r.switchTo(q)
	}
	marked := e.TrafficClass&packet.ECNMask == packet.ECNCongestion || r.overflow.congested > 0 && q.context.Type == qp.RC
	congested := marked && (p.Opcode.IsRequest() || p.Opcode.Has(packet.HasPayload))
	if congested && q.context.Type.Connected() {
		q.responder.HandleCongestion(r.turn, r.device.config.CNPTrafficClass)
	}
	switch {
	case p.Opcode.IsRequest():
		r.watchBurst(q, len(roce))
		q.responder.Handle(r.turn, p, e)
		return
	case p.Opcode.IsResponse():
		r.turn.Note(trace.ResponseQueued, p.DestQP, p.PSN, 0, "")
	default:
		r.turn.Note(trace.CNPReceived, p.DestQP, 0, 0, "")
		q.responder.HandleCNP(r.turn)
	}
	p.FECN = congested
	r.forward(q, roce)
}

// forward passes the packet in the parser to the requester task: directly if
// that task is free, which saves a copy of READ data, and else through its ring.
func (r *receiverTask) forward(q *QP, roce []byte) {
	requester := &r.device.requester
	if !r.hasRequester && requester.borrow() {
		r.hasRequester = true
		requester.turn.Now = r.turn.Now
		requester.takeResponses()
	}
	if r.hasRequester {
		requester.handle(q, &r.packet)
		return
	}
	r.packet.PutHeaders(roce) // carries FECN across
	r.forwarded = true
	queued := requester.responses.Push(roce)
	if !queued {
		r.turn.Note(trace.DropBacklog, q.context.Number, r.packet.PSN, 0, "")
	}
}

// returnRequester gives the borrowed requester task back, marked as having work.
// Whoever ran this pass runs that task next, once the link is free for others to read.
func (r *receiverTask) returnRequester() {
	requester := &r.device.requester
	if r.hasRequester {
		requester.switchTo(nil)
		requester.release(true)
	} else if r.forwarded {
		requester.state.Or(again)
	}
	r.hasRequester = false
	r.forwarded = false
}

// switchTo finishes with the queue pair that had the last packets, if q is another.
func (r *receiverTask) switchTo(q *QP) {
	if previous := r.current; previous != q {
		r.current = q
		if previous != nil {
			previous.responder.Settle(r.turn)
			r.respond(previous)
		}
	}
}

func (r *receiverTask) respond(q *QP) {
	switch {
	case q.failureIsUnreported():
	case q.responder.OwesOnlyAck() && r.mayDelayAck(q):
		r.delayed.add(&q.delaying)
		r.hasDelayed.Store(true)
	default:
		more := q.responder.Transmit(r.turn)
		if more {
			r.ready.add(&q.responding)
		}
	}
	r.watchDeadline(q)
}

// mayDelayAck reports whether q's ACK can wait, to leave together with the application's reply.
// A device that serves other processes outlives them, so its ACKs can wait without Config.DelayACKs. The exception is
// a peer that is not a gorxe, whose ACK timeout may be shorter than a Go timer's delay.
func (r *receiverTask) mayDelayAck(q *QP) bool {
	d := r.device
	if q.State() == qp.Error {
		return false
	}
	wanted := d.config.DelayACKs || d.yieldCPU.Load() != nil && q.peer.IsGorxe()
	return wanted && d.driver.beingPolled()
}

// sendDelayedACKs adds the ACKs that were put off to the batch of either task.
func (r *receiverTask) sendDelayedACKs(w *worker) {
	for q := r.delayed.take(); q != nil; q = r.delayed.take() {
		if w.batchIsFull() {
			w.flush()
		}
		// If q now owes more than an ACK, it is on the ready list already.
		if q.responder.OwesOnlyAck() && !q.failureIsUnreported() {
			q.responder.Transmit(w.turn)
		}
	}
	r.hasDelayed.Store(false)
}
