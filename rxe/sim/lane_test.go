package sim_test

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

const (
	maxOps     = 48
	targetSize = 20 << 10
)

type connection struct {
	disrupted    bool // so work may fail
	hasAnyCounts bool // and not the usual timeout and retry counts, which never run out
}

// A lane is the work that one queue pair does on its peer. The model is a plain
// byte slice, on which each request runs once, in order, as it is posted.
type lane struct {
	*world
	*connection
	from, to *end

	target  *rxe.MR
	initial []byte
	model   []byte
	frozen  []byte // the target as it was when its region was closed

	ops       []*op
	started   int  // how many of them have begun
	hasResent bool // for a timeout or a gap
	stall     stall
	retired   int   // how many of them have left the send queue
	messages  []*op // those that consume a receive
	inboxes   []buffer
	regions   []*rxe.MR
}

type op struct {
	wr     rxe.SendWR
	offset int
	data   []byte // what it sends, or must fetch
	local  buffer
	lent   *rxe.MR // the target under a key of its own, until it completes
}

// A buffer is a region, cut into the pieces of a scatter/gather list.
type buffer struct {
	mr   *rxe.MR
	sges []rxe.SGE
}

func newLane(w *world, c *connection, from, to *end) *lane {
	l := &lane{world: w, connection: c, from: from, to: to}
	l.initial = rxetest.Fill(make([]byte, targetSize), w.random.Uint64())
	l.model = bytes.Clone(l.initial)
	l.target = rxetest.Must(to.pd.RegMR(bytes.Clone(l.initial), rxetest.AllAccess))
	return l
}

func (l *lane) newBuffer(e *end, contents []byte) buffer {
	b := buffer{mr: rxetest.Must(e.pd.RegMR(contents, rxe.LocalWrite))}
	l.regions = append(l.regions, b.mr)
	cuts := []int{0, len(contents)}
	for range pick(l.world, 0, 0, 2, rxe.MaxSGEs-1) {
		cuts = append(cuts, l.random.IntN(len(contents)+1))
	}
	slices.Sort(cuts)
	for i := range cuts[1:] {
		b.sges = append(b.sges, b.mr.SGE(cuts[i], cuts[i+1]-cuts[i]))
	}
	return b
}

func (l *lane) reliable() bool { return l.from.qp.Type() == rxe.RC }

func (l *lane) postSends(n int) {
	if l.from.forgetful {
		return
	}
	var wrs []rxe.SendWR
	for range min(n, maxOps-len(l.ops)) {
		o := l.newOp()
		l.ops, wrs = append(l.ops, o), append(wrs, o.wr)
	}
	require.NoError(l.t, l.from.qp.PostSend(wrs...))
}

func (l *lane) newOp() *op {
	id, length := len(l.ops), l.random.IntN(pick(l.world, 2, 300, 5000, targetSize))
	o := &op{wr: rxe.SendWR{ID: uint64(id), Imm: uint32(id), Op: rxe.OpSendImm, Flags: pick(l.world, 0, rxe.Signaled, rxe.Signaled|rxe.Fence)}}
	switch l.from.qp.Type() {
	case rxe.RC:
		o.wr.Op = pick(l.world, rxe.OpSend, rxe.OpSendImm, rxe.OpWrite, rxe.OpWriteImm, rxe.OpRead, rxe.OpRead,
			rxe.OpFetchAdd, rxe.OpCompareSwap, rxe.OpAtomicWrite, rxe.OpFlush)
	case rxe.UD:
		length %= 4097
		o.wr.To = rxe.Datagram{AH: rxetest.Must(l.from.pd.CreateAH(rxe.Path{Dest: l.to.device.Addr()})), QPN: l.to.qp.QPN(), QKey: qkey}
	}
	o.offset = l.random.IntN(targetSize - length + 1)
	switch o.wr.Op {
	case rxe.OpFetchAdd, rxe.OpCompareSwap, rxe.OpAtomicWrite:
		length, o.offset = 8, 8*l.random.IntN(4)
		o.wr.Operand, o.wr.Compare = l.random.Uint64(), binary.NativeEndian.Uint64(l.model[o.offset:])+l.random.Uint64N(2)
	case rxe.OpFlush:
		o.wr.Flush.Length, length = uint32(length), 0
	case rxe.OpSend, rxe.OpSendImm, rxe.OpWriteImm:
		l.messages = append(l.messages, o)
	}
	o.wr.Remote = l.target.Remote(o.offset)
	if l.reliable() && l.frozen == nil && l.oneIn(2) {
		o.lent = rxetest.Must(l.to.pd.RegMR(l.target.Bytes(), rxetest.AllAccess))
		o.wr.Remote = o.lent.Remote(o.offset)
	}

	contents := rxetest.Fill(make([]byte, length), l.random.Uint64())
	if o.data = bytes.Clone(contents); o.fetches() {
		copy(o.data, l.model[o.offset:])
	}
	if !o.fetches() && length <= rxe.MaxInlineLen && l.oneIn(2) {
		o.wr.Inline = contents
	} else {
		o.local = l.newBuffer(l.from, contents)
		o.wr.SGEs = o.local.sges
	}
	// Without a fence, an earlier READ may see this request's bytes.
	if o.apply(l.model) && slices.ContainsFunc(l.ops, o.overlapsRead) {
		o.wr.Flags |= rxe.Fence
	}
	return o
}

// retire frees the oldest request's key the moment that it completes, as a correct
// program may. Duplicates of the request may still be on their way.
func (l *lane) retire() {
	o := l.ops[l.retired]
	l.retired++
	if o.lent != nil {
		l.network.After(0, func() { l.freeKeys(o) })
	}
}

func (l *lane) freeKeys(ops ...*op) {
	for _, o := range ops {
		if o.lent != nil {
			require.NoError(l.t, o.lent.Close())
			o.lent = nil
		}
	}
}

func (o *op) fetches() bool {
	return o.wr.Op == rxe.OpRead || o.wr.Op == rxe.OpFetchAdd || o.wr.Op == rxe.OpCompareSwap
}

func (o *op) overlapsRead(earlier *op) bool {
	return earlier.wr.Op == rxe.OpRead && earlier.offset < o.offset+len(o.data) && o.offset < earlier.offset+len(earlier.data)
}

// apply runs the request on a model of the target, and reports whether it is one that writes.
func (o *op) apply(memory []byte) bool {
	at := memory[o.offset:]
	switch o.wr.Op {
	case rxe.OpWrite, rxe.OpWriteImm, rxe.OpAtomicWrite:
		copy(at, o.data)
	case rxe.OpFetchAdd:
		binary.NativeEndian.PutUint64(at, binary.NativeEndian.Uint64(at)+o.wr.Operand)
	case rxe.OpCompareSwap:
		if binary.NativeEndian.Uint64(at) == o.wr.Compare {
			binary.NativeEndian.PutUint64(at, o.wr.Operand)
		}
	default:
		return false
	}
	return true
}

// postReceives posts up to n more, but never more than there are messages for.
func (l *lane) postReceives(n int) {
	for ; n > 0 && len(l.inboxes) < len(l.messages) && !l.to.forgetful; n-- {
		size := targetSize + rxe.GRHLen
		if l.reliable() {
			size = len(l.messages[len(l.inboxes)].data) + l.random.IntN(2)
		}
		b := l.newBuffer(l.to, make([]byte, size))
		wr := rxe.RecvWR{ID: uint64(len(l.inboxes)), SGEs: b.sges}
		if l.inboxes = append(l.inboxes, b); l.to.srq != nil {
			require.NoError(l.t, l.to.srq.PostRecv(wr))
		} else {
			require.NoError(l.t, l.to.qp.PostRecv(wr))
		}
	}
}

func (l *lane) disrupt() {
	l.disrupted = true
	switch e, what := l.from, l.random.IntN(4); {
	case what == 0 && l.frozen == nil:
		require.NoError(l.t, l.target.Close())
		l.freeKeys(l.ops...)
		l.frozen = bytes.Clone(l.target.Bytes())
	case e.forgetful:
	case what == 1:
		require.NoError(l.t, e.qp.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState))
	case what == 2:
		e.forgetful = true
		require.NoError(l.t, e.qp.Modify(rxe.Attr{State: rxe.StateReset}, rxe.AttrState))
	default:
		e.forgetful, e.closed = true, true
		require.NoError(l.t, e.qp.Close())
	}
}

func (l *lane) completions(cq *rxe.CQ) []rxe.Completion {
	all := make([]rxe.Completion, cq.Cap())
	return all[:rxetest.Must(cq.Poll(all))]
}

func (l *lane) check() {
	succeeded := l.checkSends()
	l.checkReceives(succeeded)
	if l.frozen != nil {
		require.True(l.t, bytes.Equal(l.frozen, l.target.Bytes()), "memory changed after its region was closed")
	}
	l.checkTarget(succeeded)
}

// checkSends returns how many requests, from the first on, are known to have succeeded.
func (l *lane) checkSends() (succeeded int) {
	next, failed := 0, false
	skipTo := func(id int) {
		for ; next < id; next++ {
			require.True(l.t, !failed && l.ops[next].wr.Flags&rxe.Signaled == 0, "request %d has no completion", next)
		}
	}
	for _, c := range l.completions(l.from.sendCQ) {
		require.GreaterOrEqual(l.t, int(c.ID), next, "a completion is repeated or out of order")
		skipTo(int(c.ID))
		if next++; c.Status == rxe.StatusSuccess {
			require.False(l.t, failed, "request %d succeeded after a failure", c.ID)
			require.NotZero(l.t, l.ops[c.ID].wr.Flags&rxe.Signaled)
			succeeded = next
			continue
		}
		require.True(l.t, l.disrupted, "request %d: %v", c.ID, c.Err())
		if failed {
			require.Equal(l.t, rxe.StatusFlushed, c.Status)
		} else {
			succeeded, failed = int(c.ID), true
		}
	}
	switch {
	case l.from.forgetful:
	case l.retired < len(l.ops):
		require.True(l.t, l.mayHang(), "request %d never ends", l.retired)
	default:
		if skipTo(len(l.ops)); !failed {
			succeeded = len(l.ops)
		}
	}
	for _, o := range l.ops[:succeeded] {
		require.True(l.t, !o.fetches() || bytes.Equal(o.data, o.local.mr.Bytes()), "%v %d fetched the wrong bytes", o.wr.Op, o.wr.ID)
	}
	return succeeded
}

func (l *lane) checkReceives(sendsSucceeded int) {
	completions, delivered := l.completions(l.to.recvCQ), 0
	for i, c := range completions {
		require.EqualValues(l.t, i, c.ID, "receives complete once each, in order")
		if c.Status != rxe.StatusSuccess {
			require.True(l.t, l.disrupted, c.Err())
			continue
		}
		// An unreliable transport may lose, repeat and reorder messages, but never mixes them.
		o, got := l.messages[i], l.inboxes[i].mr.Bytes()
		if !l.reliable() {
			o = l.ops[c.Imm]
		}
		skip := 0
		if c.HasGRH {
			skip = rxe.GRHLen
		}
		require.EqualValues(l.t, skip+len(o.data), c.Length)
		require.Equal(l.t, o.wr.Op != rxe.OpSend, c.HasImm && c.Imm == o.wr.Imm)
		require.True(l.t, o.wr.Op == rxe.OpWriteImm || bytes.Equal(o.data, got[skip:c.Length]), "receive %d has the wrong bytes", i)
		delivered++
	}
	if l.to.qp.State() == rxe.StateError && l.to.srq == nil {
		require.Len(l.t, completions, len(l.inboxes), "an error flushes every receive")
	}
	if l.reliable() && delivered < len(l.messages) {
		require.GreaterOrEqual(l.t, int(l.messages[delivered].wr.ID), sendsSucceeded, "a message succeeded but never arrived")
	}
}

// checkTarget wants the memory that the successful requests make. After a
// failure, some of the following ones may have run too, and the last only in part.
func (l *lane) checkTarget(succeeded int) {
	model, got := l.initial, l.target.Bytes()
	for i, o := range l.ops {
		if i >= succeeded && (o.wr.Op == rxe.OpWrite || o.wr.Op == rxe.OpWriteImm) {
			partial, n := bytes.Clone(model), 0
			for ; n < len(o.data) && got[o.offset+n] == o.data[n]; n++ {
				partial[o.offset+n] = o.data[n]
			}
			if bytes.Equal(partial, got) {
				return
			}
		}
		if i >= succeeded && bytes.Equal(model, got) {
			return
		}
		o.apply(model)
	}
	require.True(l.t, bytes.Equal(model, got), "the target is not what the requests make of it")
}

func (l *lane) close() {
	l.freeKeys(l.ops...)
	if l.frozen == nil {
		l.regions = append(l.regions, l.target)
	}
	for _, mr := range l.regions {
		require.NoError(l.t, mr.Close())
	}
	e := l.from
	if !e.closed {
		require.NoError(l.t, e.qp.Close())
	}
	if e.srq != nil {
		require.NoError(l.t, e.srq.Close())
	}
	require.NoError(l.t, e.sendCQ.Close())
	require.NoError(l.t, e.recvCQ.Close())
}
