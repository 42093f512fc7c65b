package responder

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A refusal is a reason to refuse a request, with what each end is told.
type refusal struct {
	why    string
	nak    packet.Syndrome // for the requester
	status qp.Status       // for the receive in hand, if there is one
	event  qp.EventKind    // for the application otherwise
	local  bool            // the receive is to blame, not the request
}

func invalidRequest(why string) *refusal {
	return &refusal{why: why, nak: packet.NAKInvalidRequest, status: qp.RemoteInvalidRequest, event: qp.EventRequestError}
}

func accessViolation(why memory.Refusal) *refusal {
	return &refusal{why: string(why), nak: packet.NAKRemoteAccess, status: qp.RemoteAccessError, event: qp.EventAccessError}
}

func badReceive(why string, nak packet.Syndrome, status qp.Status) *refusal {
	return &refusal{why: why, nak: nak, status: status, event: qp.EventFatal, local: true}
}

var (
	refuseOpcodeOrder     = invalidRequest("its opcode cannot follow the one before")
	refuseNotEnabled      = invalidRequest("the QP's access flags do not allow the operation")
	refusePayloadLength   = invalidRequest("its payload or padding does not fit the opcode and the path MTU")
	refuseWriteLength     = invalidRequest("the data does not add up to the length in the RETH")
	refuseReadLength      = invalidRequest("it asks for more than 2 GiB")
	refuseDepth           = invalidRequest("more READs and atomics are outstanding than the responder depth")
	refuseMisaligned      = invalidRequest("the atomic's address is not a multiple of 8")
	refuseFlushType       = invalidRequest("the FLUSH has an unknown placement or selectivity")
	refuseInvalidate      = invalidRequest("the key that it names cannot be invalidated")
	refuseDatagramTooLong = invalidRequest("the datagram and its 40-byte GRH area are longer than the posted receive")

	refuseUnmapped = accessViolation("the region's memory is no longer mapped")
	// The process that owns the memory has exited. A kernel destroys such a process's queue pairs before it frees the
	// pages,
	// so on real hardware the peer hears nothing. It gets no NAK here either.
	refuseGone = &refusal{status: qp.Flushed, event: qp.EventFatal}

	refuseReceiveTooSmall  = badReceive("the message is longer than the posted receive", packet.NAKInvalidRequest, qp.LocalLengthError)
	refuseReceiveKey       = badReceive("the posted receive's memory cannot be written", packet.NAKRemoteOperation, qp.LocalProtectionError)
	refuseReceiveMalformed = badReceive("the posted receive is malformed", packet.NAKRemoteOperation, qp.LocalOperationError)
)

// checkAccess returns the refusal for an access that the key table denied, or nil if it was allowed.
func checkAccess(denied memory.Refusal) *refusal {
	if denied == "" {
		return nil
	}
	return accessViolation(denied)
}

// copyFailed returns the refusal for a copy that failed although its key was valid.
func copyFailed(gone bool, otherwise *refusal) *refusal {
	if gone {
		return refuseGone
	}
	return otherwise
}

// refuseIf refuses a packet, unless refused is nil. If the copy of an earlier packet has failed, that one is refused
// instead.
func (r *Responder) refuseIf(t *turn.Turn, refused *refusal, p *packet.Packet) {
	if refused != nil && r.Settle(t) {
		r.reportRefusal(t, refused, p, r.targetOf(p))
		r.refuse(t, refused, p.PSN)
	}
}

// refuse turns down the packet psn. On RC, that ends the connection. An unreliable
// queue pair just loses the message, unless its own receive was to blame.
func (r *Responder) refuse(t *turn.Turn, refused *refusal, psn packet.PSN) {
	r.message.end()
	r.early.Discard()
	switch {
	case refused == refuseGone:
		r.failure = refused
		r.acks = nil
		r.fail(t)
	case r.qp.Type == qp.RC:
		r.note(t, trace.FatalNAKSent, psn, 0, refused.why)
		r.failure = refused
		r.oweFatalNAK(t, psn, refused.nak)
		r.Transmit(t)
	case refused.local:
		r.failure = refused
		r.fail(t)
	default:
		r.note(t, trace.DropRefused, psn, 0, refused.why)
		r.abandonMessage()
	}
}

// fail tells the application of the failure, and moves the queue pair to Error.
func (r *Responder) fail(t *turn.Turn) {
	refused := r.failure
	r.failure = nil
	if r.holding {
		r.completeReceive(t, qp.Completion{Op: qp.Recv, Status: refused.status})
	} else {
		t.Raise(r.qp, refused.event)
	}
	t.Fail(r.qp, qp.Error)
}

// flush fails a burst of posted receives, and reports whether more remain. Those
// in an SRQ stay, for the other queue pairs.
func (r *Responder) flush(t *turn.Turn) (more bool) {
	// What was received before the failure is still acknowledged: it has been
	// completed here, and its sender should not be left to time out.
	r.sendAcks(t)
	r.acks = nil
	r.resources = resources{}
	r.pausedUntil = clock.Never
	r.failure = nil
	r.early.Discard()
	r.releaseCompletions(t)
	for range turn.BurstPackets {
		if !r.holding && !r.receives.Shared {
			r.holding = r.receives.Queue.Take(&r.recv)
		}
		if !r.holding {
			if r.receives.Shared && !r.flushed {
				t.Raise(r.qp, qp.EventLastWQEReached)
			}
			r.flushed = true
			return false
		}
		t.Report(incident.Incident{Kind: incident.Flushed, QP: r.qp, Recv: &r.recv})
		r.completeReceive(t, qp.Completion{Op: qp.Recv, Status: qp.Flushed})
	}
	return true
}
