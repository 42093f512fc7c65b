package tester

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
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
		answer, response.AtomicAckETH.Original = packet.OpAtomicAck, binary.BigEndian.Uint64(m.Data)
	case w.Op == packet.OpAtomicWrite:
		sent = m.Data
	case w.Op != packet.OpFlush:
		sent, answer = m.Data, packet.OpAck
		response.PSN = psn.Add(packet.Count(uint32(w.Length), q.MTU()) - 1)
	}
	m.Packets = q.segment(request, w, sent)
	m.Last().Solicited, m.Last().AckReq = w.Solicited, q.Transport == packet.RC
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
		p.Opcode, p.PSN = opcode, headers.PSN.Add(i)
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

// The memory that the tester claims to have. Every byte of each differs, so that a swap shows.
const (
	TesterAddr uint64     = 0x0011223344550000
	TesterKey  packet.Key = 0x0a0b0c0d
	testerWord uint64     = 0x0102030405060708 // what the device's atomics find
)

// Post has the device post work, and returns the packets that it should then send.
func (q *QP) Post(w Work) *Message {
	t := q.T
	if t.Fixed == nil {
		return q.PostAltered(w, func(*agent.SendWR) {})
	}
	t.NeedPost()
	t.timerUnknown = !q.NamesTimeout
	if q.payloads == nil {
		q.payloads = map[packet.PSN][]byte{}
	}
	m := &Message{work: w, id: t.NewID(), Data: make([]byte, w.Length)}
	addr := q.plan(m)
	t.postFixed(Posting{Work: w, VA: addr, RKey: TesterKey}, w.describe())
	return m
}

// plan builds the packets of work that the device is about to post, and returns the address that it aims at.
func (q *QP) plan(m *Message) (addr uint64) {
	t, w := q.T, m.work
	if w.IsAtomic() {
		m.Data = binary.BigEndian.AppendUint64(nil, testerWord)
	} else if w.Op == packet.OpRead {
		m.Data = t.Pattern(w.Length)
	}
	addr = TesterAddr + uint64(len(q.Posted))<<24
	q.build(m, &q.NextPosted, q.QPN, q.TesterQPN, packet.RETH{Addr: addr, RKey: TesterKey})
	q.Posted = append(q.Posted, m)
	for _, p := range m.Responses {
		p.AETH.MSN = packet.MSN(len(q.Posted))
	}
	t.Event("post #%d: %s", m.id, w.describe())
	t.LastPost = t.Now()
	return addr
}

// PostAltered is Post with a change to the work request. It needs a host.
func (q *QP) PostAltered(w Work, change func(*agent.SendWR)) *Message {
	t := q.T
	t.NeedHost()
	t.NeedOperation(w.Op)
	b := t.NewBuffer(w.Length)
	m := &Message{work: w, id: b.ID, Local: b, Data: b.Initial[:w.Length]}
	wr := agent.SendWR{
		ID: m.id, SGEs: b.SGEs(), Imm: w.Imm, InvalidateKey: w.Invalidate,
		RemoteAddr: q.plan(m), RKey: TesterKey, CompareAdd: w.SwapAdd,
		AH: q.AH, RemoteQPN: q.TesterQPN, RemoteQKey: q.Attr.QKey,
	}
	wr.Opcode, wr.Flags = w.request().Verb()
	switch w.Op {
	case packet.OpCompareSwap:
		wr.CompareAdd, wr.Swap = w.Compare, w.SwapAdd
	case packet.OpAtomicWrite:
		wr.SGEs, wr.AtomicWrite = nil, [WordLen]byte(m.Data)
	}
	change(&wr)
	t.prompt = prompt{at: t.Now(), posted: true}
	err := t.Verbs().PostSend(q.Handle, []agent.SendWR{wr})
	if w.Op == packet.OpAtomicWrite { // no attribute says whether a device has it
		t.SkipUnless(err, w.Op.String())
	}
	t.Must(err)
	return m
}

func (w Work) request() agent.Request {
	return agent.Request{Op: w.Op, Imm: w.Imm != 0, Invalidate: w.Invalidate != 0, Solicited: w.Solicited, Fence: w.Fence, Unsignaled: w.Unsignaled}
}

func (w Work) describe() string {
	opcode, _ := w.request().Verb()
	return fmt.Sprintf("%v of %d B", ibv.OpName(opcode), w.Length)
}
