package conformance

import (
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
)

func requesterReadCases() []Case {
	const fromDepth = "rxe_req.c rxe_requester; qib_rc.c qib_make_rc_req"
	const fromReadResponse = "rxe_comp.c do_read; qib_rc.c qib_rc_rcv_resp"
	// waitsFor makes a case of later work that must not start until the earlier is answered.
	waitsFor := func(earlier, later Work, options ...Option) func(*T) {
		return func(t *T) {
			q := requester(t, options...)
			a, b := q.sent(earlier), q.Post(later)
			q.ExpectSilence()
			q.finish(a)
			q.serve(b)
		}
	}
	fenced := Work{Op: packet.OpWrite, Length: 8, Fence: true}
	plainAck := func(w Work) func(*T) {
		return func(t *T) {
			q := requester(t)
			m := q.sent(w)
			q.Respond(m.first().PSN, packet.Ack)
			q.expectNoSuccess()
		}
	}
	impliedNAK := func(w Work) func(*T) {
		return func(t *T) {
			q := requester(t)
			m, write := q.sent(w), q.sent(Write(8))
			q.Inject(write.Responses...)
			q.serve(m)
			q.finish(write)
		}
	}
	stored := func(work ...Work) func(*T) {
		return func(t *T) {
			q := requester(t)
			for _, w := range work {
				m := q.Post(w)
				q.serve(m)
				q.expectStored(m)
			}
		}
	}
	return []Case{
		{"requester/read/only", "A READ names its address, key and length, and stores the response without its padding.", fromRequest,
			stored(Read(32), Read(5))},
		{"requester/read/takes-psns", "A READ takes one PSN for each of its responses.", fromRequest,
			served(packet.RC, func(q *QP) []Work { return []Work{Read(q.threePackets()), Write(8)} })},
		{"requester/read/empty", "An empty READ takes one PSN, and completes with an empty response.", fromRequest,
			func(t *T) {
				q := requester(t)
				q.complete(q.sent(Read(0)))
				q.serve(q.Post(Write(8)))
			}},
		{"requester/read/acknowledges-earlier", "A READ response acknowledges the work before the READ.", fromResponse, func(t *T) {
			q := requester(t)
			write, read := q.sent(Write(8)), q.sent(Read(8))
			q.Inject(read.Responses...)
			q.ExpectCompletion(write)
			q.ExpectCompletion(read)
		}},
		{"requester/read/duplicate-response", "A READ response that comes twice is stored once.", fromReadResponse, func(t *T) {
			q := requester(t)
			m := q.sent(Read(q.threePackets()))
			q.Inject(m.Responses[0], m.Responses[1], m.Responses[1], m.Responses[2])
			q.ExpectCompletion(m)
			q.expectStored(m)
		}},
		{"requester/read/resumes", "A READ whose answer breaks off is asked for again, from the first missing byte or from its start.", fromResend, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			m := q.sent(Read(4 * q.MTU()))
			q.Inject(m.Responses[:2]...)
			q.pauseAndForget()
			q.serveResumed(m, 2)
		}},
		{"requester/read/hole", "A hole in a READ's responses is a NAK: the READ is asked for again at once, without a timeout.", "qib_rc.c qib_rc_rcv_resp and rdma_seq_err", func(t *T) {
			q := requester(t, Timeout(0))
			m := q.sent(Read(4 * q.MTU()))
			q.Inject(m.Responses[0], m.Responses[2], m.Responses[3])
			q.serveResumed(m, 1)
		}},
		{"requester/read/implied-nak", "An ACK beyond an unanswered READ means that its responses were lost: it is asked for again.", fromResponse, impliedNAK(Read(16))},
		{"requester/read/implied-nak-exhausted", "ACKs beyond an unanswered READ use up the retry count, and then the READ ends with RETRY_EXC_ERR.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout), Retries(2))
			read, write := q.sent(Read(16)), q.sent(Write(8))
			q.refuseForGood(read, write.Responses[0], write.first())
		}},
		{"requester/read/plain-ack", "A plain ACK does not complete a READ, for which no data has come.", "qib_rc.c do_rc_ack", plainAck(Read(16))},
		{"requester/read/nak-midway", "A fatal NAK after some of a READ's responses ends the READ with that error.", fromResponse, func(t *T) {
			q := requester(t)
			m := q.sent(Read(q.threePackets()))
			q.Inject(m.Responses[0])
			q.Respond(m.Responses[1].PSN, packet.NAKRemoteAccess)
			q.expectFailed(m, RemoteAccessError)
		}},
		{"requester/read/too-much-data", "A response with more data than the READ asked for is an error, and nothing is stored beyond the buffer.", fromReadResponse, func(t *T) {
			q := requester(t)
			m := q.sent(Read(16))
			m.Responses[0].SetPayload(t.pattern(32))
			q.Inject(m.Responses...)
			q.expectFailed(m, LocalLengthError, LocalProtectionError, BadResponse)
			if m.local == nil {
				t.cannotSee("the work request's buffer", "that needs an agent")
				return
			}
			t.equalBytes("the memory after the READ's buffer", m.local.initial[16:], t.read(m.local.MR)[16:])
		}},
		{"requester/read/too-little-data", "A response with less data than the READ asked for does not complete it successfully.", fromReadResponse, func(t *T) {
			q := requester(t)
			m := q.sent(Read(16))
			m.Responses[0].SetPayload(m.data[:8])
			q.Inject(m.Responses...)
			q.expectNoSuccess()
		}},
		{"requester/read/unasked", "A READ response to a WRITE does not complete it successfully.", "rxe_comp.c check_ack; IBM's jVerbs manual, WorkCompletion.Status", func(t *T) {
			q := requester(t)
			m := q.sent(Write(16))
			q.Inject(altered(m.Responses[0], func(p *packet.Packet) {
				p.Opcode = packet.RCReadResponseOnly
				p.SetPayload(t.pattern(16))
			}))
			q.expectNoSuccess()
		}},
		{"requester/read/bad-lkey", "A READ with a bad lkey ends with LOC_PROT_ERR and stores nothing, whether or not it is sent first.", fromReadResponse, badResultKey(Read(16))},
		{"requester/atomic/bad-lkey", "An atomic with a bad lkey ends with LOC_PROT_ERR and stores nothing, whether or not it is sent first.", "rxe_comp.c do_atomic", badResultKey(FetchAdd(1))},
		{"requester/atomic/depth", "Atomics and READs count against the same depth.", fromDepth, waitsFor(Read(8), FetchAdd(1), Depth(1))},
		{"requester/atomic/fetch-add", "A fetch-and-add sends its operand big-endian, and stores what the answer holds.", fromRequest,
			stored(FetchAdd(0x1122334455667788), Write(8))},
		{"requester/atomic/swap", "A compare-and-swap sends the new value first, and then the one to compare.", fromRequest,
			served(packet.RC, func(*QP) []Work { return []Work{CompareSwap(0x1122334455667788, 0x99aabbccddeeff00)} })},
		{"requester/atomic/write", "An ATOMIC WRITE is an RETH and 8 bytes, and completes with an empty READ response.", "rxe_req.c finish_packet; rxe_comp.c check_ack",
			func(t *T) {
				q := requester(t)
				m := q.Post(Work{Op: packet.OpAtomicWrite, Length: wordLen})
				if t.tester.host != nil && q.requestUnlessFailed() == nil && q.state() == Error {
					t.Skip("the device has no ATOMIC_WRITE: the work fails before it is sent")
				}
				q.Expect(m.Packets...)
				q.complete(m)
			}},
		{"requester/atomic/implied-nak", "An ACK beyond an unanswered atomic has it sent again with the same PSN.", fromResponse, impliedNAK(FetchAdd(1))},
		{"requester/atomic/plain-ack", "A plain ACK does not complete an atomic, for which no value has come.", "qib_rc.c do_rc_ack", plainAck(FetchAdd(1))},
		{"requester/fence/read", "Fenced work waits until earlier READs have completed.", fromFence, waitsFor(Read(8), fenced)},
		{"requester/fence/atomic", "Fenced work waits until earlier atomics have completed.", fromFence, waitsFor(FetchAdd(1), fenced)},
		{"requester/fence/holds-the-queue", "Work behind a fence does not overtake it.", fromFence, func(t *T) {
			q := requester(t)
			read, fence, behind := q.sent(Read(8)), q.Post(fenced), q.Post(Write(8))
			q.ExpectSilence()
			q.finish(read)
			q.serve(fence)
			q.serve(behind)
		}},
	}
}

// badResultKey makes a case of work whose result has nowhere to go. A device may
// find that out before it sends the request, or only when the response comes.
func badResultKey(w Work) func(*T) {
	return func(t *T) {
		t.needHost()
		q := requester(t)
		m := q.postAltered(w, func(wr *agent.SendWR) { wr.SGEs[0].LKey ^= wrongKey })
		if q.requestUnlessFailed() != nil {
			q.Expect(m.Packets...)
			t.Saw("the request is sent, and fails on its response")
			q.Inject(m.Responses...)
		} else {
			t.Saw("the request is not sent")
		}
		q.ExpectCompletion(m, LocalProtectionError)
		q.ExpectState(Error)
		t.equalBytes("the work request's buffer", m.local.initial, t.read(m.local.MR))
	}
}

// requestUnlessFailed peeks at the device's next packet, or returns nil if its QP fails first.
func (q *QP) requestUnlessFailed() (request *frame) {
	t := q.t
	t.await(t.patience(), func(wait time.Duration) bool {
		request = t.peek(min(wait, t.quiet()), newerThan(q.settled))
		return request != nil || q.state() == Error
	})
	return request
}

// serveResumed expects a READ again after n of its responses, and answers what is asked.
func (q *QP) serveResumed(read *Message, n int) {
	rest := q.resume(read, n)
	if q.expect(rest.first(), read.first()).PSN == read.first().PSN {
		q.t.Saw("the whole READ is asked for again")
		rest = read
	}
	q.Inject(rest.Responses...)
	q.t.aside(func() { q.ExpectCompletion(read) })
}

// expectNoSuccess lets the oldest work wait or fail, and records which it does.
func (q *QP) expectNoSuccess() {
	t := q.t
	if !q.seesCompletions() {
		return
	}
	t.settle(t.quiet())
	switch got := q.nextStatus(0); got {
	case "":
		t.Saw("the work still waits")
	case Success:
		t.Fail("no completion, or an error", "a completion with SUCCESS")
	default:
		t.Saw("completion status: %v", got)
	}
}
