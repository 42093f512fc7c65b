package tester

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// Work describes one message, whichever end sends it.
type Work struct {
	Op               packet.Operation
	Length           int
	Imm              uint32     // immediate data, unless 0
	Invalidate       packet.Key // a key for a SEND to revoke, unless 0
	Compare, SwapAdd uint64
	Solicited        bool

	// These matter only to work that the device posts.
	Fence, Unsignaled bool
}

// Send is a SEND of length bytes.
func Send(length int) Work { return Work{Op: packet.OpSend, Length: length} }

// Write is a WRITE of length bytes.
func Write(length int) Work { return Work{Op: packet.OpWrite, Length: length} }

// Read is a READ of length bytes.
func Read(length int) Work { return Work{Op: packet.OpRead, Length: length} }

// FetchAdd is an atomic addition.
func FetchAdd(add uint64) Work { return Work{Op: packet.OpFetchAdd, Length: WordLen, SwapAdd: add} }

// CompareSwap is an atomic that stores swap if it finds compare.
func CompareSwap(compare, swap uint64) Work {
	return Work{Op: packet.OpCompareSwap, Length: WordLen, Compare: compare, SwapAdd: swap}
}

// WordLen is the length of an atomic's word.
const WordLen = 8

// WithImm adds immediate data.
func (w Work) WithImm() Work {
	w.Imm = 0x01020304
	return w
}

// ExtraHeader returns the header that the last packet adds.
func (w Work) ExtraHeader() packet.Parts {
	switch {
	case w.Imm != 0:
		return packet.HasImmDt
	case w.Invalidate != 0:
		return packet.HasIETH
	}
	return 0
}

// IsAtomic reports whether it is a fetch-and-add or a compare-and-swap.
func (w Work) IsAtomic() bool { return w.Op == packet.OpFetchAdd || w.Op == packet.OpCompareSwap }

// A Message is Work in packets. A script may change them before it injects or expects them.
type Message struct {
	Packets []*packet.Packet // from the requester
	// Responses is how an RC responder should answer: an ACK of the last packet,
	// the data of a READ, or what an atomic found.
	Responses []*packet.Packet

	work   Work
	Data   []byte  // what is sent, or what a READ or an atomic returns
	stored []byte  // what it leaves in the region
	Offset int     // in the device's region, of the tester's request
	id     uint64  // of work that the device posted
	Local  *Buffer // the same; nil on a fixed QP
}

// First returns the first packet of the request.
func (m *Message) First() *packet.Packet { return m.Packets[0] }

// Last returns its last.
func (m *Message) Last() *packet.Packet { return m.Packets[len(m.Packets)-1] }

// Request builds the tester's next request and sends nothing. Each WRITE and
// READ gets a part of the device's region to itself, while all atomics share its
// first word, which starts as 0.
func (q *QP) Request(w Work) *Message {
	offset := 0
	if w.Op != packet.OpSend && !w.IsAtomic() {
		offset = q.Region.take(q.T, w.Length)
	}
	return q.RequestAt(w, offset)
}

// RequestAt is Request at a given offset in the region.
func (q *QP) RequestAt(w Work, offset int) *Message {
	q.T.NeedOperation(w.Op)
	r := q.Region
	m := &Message{work: w, Offset: offset}
	switch {
	case w.IsAtomic() && q.ByteOrder != nil:
		word := q.ByteOrder.Uint64(r.Model[offset:])
		m.Data = binary.BigEndian.AppendUint64(nil, word)
		m.stored = make([]byte, WordLen)
		q.ByteOrder.PutUint64(m.stored, w.result(word))
	case w.IsAtomic():
		m.Data = binary.BigEndian.AppendUint64(nil, r.word)
		r.word = w.result(r.word)
	case w.Op == packet.OpRead:
		m.Data = slices.Clone(r.Model[offset : offset+w.Length])
	default:
		m.Data = q.T.Pattern(w.Length)
		if w.Op == packet.OpWrite || w.Op == packet.OpAtomicWrite {
			m.stored = m.Data
		}
	}
	copy(r.Model[offset:], m.stored)
	q.build(m, &q.NextRequest, q.TesterQPN, q.QPN, packet.RETH{Addr: r.Addr + uint64(offset), RKey: r.RKey})
	q.requests = append(q.requests, request{m.First().PSN, len(m.Packets), func() *Message { return m }})
	return m
}

// ReserveSend is Request for a SEND that may be too long to keep in memory. It takes
// the PSNs now, and returns a function that builds the same message at each call.
func (q *QP) ReserveSend(w Work) func() *Message {
	q.T.NeedOperation(w.Op)
	q.T.patterns++
	pattern := q.T.patterns
	before := *q
	build := func() *Message {
		m := &Message{work: w, Data: nthPattern(pattern, w.Length)}
		before.build(m, new(before.NextRequest), q.TesterQPN, q.QPN, packet.RETH{})
		return m
	}
	packets := packet.Count(uint32(w.Length), q.MTU())
	q.requests = append(q.requests, request{q.NextRequest, packets, build})
	q.NextRequest = q.NextRequest.Add(packets)
	return build
}

// A request records which PSNs one of the tester's messages has.
type request struct {
	first   packet.PSN
	packets int
	message func() *Message
}

// Segment returns the packet with a PSN, if it is part of a request that has several.
func (q *QP) Segment(psn packet.PSN) *packet.Packet {
	for _, r := range slices.Backward(q.requests) {
		if i := psn.Sub(r.first); r.packets > 1 && i >= 0 && i < r.packets {
			return r.message().Packets[i]
		}
	}
	return nil
}

// HasOperation reports whether the device's responder has op.
func (t *T) HasOperation(op packet.Operation) bool {
	h := t.Host
	switch {
	case h == nil:
		return t.Fixed.Has(op)
	case op == packet.OpRead:
		return min(h.MaxInitiatorDepth, h.MaxResponderDepth) > 0
	}
	return h.Atomics || !(Work{Op: op}).IsAtomic()
}

// NeedOperation skips the case if it has not.
func (t *T) NeedOperation(op packet.Operation) {
	t.needResponder()
	if !t.HasOperation(op) {
		t.Skip(fmt.Sprintf("the device has no %v", op))
	}
}

func (t *T) needResponder() {
	if f := t.Fixed; f != nil && !f.Responds() {
		t.Skip("the device has no responder")
	}
}

// build fills in a message's packets and responses, and moves psn past them.
func (q *QP) build(m *Message, psn *packet.PSN, from, to packet.QPN, remote packet.RETH) {
	w := m.work
	remote.Length = uint32(w.Length)
	request := packet.Packet{
		BTH:       packet.BTH{PKey: q.PKey, DestQP: to, PSN: *psn},
		DETH:      packet.DETH{QKey: q.Attr.QKey, SourceQP: from},
		FETH:      packet.FETH{Placement: packet.FlushGlobal},
		RETH:      remote,
		AtomicETH: packet.AtomicETH{Addr: remote.Addr, RKey: remote.RKey, SwapAdd: w.SwapAdd, Compare: w.Compare},
		ImmDt:     packet.ImmDt{Value: w.Imm},
		IETH:      packet.IETH{RKey: w.Invalidate},
	}
	response := packet.Packet{BTH: packet.BTH{PKey: q.PKey, DestQP: from, PSN: *psn}, AETH: packet.AETH{Syndrome: packet.Ack}}
	var sent, returned []byte
	answer := packet.OpReadResponse
	switch {
	case w.Op == packet.OpRead:
		returned = m.Data
	case w.IsAtomic():
		answer = packet.OpAtomicAck
		response.AtomicAckETH.Original = binary.BigEndian.Uint64(m.Data)
	case w.Op == packet.OpAtomicWrite:
		sent = m.Data
	case w.Op != packet.OpFlush:
		sent = m.Data
		answer = packet.OpAck
		response.PSN = psn.Add(packet.Count(uint32(w.Length), q.MTU()) - 1)
	}
	m.Packets = q.segment(request, w, sent)
	m.Last().Solicited = w.Solicited
	m.Last().AckReq = q.Transport == packet.RC
	if q.Transport == packet.RC {
		m.Responses = q.segment(response, Work{Op: answer}, returned)
	}
	*psn = psn.Add(max(len(m.Packets), len(m.Responses)))
}

// segment cuts data into packets with the given headers.
func (q *QP) segment(headers packet.Packet, w Work, data []byte) []*packet.Packet {
	packets := make([]*packet.Packet, packet.Count(uint32(len(data)), q.MTU()))
	for i := range packets {
		opcode, ok := packet.FindOpcode(q.Transport, w.Op, packet.PositionOf(i, len(packets)), w.ExtraHeader())
		if !ok {
			q.T.Stop(fmt.Errorf("the script asks for a message that %v does not have: %+v", q.Transport, w))
		}
		p := headers
		p.Opcode = opcode
		p.PSN = headers.PSN.Add(i)
		p.SetPayload(data[i*q.MTU() : min((i+1)*q.MTU(), len(data))])
		packets[i] = &p
	}
	return packets
}

// Resume returns what is left of a READ once its first n responses have arrived.
func (q *QP) Resume(read *Message, n int) *Message {
	request, done := read.First(), n*q.MTU()
	rest := &Message{work: Read(read.work.Length - done), Data: read.Data[done:]}
	psn := request.PSN.Add(n)
	q.build(rest, &psn, read.Responses[0].DestQP, request.DestQP, packet.RETH{Addr: request.RETH.Addr + uint64(done), RKey: request.RETH.RKey})
	for _, p := range rest.Responses {
		p.AETH.MSN = read.Responses[0].AETH.MSN
	}
	return rest
}

// Altered returns a copy of p with a change.
func Altered(p *packet.Packet, change func(*packet.Packet)) *packet.Packet {
	other := *p
	change(&other)
	return &other
}
