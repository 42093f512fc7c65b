package cases

import (
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func stateCases() []goCase {
	const fromSQD = "rxe_req.c req_next_wqe; rxe_comp.c comp_check_sq_drain_done"
	deaf := func(state qp.State) func(*tester.T) {
		return func(t *tester.T) {
			q := t.Connect(packet.RC, tester.InState(state))
			q.Inject(q.Request(tester.Write(16)).Packets...)
			q.ExpectSilence()
			q.Advance(state, qp.RTS)
			q.NextRequest = q.Attr.RecvPSN
			q.ExpectMemory(q.Do(tester.Write(16)))
		}
	}
	return []goCase{
		{"state/reset", "A QP in RESET drops what arrives, and does not keep it for later.", fromStateFilter, deaf(qp.Reset)},
		{"state/init", "A QP in INIT drops what arrives, and does not keep it for later.", fromStateFilter, deaf(qp.Init)},
		{"state/init-takes-receives", "A receive that was posted in INIT serves the first SEND.", "rxe_resp.c check_resource", func(t *tester.T) {
			q := t.Connect(packet.RC, tester.InState(qp.Init))
			q.PostRecv(16)
			q.Advance(qp.Init, qp.RTS)
			q.ExpectReceive(q.Do(tester.Send(16)))
		}},
		{"state/sqd-responds", "A QP in SQD is still a responder.", fromStateFilter, func(t *tester.T) {
			q := driven(t)
			q.Drain()
			q.ExpectMemory(q.Do(tester.Write(16)))
		}},
		{"state/sqd-resumes", "Work that SQD held back starts when the QP returns to RTS.", "core/verbs.c qp_state_table; rxe_req.c req_next_wqe", func(t *tester.T) {
			q := driven(t)
			q.Drain()
			expectDrained(q)
			m := q.Post(tester.Write(16))
			t.Settle(t.Quiet())
			q.MoveTo(qp.RTS)
			q.Serve(m)
		}},
		{"state/sqd-drains", "In SQD, work that has been sent still completes, and only then is the queue reported drained.", fromSQD, func(t *tester.T) {
			q := driven(t)
			m := sent(q, tester.Write(16))
			q.Drain()
			tester.Equal(t, "SQ_DRAINED before the ACK", false, drained(q, t.Quiet()))
			q.Finish(m)
			expectDrained(q)
		}},
		{"state/error-flushes", "Entering ERR flushes all work in order, signaled or not.", fromFlush, func(t *tester.T) {
			q := driven(t)
			q.PostRecv(8)
			q.PostRecv(8)
			a, b := sent(q, tester.Work{Op: packet.OpWrite, Length: 8, Unsignaled: true}), sent(q, tester.Write(8))
			q.MoveTo(qp.Error)
			for _, m := range []*tester.Message{a, b} {
				q.ExpectCompletion(m, ibv.Flushed)
				q.ExpectReceiveEnded(ibv.Flushed)
			}
		}},
		{"state/error-flushes-new-work", "Work that is posted in ERR is flushed, and nothing is sent.", fromFlush, func(t *tester.T) {
			q := driven(t)
			q.MoveTo(qp.Error)
			expectFailed(q, q.Post(tester.Write(8)), ibv.Flushed)
		}},
		{"state/reset-forgets-requests", "RESET forgets a half-received message and the MSN.", "rxe_qp.c rxe_qp_reset", func(t *tester.T) {
			q := driven(t)
			q.Do(tester.Write(8))
			half := q.Request(tester.Write(q.ThreePackets())).First()
			half.AckReq = true
			q.Inject(half)
			q.Expect(ack(q, half))
			reconnect(q)
			tester.Equal(t, "MSN", 1, q.Exchange(q.Request(tester.Write(8))).AETH.MSN)
		}},
		{"state/reset-forgets-work", "RESET discards unfinished work without a completion, and new work then goes out as posted.", "rxe_qp.c rxe_qp_reset", func(t *tester.T) {
			q := driven(t)
			sent(q, tester.Write(8))
			reconnect(q)
			q.Serve(q.Post(tester.Write(16)))
		}},
		{"state/both-roles", "A QP answers requests while its own wait for an answer; each direction has its own PSNs.", "rxe_recv.c rxe_rcv_pkt; qib_rc.c qib_rc_rcv", func(t *tester.T) {
			q := requester(t, tester.FirstPSN(7))
			m := sent(q, tester.Read(16))
			q.Do(tester.Read(16))
			q.AlsoExpectMemory(q.Do(tester.Write(16)))
			q.Finish(m)
		}},
	}
}

// driven connects an RC QP for a case that changes its state.
func driven(t *tester.T) *tester.QP {
	t.NeedHost()
	return t.Connect(packet.RC)
}

func drained(q *tester.QP, limit time.Duration) bool {
	return q.T.Await(limit, func(wait time.Duration) bool {
		events, err := q.T.Verbs().GetAsyncEvents(wait)
		q.T.Must(err)
		return slices.Contains(events, agent.Event{Kind: qp.EventSQDrained, QP: q.Handle})
	})
}

func expectDrained(q *tester.QP) { tester.Equal(q.T, "SQ_DRAINED", true, drained(q, q.T.Patience())) }

// reconnect takes the QP through RESET to RTS, with new PSNs.
func reconnect(q *tester.QP) {
	q.MoveTo(qp.Reset)
	q.Attr.RecvPSN = 70000
	q.Attr.SendPSN = 90000
	q.Posted = nil
	q.Advance(qp.Reset, qp.RTS)
	q.StartAt(q.Attr.RecvPSN, q.Attr.SendPSN)
}
