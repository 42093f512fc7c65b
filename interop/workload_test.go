//go:build interop

package interop

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/qp"
)

// A workload is a list of operations from one end to another, posted all at
// once, with the completions and the memory that they must leave behind.
type workload struct {
	from, to      *end
	local, remote *region
	used          int // of both regions: each operation has a place of its own

	sends        []agent.SendWR
	recvs        []agent.RecvWR
	sent, landed []qp.Completion
}

func newWorkload(from, to *end, size int) *workload {
	return &workload{from: from, to: to, local: from.region(size), remote: to.region(size)}
}

// place reserves length aligned bytes, with a gap before them that must stay untouched.
func (w *workload) place(length int) int {
	offset := w.used&^7 + 16
	w.used = offset + length
	return offset
}

var completionOpcodes = map[qp.Op]qp.Op{
	qp.Send: qp.Send, qp.SendImm: qp.Send,
	qp.Write: qp.Write, qp.WriteImm: qp.Write, qp.Read: qp.Read,
	qp.FetchAdd: qp.FetchAdd, qp.CompareSwap: qp.CompareSwap,
	qp.AtomicWrite: qp.AtomicWrite, qp.Flush: qp.Flush,
}

// add queues a request aimed at an offset in the remote region.
func (w *workload) add(wr agent.SendWR, offset int) {
	wr.ID, wr.RemoteAddr, wr.RKey = uint64(len(w.sends)), w.remote.Addr+uint64(offset), w.remote.RKey
	w.sends = append(w.sends, wr)
	if wr.Flags&qp.Signaled != 0 {
		w.sent = append(w.sent, qp.Completion{ID: wr.ID, Op: completionOpcodes[wr.Opcode]})
	}
}

// pieces cuts a range into count SGEs of uneven length, in reverse order of
// address, and returns with them the offset of each byte of the message.
func (r *region) pieces(offset, length, count int) (sges []qp.SGE, offsets []int) {
	for left := length; left > 0; count-- {
		size := left
		if count > 1 {
			size = 1 + rand.IntN(left/count)
		}
		left -= size
		sges = append(sges, r.SGE(offset+left, size))
		for i := range size {
			offsets = append(offsets, offset+left+i)
		}
	}
	return sges, offsets
}

// transfer queues a SEND, a WRITE or a READ whose buffers have count SGEs.
func (w *workload) transfer(opcode qp.Op, flags qp.SendFlags, length, count int) {
	offset := w.place(length+3) + 3 // transfers need no alignment
	isSend := opcode == qp.Send || opcode == qp.SendImm
	remoteCount := 1
	if isSend {
		remoteCount = count
	}
	localSGEs, localAt := w.local.pieces(offset, length, count)
	remoteSGEs, remoteAt := w.remote.pieces(offset, length, remoteCount)
	for i := range length {
		if opcode == qp.Read {
			w.local.want[localAt[i]] = w.remote.want[remoteAt[i]]
		} else {
			w.remote.want[remoteAt[i]] = w.local.want[localAt[i]]
		}
	}
	wr := agent.SendWR{Opcode: opcode, Flags: flags, SGEs: localSGEs}
	landed := qp.Completion{ID: uint64(len(w.recvs)), Op: qp.Recv, Length: uint32(length)}
	if opcode == qp.SendImm || opcode == qp.WriteImm {
		wr.Imm = rand.Uint32()
		landed.Imm, landed.HasImm = wr.Imm, true
	}
	if opcode == qp.WriteImm {
		landed.Op, remoteSGEs = qp.RecvWriteImm, nil
	}
	if isSend || opcode == qp.WriteImm {
		w.recvs, w.landed = append(w.recvs, agent.RecvWR{ID: landed.ID, SGEs: remoteSGEs}), append(w.landed, landed)
	}
	w.add(wr, offset)
}

// atomics queues count operations on one word. Each result shows whether every earlier one ran exactly once.
func (w *workload) atomics(count int) {
	target := w.place(8)
	word := binary.NativeEndian.Uint64(w.remote.want[target:])
	for i := range count {
		result := w.place(8)
		binary.NativeEndian.PutUint64(w.local.want[result:], word)
		wr := agent.SendWR{Opcode: qp.CompareSwap, Flags: qp.Signaled, SGEs: w.local.sges(result, 8), Swap: rand.Uint64()}
		switch i % 4 {
		case 0:
			wr.CompareAdd, word = word, wr.Swap
		case 1:
			wr.CompareAdd = word + 1 // no match, so no swap
		default:
			wr.Opcode, wr.CompareAdd = qp.FetchAdd, rand.Uint64()
			word += wr.CompareAdd
		}
		w.add(wr, target)
	}
	binary.NativeEndian.PutUint64(w.remote.want[target:], word)
}

// fencedCopy READs some bytes and WRITEs them back elsewhere, which works only if the fence holds the WRITE back.
func (w *workload) fencedCopy(length int) {
	source, target := w.place(length), w.place(length)
	copy(w.local.want[source:], w.remote.want[source:][:length])
	copy(w.remote.want[target:], w.remote.want[source:][:length])
	w.add(agent.SendWR{Opcode: qp.Read, SGEs: w.local.sges(source, length)}, source)
	w.add(agent.SendWR{Opcode: qp.Write, Flags: qp.Fence | qp.Signaled, SGEs: w.local.sges(source, length)}, target)
}

// run posts everything and compares the completions, in order.
func (w *workload) run() {
	t := w.from.t
	t.Helper()
	w.to.ok(w.to.PostRecv(w.to.qp.Handle, w.recvs))
	w.from.post(w.sends...)
	for i, got := range w.from.await(w.from.sendCQ, len(w.sent)) {
		require.Equal(t, w.sent[i], qp.Completion{ID: got.ID, Status: got.Status, Op: got.Op},
			"%v of %v", got.Status, w.sends[w.sent[i].ID].Opcode)
	}
	for i, got := range w.to.await(w.to.recvCQ, len(w.landed)) {
		require.Equal(t, w.to.qp.QPN, got.QPN)
		got.QPN, got.SourceQPN, got.HasGRH = 0, 0, false
		require.Equal(t, w.landed[i], got)
	}
}

// check compares both memories, and makes sure that nothing completed twice.
func (w *workload) check() {
	w.from.t.Helper()
	w.local.check()
	w.remote.check()
	for _, e := range []*end{w.from, w.to} {
		for _, cq := range []agent.CQ{e.sendCQ, e.recvCQ} {
			extra, err := e.PollCQ(cq, 1, 0)
			e.ok(err)
			require.Empty(e.t, extra)
		}
	}
}
