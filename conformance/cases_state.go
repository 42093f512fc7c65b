package conformance

import (
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func stateCases() []Case {
	const fromSQD = "rxe_req.c req_next_wqe; rxe_comp.c comp_check_sq_drain_done"
	deaf := func(state qp.State) func(*T) {
		return func(t *T) {
			q := t.Connect(packet.RC, inState(state))
			q.Inject(q.Request(Write(16)).Packets...)
			q.ExpectSilence()
			q.advance(state, qp.RTS)
			q.nextRequest = q.attr.RecvPSN
			q.ExpectMemory(q.do(Write(16)))
		}
	}
	return []Case{
		{"state/reset", "A QP in RESET drops what arrives, and does not keep it for later.", fromStateFilter, deaf(qp.Reset)},
		{"state/init", "A QP in INIT drops what arrives, and does not keep it for later.", fromStateFilter, deaf(qp.Init)},
		{"state/init-takes-receives", "A receive that was posted in INIT serves the first SEND.", "rxe_resp.c check_resource", func(t *T) {
			q := t.Connect(packet.RC, inState(qp.Init))
			q.PostRecv(16)
			q.advance(qp.Init, qp.RTS)
			q.ExpectReceive(q.do(Send(16)))
		}},
		{"state/sqd-responds", "A QP in SQD is still a responder.", fromStateFilter, func(t *T) {
			q := driven(t)
			q.drain()
			q.ExpectMemory(q.do(Write(16)))
		}},
		{"state/sqd-resumes", "Work that SQD held back starts when the QP returns to RTS.", "core/verbs.c qp_state_table; rxe_req.c req_next_wqe", func(t *T) {
			q := driven(t)
			q.drain()
			q.expectDrained()
			m := q.Post(Write(16))
			t.settle(t.quiet())
			q.moveTo(qp.RTS)
			q.serve(m)
		}},
		{"state/sqd-drains", "In SQD, work that has been sent still completes, and only then is the queue reported drained.", fromSQD, func(t *T) {
			q := driven(t)
			m := q.sent(Write(16))
			q.drain()
			equal(t, "SQ_DRAINED before the ACK", false, q.drained(t.quiet()))
			q.finish(m)
			q.expectDrained()
		}},
		{"state/error-flushes", "Entering ERR flushes all work in order, signaled or not.", fromFlush, func(t *T) {
			q := driven(t)
			q.PostRecv(8)
			q.PostRecv(8)
			a, b := q.sent(Work{Op: packet.OpWrite, Length: 8, Unsignaled: true}), q.sent(Write(8))
			q.moveTo(qp.Error)
			for _, m := range []*Message{a, b} {
				q.ExpectCompletion(m, Flushed)
				q.expectReceiveEnded(Flushed)
			}
		}},
		{"state/error-flushes-new-work", "Work that is posted in ERR is flushed, and nothing is sent.", fromFlush, func(t *T) {
			q := driven(t)
			q.moveTo(qp.Error)
			q.expectFailed(q.Post(Write(8)), Flushed)
		}},
		{"state/reset-forgets-requests", "RESET forgets a half-received message and the MSN.", "rxe_qp.c rxe_qp_reset", func(t *T) {
			q := driven(t)
			q.do(Write(8))
			half := q.Request(Write(q.threePackets())).first()
			half.AckReq = true
			q.Inject(half)
			q.Expect(q.ack(half))
			q.reconnect()
			equal(t, "MSN", 1, q.exchange(q.Request(Write(8))).AETH.MSN)
		}},
		{"state/reset-forgets-work", "RESET discards unfinished work without a completion, and new work then goes out as posted.", "rxe_qp.c rxe_qp_reset", func(t *T) {
			q := driven(t)
			q.sent(Write(8))
			q.reconnect()
			q.serve(q.Post(Write(16)))
		}},
		{"state/both-roles", "A QP answers requests while its own wait for an answer; each direction has its own PSNs.", "rxe_recv.c rxe_rcv_pkt; qib_rc.c qib_rc_rcv", func(t *T) {
			q := requester(t, FirstPSN(7))
			m := q.sent(Read(16))
			q.do(Read(16))
			q.alsoExpectMemory(q.do(Write(16)))
			q.finish(m)
		}},
	}
}

// driven connects an RC QP for a case that changes its state.
func driven(t *T) *QP {
	t.needHost()
	return t.Connect(packet.RC)
}

// drain moves the QP to SQD, a state that some devices lack.
func (q *QP) drain() {
	err := q.t.verbs().ModifyQP(q.handle, qp.Attr{State: qp.SQD, NotifyDrain: true}, qp.AttrState|qp.AttrNotifyDrain)
	q.t.skipUnless(err, "SQD")
	q.t.event("QP moved to SQD")
}

func (q *QP) drained(limit time.Duration) bool {
	return q.t.await(limit, func(wait time.Duration) bool {
		events, err := q.t.verbs().GetAsyncEvents(wait)
		q.t.must(err)
		return slices.Contains(events, agent.Event{Kind: qp.EventSQDrained, QP: q.handle})
	})
}

func (q *QP) expectDrained() { equal(q.t, "SQ_DRAINED", true, q.drained(q.t.patience())) }

// reconnect takes the QP through RESET to RTS, with new PSNs.
func (q *QP) reconnect() {
	q.moveTo(qp.Reset)
	q.attr.RecvPSN, q.attr.SendPSN, q.posted = 70000, 90000, nil
	q.advance(qp.Reset, qp.RTS)
	q.startAt(q.attr.RecvPSN, q.attr.SendPSN)
}
