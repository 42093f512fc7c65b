package requester

import (
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// mayBegin reports whether the next new request need not wait for earlier ones.
func (r *Requester) mayBegin(wr *work.Send) bool {
	switch {
	case r.qp.State() != qp.RTS:
		return false
	case wr.Op == qp.LocalInvalidate:
		return r.begun == 0 // an earlier request may still need the key, for a resend
	case wr.Flags&qp.Fence != 0:
		return r.awaited == 0 // 10.8.3.3
	case r.awaited > 0 && isEmptyRead(r.queue.At(r.begun-1)):
		// If its response is lost, rxe can repeat it only if no other READ or WRITE has run since.
		return isEmptyRead(wr)
	}
	return true
}

func isEmptyRead(wr *work.Send) bool { return wr.Op == qp.Read && memory.ListLen(wr.SGEs) == 0 }

// begin checks a request and gives it its PSNs. This happens once, however often
// it is sent, so it is also where a request that sends nothing takes effect.
func (r *Requester) begin(t *turn.Turn, wr *work.Send) {
	r.begun++
	wr.Progress = work.Progress{First: r.assigned, Began: t.Now}
	if t.OnBegin != nil {
		t.OnBegin(r.qp, wr)
	}
	traits := work.TraitsOf(wr.Op)
	switch {
	case wr.Defect != qp.Success:
	case !traits.AllowedOn(r.qp.Type):
		wr.Defect = qp.LocalOperationError
	case traits.IsLocal():
		wr.Defect = r.changeKey(t, wr)
	default:
		wr.Defect = r.measure(t, wr, traits)
	}
	r.assigned = wr.End()
	r.note(t, trace.RequestStarted, wr.First, int(wr.Packets), nameIfTraced(t, wr.Op))
}

func nameIfTraced(t *turn.Turn, op qp.Op) string {
	if t.Tracer == nil {
		return ""
	}
	return op.String()
}

// measure works out how many PSNs a request takes, or what is wrong with it.
func (r *Requester) measure(t *turn.Turn, wr *work.Send, traits *work.Traits) qp.Status {
	length := memory.ListLen(wr.SGEs)
	if wr.IsInline {
		length = uint64(len(wr.Inline))
	}
	if wr.Op == qp.Flush {
		length = 0
	}
	datagram, mtu := !r.qp.Type.Connected(), r.qp.Attr.PathMTU
	switch {
	case datagram && length > uint64(mtu):
		// It takes no PSN, sends nothing and is no error (C10-93.1.1).
		r.note(t, trace.DropOversize, wr.First, int(length), "")
		t.Report(incident.Incident{Kind: incident.Oversize, QP: r.qp, Send: wr})
		return qp.Success
	case length > qp.MaxMessageLen, traits.IsAtomic() && length != work.WordLen:
		return qp.LocalLengthError
	case datagram && wr.Route == nil, traits.Fetches && (wr.IsInline || r.qp.Attr.InitiatorDepth == 0):
		return qp.LocalOperationError
	}
	// Check every key now, so that a bad one does not leave half a message at the
	// peer. A message of one packet is checked as it is gathered. The keys of a READ
	// or an atomic are checked as its response is stored, when the peer has run it.
	packets := packet.Count(uint32(length), mtu)
	checkKeysNow := packets > 1 && !traits.Fetches && !wr.IsInline
	if checkKeysNow && !t.Keys.LocalList(r.qp.Domain, wr.SGEs) {
		return qp.LocalProtectionError
	}
	wr.Length = uint32(length)
	wr.Packets = int32(packets)
	return qp.Success
}

// changeKey binds, registers or invalidates.
func (r *Requester) changeKey(t *turn.Turn, wr *work.Send) qp.Status {
	var ok bool
	switch {
	case wr.Op == qp.LocalInvalidate:
		ok = t.Keys.Invalidate(r.qp, wr.Key, false)
	case wr.Binding == nil:
	case wr.Op == qp.BindWindow:
		ok = t.Keys.Bind(r.qp, wr.Binding)
	default:
		ok = t.Keys.FastRegister(r.qp, wr.Binding)
	}
	if !ok {
		return qp.BindError
	}
	t.AwaitResponder() // the completion promises that the old key touches nothing more
	return qp.Success
}
