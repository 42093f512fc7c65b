package conformance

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
func FetchAdd(add uint64) Work { return Work{Op: packet.OpFetchAdd, Length: wordLen, SwapAdd: add} }

// CompareSwap is an atomic that stores swap if it finds compare.
func CompareSwap(compare, swap uint64) Work {
	return Work{Op: packet.OpCompareSwap, Length: wordLen, Compare: compare, SwapAdd: swap}
}

const wordLen = 8

func (w Work) withImm() Work {
	w.Imm = 0x01020304
	return w
}

func (w Work) extraHeader() packet.Parts {
	switch {
	case w.Imm != 0:
		return packet.HasImmDt
	case w.Invalidate != 0:
		return packet.HasIETH
	}
	return 0
}

func (w Work) isAtomic() bool { return w.Op == packet.OpFetchAdd || w.Op == packet.OpCompareSwap }

// A Message is Work in packets. A script may change them before it injects or expects them.
type Message struct {
	Packets []*packet.Packet // from the requester
	// Responses is how an RC responder should answer: an ACK of the last packet,
	// the data of a READ, or what an atomic found.
	Responses []*packet.Packet

	work   Work
	data   []byte  // what is sent, or what a READ or an atomic returns
	offset int     // in the device's region, of the tester's request
	id     uint64  // of work that the device posted
	local  *buffer // the same; nil on a fixed QP
}

func (m *Message) first() *packet.Packet { return m.Packets[0] }

func (m *Message) last() *packet.Packet { return m.Packets[len(m.Packets)-1] }

// Request builds the tester's next request and sends nothing. Each WRITE and
// READ gets a part of the device's region to itself, while all atomics share its
// first word, which starts as 0.
func (q *QP) Request(w Work) *Message {
	offset := 0
	if w.Op != packet.OpSend && !w.isAtomic() {
		offset = q.region.take(q.t, w.Length)
	}
	return q.requestAt(w, offset)
}

func (q *QP) requestAt(w Work, offset int) *Message {
	q.t.needOperation(w.Op)
	r := q.region
	m := &Message{work: w, offset: offset}
	switch {
	case w.isAtomic():
		m.data = r.applyAtomic(w)
	case w.Op == packet.OpRead:
		m.data = slices.Clone(r.model[offset : offset+w.Length])
	default:
		m.data = q.t.pattern(w.Length)
		if w.Op == packet.OpWrite || w.Op == packet.OpAtomicWrite {
			copy(r.model[offset:], m.data)
		}
	}
	q.build(m, &q.nextRequest, q.tester, q.device, packet.RETH{Addr: r.Addr + uint64(offset), RKey: r.RKey})
	return m
}

func (t *T) needOperation(op packet.Operation) {
	var lacks bool
	if h := t.tester.host; h != nil {
		lacks = (Work{Op: op}).isAtomic() && !h.Atomics || op == packet.OpRead && min(h.MaxInitiatorDepth, h.MaxResponderDepth) == 0
	} else {
		t.needResponder()
		lacks = !t.tester.fixed.has(op)
	}
	if lacks {
		t.Skip(fmt.Sprintf("the device has no %v", op))
	}
}

func (t *T) needResponder() {
	if f := t.tester.fixed; f != nil && !f.responds() {
		t.Skip("the device has no responder")
	}
}

// build fills in a message's packets and responses, and moves psn past them.
func (q *QP) build(m *Message, psn *packet.PSN, from, to packet.QPN, remote packet.RETH) {
	w := m.work
	remote.Length = uint32(w.Length)
	request := packet.Packet{
		BTH:       packet.BTH{PKey: q.pkey, DestQP: to, PSN: *psn},
		DETH:      packet.DETH{QKey: q.attr.QKey, SourceQP: from},
		FETH:      packet.FETH{Placement: packet.FlushGlobal},
		RETH:      remote,
		AtomicETH: packet.AtomicETH{Addr: remote.Addr, RKey: remote.RKey, SwapAdd: w.SwapAdd, Compare: w.Compare},
		ImmDt:     packet.ImmDt{Value: w.Imm},
		IETH:      packet.IETH{RKey: w.Invalidate},
	}
	response := packet.Packet{BTH: packet.BTH{PKey: q.pkey, DestQP: from, PSN: *psn}, AETH: packet.AETH{Syndrome: packet.Ack}}
	var sent, returned []byte
	answer := packet.OpReadResponse
	switch {
	case w.Op == packet.OpRead:
		returned = m.data
	case w.isAtomic():
		answer, response.AtomicAckETH.Original = packet.OpAtomicAck, binary.BigEndian.Uint64(m.data)
	case w.Op == packet.OpAtomicWrite:
		sent = m.data
	case w.Op != packet.OpFlush:
		sent, answer = m.data, packet.OpAck
		response.PSN = psn.Add(packet.Count(uint32(w.Length), q.MTU()) - 1)
	}
	m.Packets = q.segment(request, w, sent)
	m.last().Solicited, m.last().AckReq = w.Solicited, q.transport == packet.RC
	if q.transport == packet.RC {
		m.Responses = q.segment(response, Work{Op: answer}, returned)
	}
	*psn = psn.Add(max(len(m.Packets), len(m.Responses)))
}

// segment cuts data into packets with the given headers.
func (q *QP) segment(headers packet.Packet, w Work, data []byte) []*packet.Packet {
	packets := make([]*packet.Packet, packet.Count(uint32(len(data)), q.MTU()))
	for i := range packets {
		opcode, ok := packet.FindOpcode(q.transport, w.Op, packet.PositionOf(i, len(packets)), w.extraHeader())
		if !ok {
			q.t.stop(fmt.Errorf("the script asks for a message that %v does not have: %+v", q.transport, w))
		}
		p := headers
		p.Opcode, p.PSN = opcode, headers.PSN.Add(i)
		p.SetPayload(data[i*q.MTU() : min((i+1)*q.MTU(), len(data))])
		packets[i] = &p
	}
	return packets
}

// resume returns what is left of a READ once its first n responses have arrived.
func (q *QP) resume(read *Message, n int) *Message {
	request, done := read.first(), n*q.MTU()
	rest := &Message{work: Read(read.work.Length - done), data: read.data[done:]}
	psn := request.PSN.Add(n)
	q.build(rest, &psn, read.Responses[0].DestQP, request.DestQP, packet.RETH{Addr: request.RETH.Addr + uint64(done), RKey: request.RETH.RKey})
	for _, p := range rest.Responses {
		p.AETH.MSN = read.Responses[0].AETH.MSN
	}
	return rest
}

// altered returns a copy of p with a change.
func altered(p *packet.Packet, change func(*packet.Packet)) *packet.Packet {
	other := *p
	change(&other)
	return &other
}

// The memory that the tester claims to have. Every byte of each differs, so that a swap shows.
const (
	testerAddr uint64     = 0x0011223344550000
	testerKey  packet.Key = 0x0a0b0c0d
	testerWord uint64     = 0x0102030405060708 // what the device's atomics find
)

// Post has the device post work, and returns the packets that it should then send.
func (q *QP) Post(w Work) *Message {
	t, f := q.t, q.t.tester.fixed
	if f == nil {
		return q.postAltered(w, func(*agent.SendWR) {})
	}
	t.needPost()
	t.timerUnknown = !q.namesTimeout
	if q.payloads == nil {
		q.payloads = map[packet.PSN][]byte{}
	}
	m := &Message{work: w, id: t.newID(), data: make([]byte, w.Length)}
	addr := q.plan(m)
	f.post(t, Posting{Work: w, VA: addr, RKey: testerKey}, w.describe())
	t.prompt = prompt{at: t.now(), posted: true}
	return m
}

// plan builds the packets of work that the device is about to post, and returns the address that it aims at.
func (q *QP) plan(m *Message) (addr uint64) {
	t, w := q.t, m.work
	if w.isAtomic() {
		m.data = binary.BigEndian.AppendUint64(nil, testerWord)
	} else if w.Op == packet.OpRead {
		m.data = t.pattern(w.Length)
	}
	addr = testerAddr + uint64(len(q.posted))<<24
	q.build(m, &q.nextPosted, q.device, q.tester, packet.RETH{Addr: addr, RKey: testerKey})
	q.posted = append(q.posted, m)
	for _, p := range m.Responses {
		p.AETH.MSN = packet.MSN(len(q.posted))
	}
	t.event("post #%d: %s", m.id, w.describe())
	t.lastPost = t.now()
	return addr
}

func (q *QP) postAltered(w Work, change func(*agent.SendWR)) *Message {
	t := q.t
	t.needHost()
	t.needOperation(w.Op)
	b := t.newBuffer(w.Length)
	m := &Message{work: w, id: b.id, local: b, data: b.initial[:w.Length]}
	wr := agent.SendWR{
		ID: m.id, SGEs: b.sges(), Imm: w.Imm, InvalidateKey: w.Invalidate,
		RemoteAddr: q.plan(m), RKey: testerKey, CompareAdd: w.SwapAdd,
		AH: q.ah, RemoteQPN: q.tester, RemoteQKey: q.attr.QKey,
	}
	wr.Opcode, wr.Flags = w.request().Verb()
	switch w.Op {
	case packet.OpCompareSwap:
		wr.CompareAdd, wr.Swap = w.Compare, w.SwapAdd
	case packet.OpAtomicWrite:
		wr.SGEs, wr.AtomicWrite = nil, [wordLen]byte(m.data)
	}
	change(&wr)
	t.prompt = prompt{at: t.now(), posted: true}
	err := t.verbs().PostSend(q.handle, []agent.SendWR{wr})
	if w.Op == packet.OpAtomicWrite { // no attribute says whether a device has it
		t.skipUnless(err, w.Op.String())
	}
	t.must(err)
	return m
}

func (w Work) request() agent.Request {
	return agent.Request{Op: w.Op, Imm: w.Imm != 0, Invalidate: w.Invalidate != 0, Solicited: w.Solicited, Fence: w.Fence, Unsignaled: w.Unsignaled}
}

func (w Work) describe() string {
	opcode, _ := w.request().Verb()
	return fmt.Sprintf("%v of %d B", ibv.OpName(opcode), w.Length)
}
