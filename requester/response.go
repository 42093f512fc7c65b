package requester

import (
	"encoding/binary"
	"slices"

	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Handle takes one response. Its payload must stay intact until Settle.
func (r *Requester) Handle(t *turn.Turn, p *packet.Packet) {
	if r.fast != nil {
		r.fast.handle(t, p)
	} else {
		r.handle(t, p)
	}
}

func (r *Requester) handle(t *turn.Turn, p *packet.Packet) {
	if !r.qp.State().AcceptsResponses() {
		return // it failed while the response was on its way here
	}
	switch at := r.seqOf(p.PSN); {
	case at >= r.sent:
		r.note(t, trace.DropUnsentResponse, at, 0, "")
	case isNAK(p):
		r.handleNAK(t, at, p.AETH.Syndrome)
	case at < r.unacked:
		r.note(t, trace.DropStaleResponse, at, 0, "")
	case p.Opcode == packet.RCAck:
		// The credit code is ignored: some hardware always sends 0, and RNR NAKs do the same job.
		r.acknowledge(t, at+1)
	default:
		isNext := r.acknowledge(t, at)
		if isNext {
			r.handleResult(t, at, p)
		}
	}
}

func isNAK(p *packet.Packet) bool { return p.Opcode.Has(packet.HasAETH) && !p.AETH.Syndrome.IsAck() }

// Settle finishes storing the READ data that Handle has taken, and reports whether it could.
func (r *Requester) Settle(t *turn.Turn) bool {
	_, ok := t.Scatter.Commit()
	if !ok && r.qp.State().AcceptsResponses() {
		r.fail(t, qp.LocalProtectionError)
	}
	return ok
}

// acknowledge advances unacked to end, since a response also acknowledges all earlier packets. It reports whether it
// got all the way. It stops at a READ or an atomic that still awaits its result: that result was lost, which is an
// implied NAK.
func (r *Requester) acknowledge(t *turn.Turn, end work.Seq) bool {
	from := r.unacked
	for r.unacked < end && r.begun > 0 {
		wr := r.queue.At(0)
		if work.TraitsOf(wr.Op).NeedsResource() {
			break
		}
		r.unacked = min(end, wr.End())
		r.retire(t)
	}
	if !r.qp.State().AcceptsResponses() {
		return false // retiring reached a defective request
	}
	if r.unacked > from {
		r.note(t, trace.Acknowledged, r.unacked, int(r.unacked-from), "")
		r.progressed(t, from)
	}
	if r.unacked < end {
		r.note(t, trace.ImpliedNAK, r.unacked, 0, "")
		r.handleGap(t, laterResponse)
		return false
	}
	return true
}

const laterResponse = "a later response came first"

// progressed is called after every advance of unacked. It resets the retry counts and the ACK timer.
func (r *Requester) progressed(t *turn.Turn, from work.Seq) {
	if r.next < r.unacked {
		r.rewind() // a response to the first attempt has overtaken the resend
	}
	r.recovering = false
	r.heard(t)
	r.qp.Timers.Refill(&r.qp.Attr)
	if r.next == r.unacked {
		r.qp.Timers.Stop()
	} else {
		r.qp.Timers.StartAck(t.Now, &r.qp.Attr, t.MinTimeout)
	}
	r.fast.afterProgress(t, from)
	r.flight.Acknowledged(t.Now, int(r.unacked-from), r.inFlight(), r.awaited > 0)
}

// handleResult takes the READ response or the atomic ACK that the oldest request is waiting for.
func (r *Requester) handleResult(t *turn.Turn, at work.Seq, p *packet.Packet) {
	wr := r.queue.At(0)
	traits := work.TraitsOf(wr.Op)
	endsPiece := traits.NeedsResource() && at+1 == r.pieceEnd(wr, at)
	var offset, length uint32
	if wr.Op == qp.Read {
		offset, length = r.segment(wr, at)
	}
	// Whether the packet is a First does not matter: rxe resumes a READ with a Middle.
	if p.Opcode.Operation() != traits.Response || p.Opcode.EndsMessage() != endsPiece || len(p.Payload) != int(length) {
		r.fail(t, qp.BadResponse)
		return
	}

	data := p.Payload
	if traits.Response == packet.OpAtomicAck {
		data = binary.NativeEndian.AppendUint64(t.Word[:0], p.AtomicAckETH.Original)
	}
	if !t.Scatter.AddList(r.qp.Domain, wr.SGEs, uint64(offset), data, p.PSN) {
		r.fail(t, qp.LocalProtectionError)
		return
	}
	if endsPiece {
		if !r.Settle(t) {
			return
		}
		r.pieceEnds = slices.Delete(r.pieceEnds, 0, 1)
		if at < r.next {
			r.awaited--
		}
	}
	r.unacked++
	r.retire(t)
	if r.qp.State().AcceptsResponses() {
		r.progressed(t, at)
	}
}

func (r *Requester) handleNAK(t *turn.Turn, at work.Seq, syndrome packet.Syndrome) {
	status, fatal := fatalStatus[syndrome]
	if !fatal && !syndrome.IsRNR() && syndrome != packet.NAKSequence {
		r.note(t, trace.DropReservedNAK, at, 0, syndrome.String()) // a reserved code acknowledges nothing
		return
	}
	if fatal && r.begun > 0 && at >= r.queue.At(0).First {
		at = max(at, r.unacked) // a READ that fails part-way may be refused under its first PSN
	}
	if at < r.unacked {
		r.note(t, trace.DropStaleResponse, at, 0, "")
		return
	}
	if !r.acknowledge(t, at) {
		return
	}
	r.heard(t)
	switch {
	case fatal:
		r.note(t, trace.FatalNAKReceived, at, 0, syndrome.String())
		r.fail(t, status)
	case syndrome.IsRNR():
		r.waitForReceiver(t, syndrome.RNRTimer())
	default:
		r.note(t, trace.SequenceNAKReceived, at, 0, "")
		r.handleGap(t, "the peer reported a gap")
	}
}

// fatalStatus gives the NAKs that end the connection, and how each fails its request.
var fatalStatus = map[packet.Syndrome]qp.Status{
	packet.NAKInvalidRequest:  qp.RemoteInvalidRequest,
	packet.NAKRemoteAccess:    qp.RemoteAccessError,
	packet.NAKRemoteOperation: qp.RemoteOperationError,
}
