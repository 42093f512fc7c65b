// Package incident says exactly why a request failed or a packet was turned away.
//
// The protocol code reports the facts, which costs no allocation. Explain turns them into
// a sentence, for whoever wants one.
package incident

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A Kind says what happened, and so which fields of an Incident are set.
type Kind uint8

// The kinds.
const (
	Failed   Kind = iota // Send ends in Status
	Waiting              // Send drew an RNR NAK, and waits for Wait
	Oversize             // Send is a datagram that is longer than the MTU
	Refused              // the responder refuses a request for Cause; Status is for Recv, which is nil if it holds none
	Dropped              // Packet, from Source, is dropped for the reason Drop; QP may be nil
	FirstPSN             // Packet is the first of a connection, and does not have the PSN that was expected
	Flushed              // Send or Recv is flushed
	Overrun              // Completion is lost, because its CQ is full
)

// An Incident is valid only during the call that reports it, which is made by a task.
type Incident struct {
	Kind Kind
	QP   *qp.Context
	Keys *memory.Table

	Send   *work.Send
	Status qp.Status
	Wait   time.Duration

	Completion *qp.Completion

	Cause      Cause
	Why        string // the responder's reason, for a cause that has no fuller explanation
	Target     Target
	Recv       *work.Recv
	RecvDomain *protection.Domain
	Received   uint64 // bytes of the message, with this packet

	Packet *packet.Packet // nil for a refusal that came when the data was copied
	Source netip.Addr
	Drop   trace.Kind
}

// A Target is the memory that a request names.
type Target struct {
	Key          packet.Key
	Addr, Length uint64
	Need         qp.Access
}

// A Cause is a class of reasons that have one remedy.
type Cause uint8

// The causes.
const (
	BadRequest Cause = iota
	BadKey           // a bad key; Explain narrows that down to one of the next five
	UnknownKey
	OtherDomain
	RegionRights
	OutOfRange
	Unmapped
	QPRights
	ShortReceive
	NoReceive
	WrongMTU
	ReadDepth
	NoAnswer
	PeerRefused
	FullCQ
	Injected
)

// A Reason is an incident in words.
type Reason struct {
	Cause  Cause
	Target Target // the memory concerned, if any
	Text   errs.Message
}

var (
	pathMTU = errs.Named("path MTU", "path_mtu")
	wrID    = errs.Named("ID", "wr_id")
)

func reasonf(cause Cause, format string, args ...any) Reason {
	return Reason{Cause: cause, Text: errs.Say(format, args...)}
}

// Ends reports whether the incident stops its queue pair.
func (i *Incident) Ends() bool {
	if i.Kind != Refused {
		return i.Kind == Failed || i.Kind == Overrun
	}
	return i.QP.Type == qp.RC || i.Status != qp.RemoteInvalidRequest && i.Status != qp.RemoteAccessError
}

// Explain gives the reason for an incident of the kind Failed, Refused or Overrun.
func (i *Incident) Explain() Reason {
	switch i.Kind {
	case Failed:
		return i.explainFailure()
	case Overrun:
		return reasonf(FullCQ, "the CQ was full, so the completion with %v %d was lost", wrID, i.Completion.ID)
	}
	return i.explainRefusal()
}

// Length returns the size of a request's message.
func Length(wr *work.Send) uint64 {
	if wr.IsInline {
		return uint64(len(wr.Inline))
	}
	return memory.ListLen(wr.SGEs)
}

func (i *Incident) explainFailure() Reason {
	if i.Send.Injected {
		return reasonf(Injected, "the fault \"fail\" chose this request")
	}
	wr := i.Send
	attr := &i.QP.Attr
	traits := work.TraitsOf(wr.Op)
	peer := fmt.Sprintf("QP %v at %v", attr.DestQPN, i.QP.Route.Dst)
	switch i.Status {
	case qp.LocalProtectionError:
		var need qp.Access
		if traits.Fetches {
			need = qp.LocalWrite
		}
		return explainList(i.Keys, i.QP.Domain, wr.SGEs, need)
	case qp.LocalLengthError:
		if traits.IsAtomic() {
			return reasonf(BadRequest, "an atomic needs a buffer of exactly 8 bytes, and this has %d", Length(wr))
		}
		return reasonf(BadRequest, "the message has %d bytes, and the most is 2 GiB", Length(wr))
	case qp.LocalOperationError:
		return i.explainOperation()
	case qp.BindError:
		return reasonf(BadRequest, "the %v was refused: a key is not valid in this PD or is still bound, or the range or rights go beyond the region's", wr.Op)
	case qp.BadResponse:
		return reasonf(WrongMTU, "the response of %s is not cut as this QP's %v of %d requires", peer, pathMTU, attr.PathMTU)
	case qp.RetryExceeded:
		return reasonf(NoAnswer, "%s did not acknowledge the request from PSN %d on, with a %v of %d and a timeout of %v",
			peer, wr.First.PSN(), errs.Named("retry count", "retry_cnt"), attr.RetryCount, attr.Timeout.Duration())
	case qp.RNRRetryExceeded:
		return reasonf(NoReceive, "%s had no receive posted, and the %v is %d", peer, errs.Named("RNR retry count", "rnr_retry"), attr.RNRRetry)
	case qp.RemoteAccessError:
		return reasonf(PeerRefused, "%s refused access to %#x..%#x with rkey %v", peer, wr.RemoteAddr, wr.RemoteAddr+Length(wr), wr.Key)
	case qp.RemoteInvalidRequest:
		return reasonf(PeerRefused, "%s found the request invalid; it was sent with %v %d", peer, pathMTU, attr.PathMTU)
	}
	return reasonf(PeerRefused, "%s could not carry out the request", peer)
}

func (i *Incident) explainOperation() Reason {
	switch wr, traits := i.Send, work.TraitsOf(i.Send.Op); {
	case !traits.AllowedOn(i.QP.Type):
		return reasonf(BadRequest, "this %v QP cannot do a %v", i.QP.Type, wr.Op)
	case !i.QP.Type.Connected() && wr.Route == nil:
		return reasonf(BadRequest, "the datagram has no address handle of the QP's PD")
	case traits.Fetches && wr.IsInline:
		return reasonf(BadRequest, "a %v brings data back, so it cannot be inline", wr.Op)
	case traits.Fetches && i.QP.Attr.InitiatorDepth == 0:
		return reasonf(ReadDepth, "the QP's %v is 0, so it may have no READ or atomic in flight", errs.Named("initiator depth", "max_rd_atomic"))
	}
	return reasonf(BadRequest, "the work request has an unknown opcode, or more SGEs or inline data than the QP holds")
}

func (i *Incident) explainRefusal() Reason {
	attr := &i.QP.Attr
	switch i.Cause {
	case BadKey:
		if i.Status == qp.LocalProtectionError {
			return explainList(i.Keys, i.RecvDomain, i.Recv.SGEs, qp.LocalWrite)
		}
		if reason, found := explainKey(i.Keys, i.QP.Domain, "rkey", i.Target); found {
			return reason
		}
		return Reason{BadRequest, i.Target, errs.Say("rkey %v: %s", i.Target.Key, i.Why)}
	case Unmapped:
		return Reason{Unmapped, i.Target, errs.Say("the memory of rkey %v is no longer mapped, or its protection has changed", i.Target.Key)}
	case QPRights:
		return Reason{QPRights, Target{Need: i.Target.Need}, errs.Say("the %v of QP %v do not allow %s", errs.Named("access flags", "qp_access_flags"), i.QP.Number, rights(i.Target.Need))}
	case ShortReceive:
		return i.explainShortReceive()
	case WrongMTU:
		return reasonf(WrongMTU, "a packet (%v) carries %d bytes, but QP %v has %v %d", i.Packet.Opcode, len(i.Packet.Payload), i.QP.Number, pathMTU, attr.PathMTU)
	case ReadDepth:
		return reasonf(ReadDepth, "QP %v has a %v of %d, and more READs and atomics than that were in flight",
			i.QP.Number, errs.Named("responder depth", "max_dest_rd_atomic"), attr.ResponderDepth)
	}
	return reasonf(BadRequest, "QP %v refused a request: %s", i.QP.Number, i.Why)
}

func (i *Incident) explainShortReceive() Reason {
	message := fmt.Sprintf("the message has %d", i.Received)
	switch {
	case !i.QP.Type.Connected():
		message = fmt.Sprintf("the datagram needs %d: %d for the GRH, and then its own %d", packet.GRHLen+i.Received, packet.GRHLen, i.Received)
	case !i.Packet.Opcode.EndsMessage():
		message = fmt.Sprintf("the message has more than %d", i.Received)
	}
	return reasonf(ShortReceive, "the receive with %v %d on QP %v holds %d bytes, and %s", wrID, i.Recv.ID, i.QP.Number, memory.ListLen(i.Recv.SGEs), message)
}
