package tester

import (
	"encoding/binary"
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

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
	wr := WorkRequest(Posting{Work: w, VA: q.plan(m), RKey: TesterKey}, b.SGEs())
	wr.ID = m.id
	wr.AH = q.AH
	wr.RemoteQPN = q.TesterQPN
	wr.RemoteQKey = q.Attr.QKey
	if w.Op == packet.OpAtomicWrite {
		wr.AtomicWrite = [WordLen]byte(m.Data)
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

// WorkRequest returns the libibverbs work request that sends p from a list of buffers.
func WorkRequest(p Posting, sges []qp.SGE) agent.SendWR {
	wr := agent.SendWR{Opcode: p.opcode(), SGEs: sges, RemoteAddr: p.VA, RKey: p.RKey, Imm: p.Imm, InvalidateKey: p.Invalidate, CompareAdd: p.SwapAdd}
	for flag, set := range map[qp.SendFlags]bool{qp.Fence: p.Fence, qp.Signaled: !p.Unsignaled, qp.Solicited: p.Solicited} {
		if set {
			wr.Flags |= flag
		}
	}
	switch p.Op {
	case packet.OpCompareSwap:
		wr.CompareAdd = p.Compare
		wr.Swap = p.SwapAdd
	case packet.OpAtomicWrite:
		wr.SGEs = nil
	}
	return wr
}

// completedOps has the opcode that a completion gives for each operation.
var completedOps = map[packet.Operation]qp.Op{
	packet.OpSend: qp.Send, packet.OpWrite: qp.Write, packet.OpRead: qp.Read, packet.OpCompareSwap: qp.CompareSwap,
	packet.OpFetchAdd: qp.FetchAdd, packet.OpAtomicWrite: qp.AtomicWrite, packet.OpFlush: qp.Flush,
}

func (w Work) opcode() qp.Op {
	switch {
	case w.Imm != 0 && w.Op == packet.OpWrite:
		return qp.WriteImm
	case w.Imm != 0:
		return qp.SendImm
	case w.Invalidate != 0:
		return qp.SendInvalidate
	}
	return completedOps[w.Op]
}

func (w Work) describe() string { return fmt.Sprintf("%v of %d B", ibv.OpName(w.opcode()), w.Length) }
