package conformance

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

// The statuses that the protocol gives rise to.
const (
	Success              = ibv.Success
	Flushed              = ibv.Flushed
	LocalLengthError     = ibv.LocalLengthError
	LocalOperationError  = ibv.LocalOperationError
	LocalProtectionError = ibv.LocalProtectionError
	BadResponse          = ibv.BadResponse
	RemoteInvalidRequest = ibv.RemoteInvalidRequest
	RemoteAccessError    = ibv.RemoteAccessError
	RemoteOperationError = ibv.RemoteOperationError
	RetryExceeded        = ibv.RetryExceeded
	RNRRetryExceeded     = ibv.RNRRetryExceeded
)

// poll returns the next completion, or nil after limit.
func (t *T) poll(cq agent.CQ, limit time.Duration) (found *qp.Completion) {
	t.await(limit, func(wait time.Duration) bool {
		completions, err := t.verbs().PollCQ(cq, 1, wait)
		t.must(err)
		if len(completions) > 0 {
			found = &completions[0]
			t.event("#%d completes: %v", found.ID, ibv.StatusOf(found.Status))
		}
		return found != nil
	})
	return found
}

func (q *QP) noCompletion() string {
	return fmt.Sprint("no completion within ", rounded(q.patience()))
}

// seesCompletions reports whether the end of work that the device sends can be seen.
func (q *QP) seesCompletions() bool {
	f := q.t.tester.fixed
	if f != nil && f.Poll == nil {
		q.t.cannotSee("the completion", "that needs an agent or --poll")
		return false
	}
	return true
}

// nextStatus returns how the next work that the device sent ends, or "" after limit.
func (q *QP) nextStatus(limit time.Duration) Status {
	if f := q.t.tester.fixed; f != nil {
		return f.poll(q.t, limit)
	}
	if got := q.t.poll(q.sendCQ, limit); got != nil {
		return ibv.StatusOf(got.Status)
	}
	return ""
}

func (q *QP) expectCompleted(cq agent.CQ, id uint64, statuses ...Status) qp.Completion {
	t := q.t
	got := t.poll(cq, q.patience())
	if got == nil {
		t.Fail(fmt.Sprintf("work request #%d completes with %s", id, either(statuses)), q.noCompletion())
	}
	equal(t, "work request that completes", id, got.ID)
	oneOf(t, "completion status", ibv.StatusOf(got.Status), statuses...)
	equal(t, "QP number in the completion", q.device, got.QPN)
	return *got
}

// ExpectCompletion expects posted work to be the next to complete, with one of
// the statuses. With none it expects success, and that the work's buffer holds
// what a READ or an atomic returned. A fixed QP shows no buffer, and without
// [FixedQP.Poll] no completion either, which leaves the case [Unchecked].
func (q *QP) ExpectCompletion(m *Message, statuses ...Status) {
	t := q.t
	if len(statuses) == 0 {
		statuses = []Status{Success}
	}
	if !q.seesCompletions() {
		return
	}
	if m.local == nil {
		got := q.nextStatus(q.patience())
		if got == "" {
			t.Fail(fmt.Sprintf("work request #%d completes with %s", m.id, either(statuses)), q.noCompletion())
		}
		oneOf(t, "completion status", got, statuses...)
		return
	}
	got := q.expectCompleted(q.sendCQ, m.id, statuses...)
	if got.Status != qp.Success {
		return
	}
	equal(t, "opcode of the completion", m.work.request().Completed(), got.Op)
	q.expectStored(m)
}

// expectStored expects the buffer of work that has completed to hold what it should.
func (q *QP) expectStored(m *Message) {
	t := q.t
	if m.local == nil {
		t.cannotSee("the work request's buffer", "that needs an agent")
		return
	}
	held := t.read(m.local.MR)
	if m.work.isAtomic() {
		t.expectWord("result buffer", binary.BigEndian.Uint64(m.data), held[:wordLen])
		copy(held, m.data)
	}
	t.equalBytes("the work request's buffer", m.local.holding(m.data), held)
}

// expectWord accepts either byte order, and records which it was.
func (t *T) expectWord(where string, want uint64, got []byte) {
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
	if q.t.tester.fixed != nil {
		q.expectNoFixedCompletion()
		return
	}
	q.t.settle(q.t.quiet())
	for _, cq := range []agent.CQ{q.sendCQ, q.recvCQ} {
		if got := q.t.poll(cq, 0); got != nil {
			q.t.Fail("no completion", fmt.Sprintf("work request #%d completes with %v", got.ID, ibv.StatusOf(got.Status)))
		}
	}
}

func (q *QP) expectNoFixedCompletion() {
	if len(q.posted) == 0 {
		q.t.cannotSee("the receive", "that needs an agent")
	} else if q.seesCompletions() {
		q.t.settle(q.t.quiet())
		if got := q.nextStatus(0); got != "" {
			q.t.Fail("no completion", "work completes with "+string(got))
		}
	}
}

// PostRecv has the device post a receive with room for length bytes, and on a UD
// QP for the GRH area before them. A fixed QP that has SEND keeps its own posted.
func (q *QP) PostRecv(length int) {
	q.t.needOperation(packet.OpSend)
	if f := q.t.tester.fixed; f == nil {
		q.postRecvAltered(length, func(*agent.RecvWR) {})
	} else if q.noReceives {
		q.t.event("post a receive of %d B", length)
		f.post(q.t, Posting{Work: Send(length), Receive: true}, "a receive")
	}
}

func (q *QP) postRecvAltered(length int, change func(*agent.RecvWR)) {
	t := q.t
	b := t.newBuffer(q.grhLen() + length)
	wr := agent.RecvWR{ID: b.id, SGEs: b.sges()}
	change(&wr)
	t.event("post #%d: receive of %d B", b.id, b.length)
	if q.srq != 0 {
		t.must(t.verbs().PostSRQRecv(q.srq, []agent.RecvWR{wr}))
	} else {
		t.must(t.verbs().PostRecv(q.handle, []agent.RecvWR{wr}))
	}
	q.receives = append(q.receives, b)
}

func (q *QP) grhLen() int {
	if q.transport == packet.UD {
		return packet.GRHLen
	}
	return 0
}

// ExpectReceive expects the oldest receive to complete with a request of the
// tester's: a SEND, or a WRITE with immediate data. On a fixed QP, the case is [Unchecked].
func (q *QP) ExpectReceive(m *Message) {
	if q.t.tester.fixed != nil {
		q.t.cannotSee("the receive", "that needs an agent")
		return
	}
	b, held := q.expectReceived(m)
	want := b.initial
	if m.work.Op == packet.OpSend {
		want = b.holding(slices.Concat(held[:q.grhLen()], m.data))
	}
	q.t.equalBytes("the receive buffer", want, held)
}

// expectReceived checks only the completion. It returns the buffer and what that now holds.
func (q *QP) expectReceived(m *Message) (*buffer, []byte) {
	t, w := q.t, m.work
	b, got := q.expectReceiveEnded(Success)
	opcode := qp.Recv
	if w.Op == packet.OpWrite {
		opcode = qp.RecvWriteImm
	}
	equal(t, "opcode of the completion", opcode, got.Op)
	equal(t, "length in the completion", q.grhLen()+w.Length, int(got.Length))
	equal(t, "completion has immediate data", w.Imm != 0, got.HasImm)
	equal(t, "completion has an invalidated key", w.Invalidate != 0, got.HasInvalidated)
	if w.Imm != 0 {
		equal(t, "immediate data", fmt.Sprintf("%#08x", w.Imm), fmt.Sprintf("%#08x", got.Imm))
	}
	if w.Invalidate != 0 {
		equal(t, "invalidated key", w.Invalidate, got.InvalidatedKey)
	}
	if q.transport == packet.UD {
		equal(t, "source QP in the completion", m.first().DETH.SourceQP, got.SourceQPN)
		equal(t, "completion has the GRH flag", true, got.HasGRH)
	}
	return b, t.read(b.MR)
}

func (q *QP) expectReceiveEnded(statuses ...Status) (*buffer, qp.Completion) {
	if len(q.receives) == 0 {
		q.t.stop(errors.New("the script expects a receive that it has not posted"))
	}
	b := q.receives[0]
	q.receives = q.receives[1:]
	return b, q.expectCompleted(q.recvCQ, b.id, statuses...)
}

// deliver posts a receive, sends the message that it is for, and expects all to go well.
func (q *QP) deliver(w Work) *Message {
	q.PostRecv(w.Length)
	m := q.do(w)
	q.ExpectReceive(m)
	return m
}
