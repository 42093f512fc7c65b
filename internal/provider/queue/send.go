//go:build linux && (amd64 || arm64)

package queue

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Offsets in struct rxe_send_wqe.
const (
	sendID     = 0
	sendOpcode = 12
	sendFlags  = 16
	sendImm    = 20              // or the key to invalidate
	sendTarget = 24              // a union, by opcode
	sendAH     = sendTarget + 12 // of a datagram
	sendDMA    = 184
)

// Offsets in struct rxe_dma_info, which ends both kinds of request.
const (
	dmaLength   = 0
	dmaSGECount = 12
	dmaData     = 24 // SGEs, or inline bytes
)

// SGELen is the size of a struct rxe_sge.
const SGELen = 16

const flagInline = 1 << 3 // IBV_SEND_INLINE

// Routes finds the route of an address handle by its number, or returns nil.
type Routes func(number uint32) *packet.Envelope

// A Send is a send queue. It implements work.SendQueue.
type Send struct {
	ring
	routes Routes // nil unless the QP sends datagrams

	oldest uint32
	copied int           // requests from oldest on that are in slots
	unseen atomic.Uint32 // the index after those
	peeked sendSlot
	slots  []*sendSlot // by index, modulo a power of two that grows as more are in use at once
}

// A sendSlot is our own copy of a request, which the program cannot change.
type sendSlot struct {
	work.Send
	entry   []byte
	binding memory.Binding
}

// NewSend returns a queue of at least depth requests, each with room bytes for SGEs or inline data.
func NewSend(arena *Arena, depth, room int, routes Routes) (*Send, error) {
	r, err := newRing(arena, depth, sendDMA+dmaData+max(room, SGELen))
	if err != nil {
		return nil, err
	}
	return &Send{ring: r, routes: routes, slots: make([]*sendSlot, 1)}, nil
}

// HasUnseen reports whether there are requests that the engine has not looked
// at. Any goroutine may call it.
func (q *Send) HasUnseen() bool { return q.producer.Load()&q.mask != q.unseen.Load() }

// At implements work.SendQueue.
func (q *Send) At(n int) *work.Send {
	if n >= q.copied && n >= q.between(q.oldest, q.producer.Load()) {
		return nil
	}
	for ; q.copied <= n; q.copied++ {
		q.load((q.oldest + uint32(q.copied)) & q.mask)
	}
	return &q.slots[q.place(q.oldest+uint32(n))].Send
}

// Peek returns a copy of the n-th oldest request, which lasts until the next call, or nil. It must not run beside Pop.
func (q *Send) Peek(n int) *work.Send {
	if n >= q.between(q.oldest, q.producer.Load()) {
		return nil
	}
	q.peeked.entry = append(q.peeked.entry[:0], q.entry(q.oldest+uint32(n))...)
	q.peeked.decode(q.routes)
	return &q.peeked.Send
}

// PeekedAH returns the number of the address handle of the datagram that Peek has just returned.
func (q *Send) PeekedAH() uint32 { return native.Uint32(q.peeked.entry[sendAH:]) }

func (q *Send) place(index uint32) uint32 { return index & uint32(len(q.slots)-1) }

func (q *Send) growSlots() {
	old := q.slots
	q.slots = make([]*sendSlot, 2*len(old))
	for n := range uint32(len(old)) {
		q.slots[q.place(q.oldest+n)] = old[(q.oldest+n)&uint32(len(old)-1)]
	}
}

// Pop implements work.SendQueue.
func (q *Send) Pop() {
	q.oldest = (q.oldest + 1) & q.mask
	q.copied = q.copied - 1
	q.consumer.Store(q.oldest)
}

func (q *Send) load(index uint32) {
	if q.copied == len(q.slots) {
		q.growSlots()
	}
	s := q.slots[q.place(index)]
	if s == nil {
		s = new(sendSlot)
		q.slots[q.place(index)] = s
	}
	s.entry = append(s.entry[:0], q.entry(index)...)
	if !s.decode(q.routes) {
		s.Defect = qp.LocalOperationError
	}
	q.unseen.Store((index + 1) & q.mask)
}

// decode fills in the Send from the entry, and reports whether that made sense.
func (s *sendSlot) decode(routes Routes) bool {
	e, target := s.entry, s.entry[sendTarget:]
	opcode, flags := native.Uint32(e[sendOpcode:]), native.Uint32(e[sendFlags:])
	s.Send = work.Send{
		ID:    native.Uint64(e[sendID:]),
		Flags: qp.SendFlags(flags) & (qp.Fence | qp.Signaled | qp.Solicited),
		Imm:   binary.BigEndian.Uint32(e[sendImm:]),
		SGEs:  s.SGEs[:0],
	}
	if opcode > uint32(qp.AtomicWrite) {
		return false
	}
	s.Op = qp.Op(opcode)
	key := func(b []byte) packet.Key { return packet.Key(native.Uint32(b)) }

	switch s.Op {
	case qp.Send, qp.SendImm:
		if routes != nil {
			s.DestQPN = packet.QPN(native.Uint32(target)) & packet.MulticastQPN
			s.QKey = packet.QKey(native.Uint32(target[4:]))
			s.Route = routes(native.Uint32(e[sendAH:]))
			if s.Route == nil {
				return false
			}
		}
	case qp.SendInvalidate:
		s.Key = key(e[sendImm:])
	case qp.Write, qp.WriteImm, qp.Read, qp.AtomicWrite:
		s.RemoteAddr = native.Uint64(target)
		s.Key = key(target[8:])
	case qp.FetchAdd:
		s.RemoteAddr = native.Uint64(target)
		s.Operand = native.Uint64(target[8:])
		s.Key = key(target[24:])
	case qp.CompareSwap:
		s.RemoteAddr = native.Uint64(target)
		s.Key = key(target[24:])
		s.Compare = native.Uint64(target[8:])
		s.Operand = native.Uint64(target[16:])
	case qp.Flush:
		s.RemoteAddr = native.Uint64(target)
		s.Key = key(target[12:])
		s.FlushLength = native.Uint32(e[sendDMA+dmaLength:])
		s.FlushPlacement = packet.FlushPlacement(target[16])
		s.FlushSelectivity = packet.FlushSelectivity(target[17])
		return true
	case qp.LocalInvalidate:
		s.Key = key(e[sendImm:])
		return true
	case qp.BindWindow:
		// The window is named by its present key; only the low byte of the new one is the program's choice.
		s.binding = memory.Binding{
			Region: key(target[16:]),
			Key:    key(target[20:])&^0xff | key(target[24:])&0xff,
			Extent: memory.Extent{IOVA: native.Uint64(target), Length: native.Uint64(target[8:]), Access: qp.Access(native.Uint32(target[28:]))},
		}
		s.Binding = &s.binding
		return true
	default:
		return false
	}
	return s.decodePayload(flags&flagInline != 0)
}

func (s *sendSlot) decodePayload(flaggedInline bool) (ok bool) {
	dma := s.entry[sendDMA:]
	length, sges := native.Uint32(dma[dmaLength:]), native.Uint32(dma[dmaSGECount:])
	// ibv_wr_set_inline_data sets no flag: it just leaves a length with no SGEs.
	s.IsInline = flaggedInline || sges == 0 && length > 0
	if !s.IsInline {
		s.SGEs, ok = appendSGEs(s.SGEs, dma)
		return ok
	}
	if int(length) > len(dma[dmaData:]) {
		return false
	}
	s.Inline = dma[dmaData:][:length]
	return true
}

// appendSGEs decodes the list in an rxe_dma_info, and reports whether its count is possible.
func appendSGEs(list []qp.SGE, dma []byte) ([]qp.SGE, bool) {
	count, data := int(native.Uint32(dma[dmaSGECount:])), dma[dmaData:]
	if count > min(qp.MaxSGEs, len(data)/SGELen) {
		return list, false
	}
	for i := range count {
		sge := data[i*SGELen:]
		list = append(list, qp.SGE{Addr: native.Uint64(sge), Length: native.Uint32(sge[8:]), LKey: packet.Key(native.Uint32(sge[12:]))})
	}
	return list, true
}
