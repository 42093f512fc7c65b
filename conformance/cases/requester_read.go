package cases

import (
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/packet"
)

func requesterReadCases() []goCase {
	const fromDepth = "rxe_req.c rxe_requester; qib_rc.c qib_make_rc_req"
	const fromReadResponse = "rxe_comp.c do_read; qib_rc.c qib_rc_rcv_resp"
	// waitsFor makes a case of later work that must not start until the earlier is answered.
	waitsFor := func(earlier, later tester.Work, options ...tester.Option) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t, options...)
			a, b := sent(q, earlier), q.Post(later)
			q.ExpectSilence()
			q.Finish(a)
			q.Serve(b)
		}
	}
	fenced := tester.Work{Op: packet.OpWrite, Length: 8, Fence: true}
	plainAck := func(w tester.Work) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t)
			m := sent(q, w)
			q.Respond(m.First().PSN, packet.Ack)
			expectNoSuccess(q)
		}
	}
	impliedNAK := func(w tester.Work) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t)
			m, write := sent(q, w), sent(q, tester.Write(8))
			q.Inject(write.Responses...)
			q.Serve(m)
			q.Finish(write)
		}
	}
	stored := func(work ...tester.Work) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t)
			for _, w := range work {
				m := q.Post(w)
				q.Serve(m)
				q.ExpectStored(m)
			}
		}
	}
	return []goCase{
		{"requester/read/only", "A READ names its address, key and length, and stores the response without its padding.", fromRequest,
			stored(tester.Read(32), tester.Read(5))},
		{"requester/read/takes-psns", "A READ takes one PSN for each of its responses.", fromRequest,
			served(packet.RC, func(q *tester.QP) []tester.Work { return []tester.Work{tester.Read(q.ThreePackets()), tester.Write(8)} })},
		{"requester/read/empty", "An empty READ takes one PSN, and completes with an empty response.", fromRequest,
			func(t *tester.T) {
				q := requester(t)
				q.Complete(sent(q, tester.Read(0)))
				q.Serve(q.Post(tester.Write(8)))
			}},
		{"requester/read/acknowledges-earlier", "A READ response acknowledges the work before the READ.", fromResponse, func(t *tester.T) {
			q := requester(t)
			write, read := sent(q, tester.Write(8)), sent(q, tester.Read(8))
			q.Inject(read.Responses...)
			q.ExpectCompletion(write)
			q.ExpectCompletion(read)
		}},
		{"requester/read/duplicate-response", "A READ response that comes twice is stored once.", fromReadResponse, func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Read(q.ThreePackets()))
			q.Inject(m.Responses[0], m.Responses[1], m.Responses[1], m.Responses[2])
			q.ExpectCompletion(m)
			q.ExpectStored(m)
		}},
		{"requester/read/resumes", "A READ whose answer breaks off is asked for again, from the first missing byte or from its start.", fromResend, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout))
			m := sent(q, tester.Read(4*q.MTU()))
			q.Inject(m.Responses[:2]...)
			q.PauseAndForget()
			serveResumed(q, m, 2)
		}},
		{"requester/read/hole", "A hole in a READ's responses is a NAK: the READ is asked for again at once, without a timeout.", "qib_rc.c qib_rc_rcv_resp and rdma_seq_err", func(t *tester.T) {
			q := requester(t, tester.Timeout(0))
			m := sent(q, tester.Read(4*q.MTU()))
			q.Inject(m.Responses[0], m.Responses[2], m.Responses[3])
			serveResumed(q, m, 1)
		}},
		{"requester/read/implied-nak", "An ACK beyond an unanswered READ means that its responses were lost: it is asked for again.", fromResponse, impliedNAK(tester.Read(16))},
		{"requester/read/implied-nak-exhausted", "ACKs beyond an unanswered READ use up the retry count, and then the READ ends with RETRY_EXC_ERR.", fromRetry, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout), tester.Retries(2))
			read, write := sent(q, tester.Read(16)), sent(q, tester.Write(8))
			refuseForGood(q, read, write.Responses[0], write.First())
		}},
		{"requester/read/plain-ack", "A plain ACK does not complete a READ, for which no data has come.", "qib_rc.c do_rc_ack", plainAck(tester.Read(16))},
		{"requester/read/nak-midway", "A fatal NAK after some of a READ's responses ends the READ with that error.", fromResponse, func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Read(q.ThreePackets()))
			q.Inject(m.Responses[0])
			q.Respond(m.Responses[1].PSN, packet.NAKRemoteAccess)
			expectFailed(q, m, ibv.RemoteAccessError)
		}},
		{"requester/read/too-much-data", "A response with more data than the READ asked for is an error, and nothing is stored beyond the buffer.", fromReadResponse, func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Read(16))
			m.Responses[0].SetPayload(t.Pattern(32))
			q.Inject(m.Responses...)
			expectFailed(q, m, ibv.LocalLengthError, ibv.LocalProtectionError, ibv.BadResponse)
			if m.Local == nil {
				t.CannotSee("the work request's buffer", "that needs an agent")
				return
			}
			t.EqualBytes("the memory after the READ's buffer", m.Local.Initial[16:], t.ReadMemory(m.Local.MR)[16:])
		}},
		{"requester/read/too-little-data", "A response with less data than the READ asked for does not complete it successfully.", fromReadResponse, func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Read(16))
			m.Responses[0].SetPayload(m.Data[:8])
			q.Inject(m.Responses...)
			expectNoSuccess(q)
		}},
		{"requester/read/unasked", "A READ response to a WRITE does not complete it successfully.", "rxe_comp.c check_ack; IBM's jVerbs manual, WorkCompletion.Status", func(t *tester.T) {
			q := requester(t)
			m := sent(q, tester.Write(16))
			q.Inject(tester.Altered(m.Responses[0], func(p *packet.Packet) {
				p.Opcode = packet.RCReadResponseOnly
				p.SetPayload(t.Pattern(16))
			}))
			expectNoSuccess(q)
		}},
		{"requester/read/bad-lkey", "A READ with a bad lkey ends with LOC_PROT_ERR and stores nothing, whether or not it is sent first.", fromReadResponse, badResultKey(tester.Read(16))},
		{"requester/atomic/bad-lkey", "An atomic with a bad lkey ends with LOC_PROT_ERR and stores nothing, whether or not it is sent first.", "rxe_comp.c do_atomic", badResultKey(tester.FetchAdd(1))},
		{"requester/atomic/depth", "Atomics and READs count against the same depth.", fromDepth, waitsFor(tester.Read(8), tester.FetchAdd(1), tester.Depth(1))},
		{"requester/atomic/fetch-add", "A fetch-and-add sends its operand big-endian, and stores what the answer holds.", fromRequest,
			stored(tester.FetchAdd(0x1122334455667788), tester.Write(8))},
		{"requester/atomic/swap", "A compare-and-swap sends the new value first, and then the one to compare.", fromRequest,
			served(packet.RC, func(*tester.QP) []tester.Work {
				return []tester.Work{tester.CompareSwap(0x1122334455667788, 0x99aabbccddeeff00)}
			})},
		{"requester/atomic/write", "An ATOMIC WRITE is an RETH and 8 bytes, and completes with an empty READ response.", "rxe_req.c finish_packet; rxe_comp.c check_ack",
			func(t *tester.T) {
				q := requester(t)
				m := q.Post(tester.Work{Op: packet.OpAtomicWrite, Length: tester.WordLen})
				if t.Host != nil && requestUnlessFailed(q) == nil && q.State() == tester.Error {
					t.Skip("the device has no ATOMIC_WRITE: the work fails before it is sent")
				}
				q.Expect(m.Packets...)
				q.Complete(m)
			}},
		{"requester/atomic/implied-nak", "An ACK beyond an unanswered atomic has it sent again with the same PSN.", fromResponse, impliedNAK(tester.FetchAdd(1))},
		{"requester/atomic/plain-ack", "A plain ACK does not complete an atomic, for which no value has come.", "qib_rc.c do_rc_ack", plainAck(tester.FetchAdd(1))},
		{"requester/fence/read", "Fenced work waits until earlier READs have completed.", fromFence, waitsFor(tester.Read(8), fenced)},
		{"requester/fence/atomic", "Fenced work waits until earlier atomics have completed.", fromFence, waitsFor(tester.FetchAdd(1), fenced)},
		{"requester/fence/holds-the-queue", "Work behind a fence does not overtake it.", fromFence, func(t *tester.T) {
			q := requester(t)
			read, fence, behind := sent(q, tester.Read(8)), q.Post(fenced), q.Post(tester.Write(8))
			q.ExpectSilence()
			q.Finish(read)
			q.Serve(fence)
			q.Serve(behind)
		}},
	}
}

// badResultKey makes a case of work whose result has nowhere to go. A device may
// find that out before it sends the request, or only when the response comes.
func badResultKey(w tester.Work) func(*tester.T) {
	return func(t *tester.T) {
		t.NeedHost()
		q := requester(t)
		m := q.PostAltered(w, func(wr *agent.SendWR) { wr.SGEs[0].LKey ^= wrongKey })
		if requestUnlessFailed(q) != nil {
			q.Expect(m.Packets...)
			t.Saw("the request is sent, and fails on its response")
			q.Inject(m.Responses...)
		} else {
			t.Saw("the request is not sent")
		}
		q.ExpectCompletion(m, ibv.LocalProtectionError)
		q.ExpectState(tester.Error)
		t.EqualBytes("the work request's buffer", m.Local.Initial, t.ReadMemory(m.Local.MR))
	}
}

// requestUnlessFailed peeks at the device's next packet, or returns nil if its QP fails first.
func requestUnlessFailed(q *tester.QP) (request *tester.Frame) {
	t := q.T
	t.Await(t.Patience(), func(wait time.Duration) bool {
		request = t.Peek(min(wait, t.Quiet()), tester.NewerThan(q.Settled))
		return request != nil || q.State() == tester.Error
	})
	return request
}

// serveResumed expects a READ again after n of its responses, and answers what is asked.
func serveResumed(q *tester.QP, read *tester.Message, n int) {
	rest := q.Resume(read, n)
	if q.ExpectOneOf(rest.First(), read.First()).PSN == read.First().PSN {
		q.T.Saw("the whole READ is asked for again")
		rest = read
	}
	q.Inject(rest.Responses...)
	q.T.Aside(func() { q.ExpectCompletion(read) })
}

// expectNoSuccess lets the oldest work wait or fail, and records which it does.
func expectNoSuccess(q *tester.QP) {
	t := q.T
	if !q.SeesCompletions() {
		return
	}
	t.Settle(t.Quiet())
	switch got := q.NextStatus(0); got {
	case "":
		t.Saw("the work still waits")
	case ibv.Success:
		t.Fail("no completion, or an error", "a completion with SUCCESS")
	default:
		t.Saw("completion status: %v", got)
	}
}
