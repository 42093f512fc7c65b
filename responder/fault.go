package responder

import (
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A fault is a reason to refuse a request, with what each end is told.
type fault struct {
	why    string
	nak    packet.Syndrome // for the requester
	status qp.Status       // for the receive in hand, if there is one
	event  qp.EventKind    // for the application otherwise
	local  bool            // the receive is to blame, not the request
}

func invalidRequest(why string) *fault {
	return &fault{why: why, nak: packet.NAKInvalidRequest, status: qp.RemoteInvalidRequest, event: qp.EventRequestError}
}

func accessViolation(why memory.Refusal) *fault {
	return &fault{why: string(why), nak: packet.NAKRemoteAccess, status: qp.RemoteAccessError, event: qp.EventAccessError}
}

func badReceive(why string, nak packet.Syndrome, status qp.Status) *fault {
	return &fault{why: why, nak: nak, status: status, event: qp.EventFatal, local: true}
}

var (
	faultOpcodeOrder     = invalidRequest("its opcode cannot follow the one before")
	faultNotEnabled      = invalidRequest("the QP's access flags do not allow the operation")
	faultPayloadLength   = invalidRequest("its payload or padding does not fit the opcode and the path MTU")
	faultWriteLength     = invalidRequest("the data does not add up to the length in the RETH")
	faultReadLength      = invalidRequest("it asks for more than 2 GiB")
	faultDepth           = invalidRequest("more READs and atomics are outstanding than the responder depth")
	faultMisaligned      = invalidRequest("the atomic's address is not a multiple of 8")
	faultFlushType       = invalidRequest("the FLUSH has an unknown placement or selectivity")
	faultInvalidate      = invalidRequest("the key that it names cannot be invalidated")
	faultDatagramTooLong = invalidRequest("the datagram and its 40-byte GRH area are longer than the posted receive")

	faultUnmapped = accessViolation("the region's memory is no longer mapped")

	faultReceiveTooSmall  = badReceive("the message is longer than the posted receive", packet.NAKInvalidRequest, qp.LocalLengthError)
	faultReceiveKey       = badReceive("the posted receive's memory cannot be written", packet.NAKRemoteOperation, qp.LocalProtectionError)
	faultReceiveMalformed = badReceive("the posted receive is malformed", packet.NAKRemoteOperation, qp.LocalOperationError)
)

// accessFault returns the fault for a refusal, or nil for none.
func accessFault(refusal memory.Refusal) *fault {
	if refusal == "" {
		return nil
	}
	return accessViolation(refusal)
}

// refuse deals with a fault in the packet psn. On RC, any fault ends the
// connection. An unreliable queue pair just loses the message, unless its own
// receive was at fault.
func (r *Responder) refuse(t *turn.Turn, f *fault, psn packet.PSN) {
	r.message.end()
	switch {
	case r.qp.Type == qp.RC:
		r.note(t, trace.FatalNAKSent, psn, 0, f.why)
		r.failure, r.verdict = f, verdict{true, psn, f.nak}
		r.Transmit(t)
	case f.local:
		r.failure = f
		r.fail(t)
	default:
		r.note(t, trace.DropRefused, psn, 0, f.why)
	}
}

// fail tells the application of the failure, and moves the queue pair to Error.
func (r *Responder) fail(t *turn.Turn) {
	f := r.failure
	if r.failure = nil; r.holding {
		r.completeReceive(t, qp.Completion{Op: qp.Recv, Status: f.status})
	} else {
		t.Raise(r.qp, f.event)
	}
	t.Fail(r.qp, qp.Error)
}

// flush fails a burst of posted receives, and reports whether more remain. Those
// in an SRQ stay, for the other queue pairs.
func (r *Responder) flush(t *turn.Turn) (more bool) {
	// What was received before the failure is still acknowledged: it has been
	// completed here, and its sender should not be left to time out.
	if r.OwesOnlyAck() {
		r.sendVerdict(t)
	}
	r.answers, r.verdict, r.failure = answers{}, verdict{}, nil
	r.releaseCompletions(t)
	for range turn.BurstPackets {
		if !r.holding && (r.receives.Shared || !r.receives.Queue.Take(&r.recv)) {
			if r.receives.Shared && !r.flushed {
				t.Raise(r.qp, qp.EventLastWQEReached)
			}
			r.flushed = true
			return false
		}
		r.completeReceive(t, qp.Completion{Op: qp.Recv, Status: qp.Flushed})
	}
	return true
}
