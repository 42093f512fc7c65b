package rxe

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/ring"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
)

// A RecvWR is a receive work request: a buffer for one incoming SEND, or the
// notice of one WRITE with immediate, which needs no SGEs.
type RecvWR struct {
	ID   uint64 // comes back in the completion
	SGEs []SGE
}

// A SendWR is a send work request. Only the fields that its Op needs are read.
type SendWR struct {
	ID    uint64 // comes back in the completion
	Op    Op
	Flags SendFlags

	// SGEs is the data to send, or the place for what a READ or an atomic
	// fetches. It belongs to the device until the request, or a later one, completes.
	SGEs []SGE
	// Inline is data to send in place of SGEs. It is copied at once, and needs no region.
	Inline []byte

	Remote Remote // for READs, WRITEs, atomics and OpFlush
	Imm    uint32 // for OpSendImm and OpWriteImm

	// OpFetchAdd adds Operand. OpCompareSwap stores it if the word equals
	// Compare. Both fetch the old word into 8 bytes of SGEs, in host byte order.
	// OpAtomicWrite sends exactly 8 bytes of data, as a WRITE does.
	Operand, Compare uint64

	Invalidate Key      // for OpSendInvalidate and OpLocalInvalidate
	Binding    *Binding // for OpBindWindow and OpFastRegister
	Flush      Flush    // for OpFlush
	To         Datagram // for a UD queue pair
}

// A Datagram says where a UD send goes.
type Datagram struct {
	AH   *AH
	QPN  QPN  // MulticastQPN for a multicast group
	QKey QKey // with the top bit set, the queue pair's own is sent instead
}

// Flush describes an OpFlush, which completes once earlier WRITEs have reached a place.
type Flush struct {
	Length      uint32 // from Remote on
	WholeRegion bool   // the region of Remote.Key, whatever the range
	Persistent  bool   // persistent memory, rather than where every reader sees them
}

// PostSend posts all of the requests, in order, or none. If the device is idle it
// sends them before it returns, so many in one call share their system calls.
// A request holds its slot until the peer has acknowledged it, signalled or not.
//
// Keys and ranges are checked when a request runs, and a bad one comes back as a failed completion.
func (q *QP) PostSend(wrs ...SendWR) error { return q.postSend(wrs, nil) }

// postSend has the completions go to sink, unless that is nil.
func (q *QP) postSend(wrs []SendWR, sink work.Sink) error {
	if err := q.engine.CheckPostSend(); err != nil {
		return err
	}
	for i := range wrs {
		if err := q.checkSend(&wrs[i]); err != nil {
			return fmt.Errorf("send request %d of %d: %w", i+1, len(wrs), err)
		}
	}
	first, ok := q.sends.Reserve(len(wrs))
	if !ok {
		return noRoom(errSendQueueFull, len(wrs), q.sends.Cap())
	}
	for i := range wrs {
		ticket := first + ring.Ticket(i)
		entry := q.sends.Entry(ticket)
		wrs[i].copyTo(entry)
		entry.Sink = sink
		q.sends.Publish(ticket)
	}
	q.engine.RingSend()
	return nil
}

// Programs post until a queue is full as a matter of course, so these errors are made once.
var (
	errSendQueueFull = fmt.Errorf("%w: wait for earlier sends to complete, or raise Capacity.SendWRs", ErrQueueFull)
	errRecvQueueFull = fmt.Errorf("%w: wait for earlier receives to complete, or make the receive queue deeper", ErrQueueFull)
)

func noRoom(full error, n, depth int) error {
	if n > depth {
		return errs.Invalidf("%d requests can never fit a queue of depth %d; post fewer at once, or make it deeper", n, depth)
	}
	return full
}

func (q *QP) checkSend(wr *SendWR) error {
	traits := work.TraitsOf(wr.Op)
	length := memory.ListLen(wr.SGEs) + uint64(len(wr.Inline))
	switch {
	case !traits.AllowedOn(q.Type()):
		return errs.Invalidf("Op is %v, which a %v QP cannot post", wr.Op, q.Type())
	case wr.Flags&^(Fence|Signaled|Solicited) != 0:
		return errs.Invalidf("Flags is %#x; the flags are Fence, Signaled and Solicited", uint8(wr.Flags))
	case len(wr.SGEs) > q.capacity.SendSGEs:
		return errs.Invalidf("SGEs has %d entries; this QP takes at most %d", len(wr.SGEs), q.capacity.SendSGEs)
	case len(wr.Inline) > q.capacity.InlineLen:
		return errs.Invalidf("Inline has %d bytes; this QP takes at most %d, so register the data and use SGEs", len(wr.Inline), q.capacity.InlineLen)
	case len(wr.Inline) > 0 && (len(wr.SGEs) > 0 || traits.Fetches):
		return errs.Invalidf("Inline is set; it cannot go with SGEs, nor with a READ or an atomic that fetches")
	case length > MaxMessageLen:
		return errs.Invalidf("SGEs add up to %d bytes; a message holds at most 2 GiB", length)
	case traits.IsAtomic() && length != work.WordLen:
		return errs.Invalidf("the data of a %v is %d bytes; it must be exactly 8", wr.Op, length)
	case (wr.Op == OpBindWindow || wr.Op == OpFastRegister) && !wr.Binding.isFor(wr.Op, q.device):
		return errs.Invalidf("Binding must come from this device: from an MW for OpBindWindow, or from a FastMR for OpFastRegister")
	case q.Type() == UD:
		return q.checkDatagram(&wr.To, length)
	}
	return nil
}

func (q *QP) checkDatagram(to *Datagram, length uint64) error {
	switch mtu := q.device.engine.ActiveMTU(); {
	case to.AH == nil || to.AH.device != q.device:
		return errs.Invalidf("To.AH must be an address handle of this device; make one with PD.CreateAH")
	case to.QPN > packet.MulticastQPN:
		return errs.Invalidf("To.QPN is %v; it must fit in 24 bits", to.QPN)
	case length > uint64(mtu):
		return errs.Invalidf("the datagram is %d bytes; UD sends at most one MTU, %d", length, mtu)
	}
	return nil
}

func (wr *SendWR) copyTo(s *work.Send) {
	s.ID = wr.ID
	s.Op = wr.Op
	s.Flags = wr.Flags
	s.Defect = StatusSuccess
	s.SGEs = append(s.SGEs[:0], wr.SGEs...)
	s.IsInline = len(wr.Inline) > 0
	if s.IsInline {
		s.Inline = append(s.Inline[:0], wr.Inline...)
	}
	s.RemoteAddr = wr.Remote.Addr
	s.Key = wr.Remote.Key
	s.Imm = wr.Imm
	s.Operand = wr.Operand
	s.Compare = wr.Compare
	switch wr.Op {
	case OpSendInvalidate, OpLocalInvalidate:
		s.Key = wr.Invalidate
	case OpBindWindow, OpFastRegister:
		s.Binding = wr.Binding.binding
	case OpFlush:
		s.FlushLength = wr.Flush.Length
		s.FlushPlacement = packet.FlushGlobal
		s.FlushSelectivity = packet.FlushRange
		if wr.Flush.Persistent {
			s.FlushPlacement = packet.FlushPersistent
		}
		if wr.Flush.WholeRegion {
			s.FlushSelectivity = packet.FlushRegion
		}
	}
	if wr.To.AH != nil {
		s.Route = wr.To.AH.route
		s.DestQPN = wr.To.QPN
		s.QKey = wr.To.QKey
	}
}

// PostRecv posts all of the receives, in order, or none. On a UD queue pair, each
// needs GRHLen bytes more than the longest datagram.
func (q *QP) PostRecv(wrs ...RecvWR) error {
	if err := q.engine.CheckPostRecv(); err != nil {
		return err
	}
	if q.recvs == nil {
		return errs.Invalidf("QP %v takes its receives from an SRQ; post them there", q.QPN())
	}
	if err := postRecvs(q.recvs, q.capacity.RecvSGEs, wrs); err != nil {
		return err
	}
	q.engine.RingRecv()
	return nil
}

func postRecvs(recvs *work.Recvs, maxSGEs int, wrs []RecvWR) error {
	for i := range wrs {
		if n := len(wrs[i].SGEs); n > maxSGEs {
			return errs.Invalidf("receive request %d of %d: SGEs has %d entries; this queue takes at most %d", i+1, len(wrs), n, maxSGEs)
		}
	}
	queue, first := recvs.Reserve(len(wrs))
	if queue == nil {
		return noRoom(errRecvQueueFull, len(wrs), recvs.Cap())
	}
	for i := range wrs {
		ticket := first + ring.Ticket(i)
		slot := queue.Entry(ticket)
		slot.ID = wrs[i].ID
		slot.SGEs = append(slot.SGEs[:0], wrs[i].SGEs...)
		queue.Publish(ticket)
	}
	return nil
}
