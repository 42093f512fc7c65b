package tester

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Status says how a work request ended, by its name in libibverbs without IBV_WC_.
type Status = ibv.Status

// Poll returns the next completion, or nil after limit.
func (t *T) Poll(cq agent.CQ, limit time.Duration) (found *qp.Completion) {
	t.Await(limit, func(wait time.Duration) bool {
		completions, err := t.Verbs().PollCQ(cq, 1, wait)
		t.Must(err)
		if len(completions) > 0 {
			found = &completions[0]
			t.Event("#%d completes: %v", found.ID, ibv.StatusOf(found.Status))
		}
		return found != nil
	})
	return found
}

func (q *QP) failWithoutCompletion(id uint64, statuses []Status) {
	q.T.Fail(fmt.Sprintf("work request #%d completes with %s", id, Either(statuses)), fmt.Sprint("no completion within ", Rounded(q.Patience())))
}

// SeesCompletions reports whether the end of work that the device sends can be seen.
func (q *QP) SeesCompletions() bool {
	f := q.T.Fixed
	if f != nil && f.Poll == nil {
		q.T.CannotSee("the completion", "that needs an agent or --poll")
		return false
	}
	return true
}

// NextStatus returns how the next work that the device sent ends, or "" after limit.
func (q *QP) NextStatus(limit time.Duration) Status {
	if f := q.T.Fixed; f != nil {
		return f.poll(q.T, limit)
	}
	if got := q.T.Poll(q.SendCQ, limit); got != nil {
		return ibv.StatusOf(got.Status)
	}
	return ""
}

// ExpectCompleted expects a work request to be the next to complete on a CQ.
func (q *QP) ExpectCompleted(cq agent.CQ, id uint64, statuses ...Status) qp.Completion {
	t := q.T
	got := t.Poll(cq, q.Patience())
	if got == nil {
		q.failWithoutCompletion(id, statuses)
	}
	Equal(t, "work request that completes", id, got.ID)
	OneOf(t, "completion status", ibv.StatusOf(got.Status), statuses...)
	Equal(t, "QP number in the completion", q.QPN, got.QPN)
	return *got
}

// ExpectCompletion expects posted work to be the next to complete, with one of
// the statuses. With none it expects success, and that the work's buffer holds
// what a READ or an atomic returned. A fixed QP shows no buffer, and without
// [FixedQP.Poll] no completion either, which leaves the case [Unchecked].
func (q *QP) ExpectCompletion(m *Message, statuses ...Status) {
	t := q.T
	if len(statuses) == 0 {
		statuses = []Status{ibv.Success}
	}
	if !q.SeesCompletions() {
		return
	}
	if m.Local == nil {
		got := q.NextStatus(q.Patience())
		if got == "" {
			q.failWithoutCompletion(m.id, statuses)
		}
		OneOf(t, "completion status", got, statuses...)
		return
	}
	got := q.ExpectCompleted(q.SendCQ, m.id, statuses...)
	if got.Status != qp.Success {
		return
	}
	Equal(t, "opcode of the completion", completedOps[m.work.Op], got.Op)
	q.ExpectStored(m)
}

// ExpectStored expects the buffer of work that has completed to hold what it should.
func (q *QP) ExpectStored(m *Message) {
	t := q.T
	if m.Local == nil {
		t.CannotSee("the work request's buffer", "that needs an agent")
		return
	}
	held := t.ReadMemory(m.Local.MR)
	if m.work.IsAtomic() {
		t.ExpectWord("result buffer", binary.BigEndian.Uint64(m.Data), held[:WordLen])
		copy(held, m.Data)
	}
	t.EqualBytes("the work request's buffer", m.Local.Holding(m.Data), held)
}

// ExpectWord accepts either byte order, and records which it was.
func (t *T) ExpectWord(where string, want uint64, got []byte) {
	switch want {
	case binary.LittleEndian.Uint64(got):
		t.Saw("the %s is little-endian", where)
	case binary.BigEndian.Uint64(got):
		t.Saw("the %s is big-endian", where)
	default:
		t.Fail(fmt.Sprintf("%#016x in the %s, in either byte order", want, where), fmt.Sprintf("% x", got))
	}
}

// ExpectNoCompletion expects none of the QP's work, sent or received, to complete for a while.
func (q *QP) ExpectNoCompletion() {
	if q.T.Fixed != nil {
		q.expectNoFixedCompletion()
		return
	}
	q.T.Settle(q.T.Quiet())
	for _, cq := range []agent.CQ{q.SendCQ, q.RecvCQ} {
		if got := q.T.Poll(cq, 0); got != nil {
			q.T.Fail("no completion", fmt.Sprintf("work request #%d completes with %v", got.ID, ibv.StatusOf(got.Status)))
		}
	}
}

func (q *QP) expectNoFixedCompletion() {
	if len(q.Posted) == 0 {
		q.T.CannotSee("the receive", "that needs an agent")
	} else if q.SeesCompletions() {
		q.T.Settle(q.T.Quiet())
		if got := q.NextStatus(0); got != "" {
			q.T.Fail("no completion", "work completes with "+string(got))
		}
	}
}

// PostRecv has the device post a receive with room for length bytes, and on a UD
// QP for the GRH area before them. A fixed QP that has SEND keeps its own posted.
func (q *QP) PostRecv(length int) {
	q.T.NeedOperation(packet.OpSend)
	if q.T.Fixed == nil {
		q.PostRecvAltered(length, func(*agent.RecvWR) {})
	} else if q.NoReceives {
		q.T.Event("post a receive of %d B", length)
		q.T.postFixed(Posting{Work: Send(length), Receive: true}, "a receive")
	}
}

// PostRecvAltered is PostRecv with a change to the work request. It needs a host.
func (q *QP) PostRecvAltered(length int, change func(*agent.RecvWR)) {
	t := q.T
	b := t.NewBuffer(q.grhLen() + length)
	wr := agent.RecvWR{ID: b.ID, SGEs: b.SGEs()}
	change(&wr)
	t.Event("post #%d: receive of %d B", b.ID, b.Length)
	if q.SRQ != 0 {
		t.Must(t.Verbs().PostSRQRecv(q.SRQ, []agent.RecvWR{wr}))
	} else {
		t.Must(t.Verbs().PostRecv(q.Handle, []agent.RecvWR{wr}))
	}
	q.Receives = append(q.Receives, b)
}

func (q *QP) grhLen() int {
	if q.Transport == packet.UD {
		return packet.GRHLen
	}
	return 0
}

// ExpectReceive expects the oldest receive to complete with a request of the
// tester's: a SEND, or a WRITE with immediate data. On a fixed QP, the case is [Unchecked].
func (q *QP) ExpectReceive(m *Message) {
	if q.T.Fixed != nil {
		q.T.CannotSee("the receive", "that needs an agent")
		return
	}
	b, held := q.ExpectReceived(m)
	want := b.Initial
	if m.work.Op == packet.OpSend {
		want = b.Holding(slices.Concat(held[:q.grhLen()], m.Data))
	}
	q.T.EqualBytes("the receive buffer", want, held)
}

// ExpectReceived checks only the completion. It returns the buffer and what that now holds.
func (q *QP) ExpectReceived(m *Message) (*Buffer, []byte) {
	t, w := q.T, m.work
	b, got := q.ExpectReceiveEnded(ibv.Success)
	opcode := qp.Recv
	if w.Op == packet.OpWrite {
		opcode = qp.RecvWriteImm
	}
	Equal(t, "opcode of the completion", opcode, got.Op)
	Equal(t, "length in the completion", q.grhLen()+w.Length, int(got.Length))
	Equal(t, "completion has immediate data", w.Imm != 0, got.HasImm)
	Equal(t, "completion has an invalidated key", w.Invalidate != 0, got.HasInvalidated)
	if w.Imm != 0 {
		Equal(t, "immediate data", fmt.Sprintf("%#08x", w.Imm), fmt.Sprintf("%#08x", got.Imm))
	}
	if w.Invalidate != 0 {
		Equal(t, "invalidated key", w.Invalidate, got.InvalidatedKey)
	}
	if q.Transport == packet.UD {
		Equal(t, "source QP in the completion", m.First().DETH.SourceQP, got.SourceQPN)
		Equal(t, "completion has the GRH flag", true, got.HasGRH)
	}
	return b, t.ReadMemory(b.MR)
}

// ExpectReceiveEnded expects the oldest receive to end with one of the statuses.
func (q *QP) ExpectReceiveEnded(statuses ...Status) (*Buffer, qp.Completion) {
	if len(q.Receives) == 0 {
		q.T.Stop(errors.New("the script expects a receive that it has not posted"))
	}
	b := q.Receives[0]
	q.Receives = q.Receives[1:]
	return b, q.ExpectCompleted(q.RecvCQ, b.ID, statuses...)
}

// Deliver posts a receive, sends the message that it is for, and expects all to go well.
func (q *QP) Deliver(w Work) *Message {
	q.PostRecv(w.Length)
	m := q.Do(w)
	q.ExpectReceive(m)
	return m
}
