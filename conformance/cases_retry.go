package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// ACK timeout codes.
const (
	shortTimeout  = 12 // 17 ms, for cases that never answer
	mediumTimeout = 15 // 134 ms, for measuring
	longTimeout   = 16 // 268 ms: with six retries, it leaves even a busy tester time to answer
)

const shortRNRWait packet.RNRTimer = 1

func requesterRetryCases() []Case {
	exhausted := func(retries uint8) func(*T) {
		return func(t *T) { requester(t, Timeout(shortTimeout), Retries(retries)).expectGivingUp() }
	}
	rnrExhausted := func(retries uint8) func(*T) {
		return func(t *T) {
			q := requester(t, RNRRetries(retries))
			m := q.sent(Send(16))
			q.refuseForNow(m, int(retries))
			q.Respond(m.first().PSN, packet.RNRNAK(shortRNRWait))
			q.expectFailed(m, RNRRetryExceeded)
		}
	}
	rnrWait := func(timers ...packet.RNRTimer) func(*T) {
		return func(t *T) {
			q := requester(t, RNRRetries(5))
			m := q.sent(Send(16))
			for _, timer := range timers {
				since := t.now()
				q.Respond(m.first().PSN, packet.RNRNAK(timer))
				t.expectNotBefore(q.expect(m.first()), since, timer.Duration())
			}
			q.finish(m)
			if longest := timers[len(timers)-1].Duration(); t.tester.roundTrips.fastest() > longest/2 {
				t.cannotSee("the wait", "the device takes about as long to answer anything")
			}
		}
	}
	return []Case{
		{"requester/gap/mid-send", "A SEND resumes at the packet that was lost, and keeps its immediate data.", fromResend, func(t *T) {
			q := requester(t)
			q.serve(q.Post(Send(8))) // its ACK lifts any limit on credits
			q.resendFrom(q.sent(Send(q.threePackets()).withImm()), 2)
		}},
		{"requester/gap/wrap", "A resend crosses the wrap of the PSN.", fromResend, func(t *T) {
			q := requester(t, FirstPSN(packet.MaxPSN-1))
			q.resendFrom(q.sent(Write(q.threePackets())), 1)
		}},
		{"requester/gap/same-packets", "Wherever in a message a resend starts, each PSN has the opcode, headers and data that it had before.", fromResend, func(t *T) {
			q := requester(t)
			for lost := range 4 {
				q.resendFrom(q.sent(Write(3*q.MTU()+100)), lost)
			}
		}},
		{"requester/gap/exhausted", "Sequence NAKs that bring no progress use up the retry count, and then the work ends with RETRY_EXC_ERR.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout), Retries(2))
			m := q.sent(Write(16))
			q.refuseForGood(m, q.acknowledge(q.device, m.first().PSN, packet.NAKSequence), m.first())
		}},
		{"requester/gap/progress-refills", "The retry count is for one stall: progress restores it.", fromResponse, func(t *T) {
			q := requester(t, Retries(1))
			for range 3 {
				q.resendFrom(q.sent(Write(8)), 0)
			}
		}},

		{"requester/timeout/resends", "A request that gets no answer is sent again unchanged, and then completes as usual.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			m := q.sent(Write(16))
			q.Expect(m.Packets...)
			q.complete(m)
		}},
		{"requester/timeout/interval", "Each resend waits for 4.096 µs × 2^timeout.", "rxe_comp.c reset_retry_timer; qib_rc.c qib_rc_rcv_resp", func(t *T) {
			q := requester(t, Timeout(mediumTimeout))
			m := q.Post(Write(16))
			since := t.lastPost
			q.Expect(m.Packets...)
			for n := range time.Duration(2) {
				again, due := q.expect(m.first()), (n+1)*q.timeout()
				if early(again.at.Sub(since), due) && t.mayResendEarly() {
					return
				}
				t.expectNotBefore(again, since, due)
			}
		}},
		{"requester/timeout/from-oldest", "After a timeout, the resend starts at the oldest packet that has not been acknowledged.", fromResend, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			m := q.sent(Write(q.MTU() + 8))
			q.Respond(m.first().PSN, packet.Ack)
			q.pauseAndForget()
			q.Expect(m.last())
			q.finish(m)
		}},
		{"requester/timeout/stops", "Once all is acknowledged, nothing is sent again.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			q.finish(q.sent(Write(16)))
			q.pauseAndForget()
			q.expectSilenceFor(q.timeout() * 3 / 2)
			q.alsoExpectState(ReadyToSend)
		}},
		{"requester/timeout/off", "With a timeout of 0, nothing is sent again unasked.", "rxe_comp.c reset_retry_timer", func(t *T) {
			q := requester(t, Timeout(0))
			m := q.sent(Write(16))
			q.expectSilenceFor(4*t.tester.quiet + t.quiet())
			q.finish(m)
		}},
		{"requester/timeout/read", "A READ that gets no answer is asked for again.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			q.serve(q.sent(Read(16)))
		}},
		{"requester/timeout/no-retries", "With a retry count of 0, the first timeout ends the work with RETRY_EXC_ERR.", fromRetry, exhausted(0)},
		{"requester/timeout/exhausted", "A retry count of n allows exactly n resends, and then the work ends with RETRY_EXC_ERR.", fromRetry, exhausted(3)},
		{"requester/timeout/seven-is-finite", "A retry count of 7 means seven; only the RNR count has a value for \"for ever\".", "qib_rc.c qib_restart_rc and do_rc_ack", exhausted(7)},

		{"requester/rnr/waits", "After an RNR NAK, the resend waits for the time that the NAK's code stands for.", fromRNR, rnrWait(20, 25, 27)},
		{"requester/rnr/code-zero", "RNR timer code 0 is the longest wait, 655 ms.", "rxe_comp.c rnrnak_jiffies", rnrWait(0)},
		{"requester/rnr/no-retries", "With an RNR retry count of 0, the first RNR NAK ends the work with RNR_RETRY_EXC_ERR.", fromRNR, rnrExhausted(0)},
		{"requester/rnr/exhausted", "An RNR retry count of n allows exactly n resends.", fromRNR, rnrExhausted(3)},
		{"requester/rnr/seven-is-endless", "An RNR retry count of 7 never runs out.", fromRNR, func(t *T) {
			q := requester(t, RNRRetries(7))
			m := q.sent(Send(16))
			q.refuseForNow(m, 12)
			q.finish(m)
		}},
		{"requester/rnr/own-count", "RNR NAKs do not use up the retry count for timeouts.", fromRNR, func(t *T) {
			q := requester(t, Retries(1), RNRRetries(5))
			m := q.sent(Send(16))
			q.refuseForNow(m, 3)
			q.finish(m)
		}},
		{"requester/rnr/progress-refills", "Progress restores the RNR retry count.", fromResponse, func(t *T) {
			q := requester(t, RNRRetries(1))
			for range 3 {
				m := q.sent(Send(16))
				q.refuseForNow(m, 1)
				q.finish(m)
			}
		}},
		{"requester/rnr/acknowledges-earlier", "An RNR NAK acknowledges the work before its PSN.", fromResponse, func(t *T) {
			q := requester(t, RNRRetries(5))
			q.serve(q.Post(Send(8))) // its ACK lifts any limit on credits
			write, send := q.sent(Write(8)), q.sent(Send(8))
			q.refuseForNow(send, 1)
			q.ExpectCompletion(write)
			q.finish(send)
		}},
	}
}

// mayResendEarly is asked when the device has resent too soon or too often. It says so in the result.
func (t *T) mayResendEarly() bool {
	if t.tester.config.EarlyResend {
		t.Saw("it resends early")
	} else {
		t.Saw("if the device is meant to resend early, as ConnectX adapters can, give --early-resend")
	}
	return t.tester.config.EarlyResend
}

// expectGivingUp leaves a WRITE unanswered until the device has used up its retries.
func (q *QP) expectGivingUp() {
	t, retries := q.t, int(q.attr.RetryCount)
	m := q.Post(Write(16))
	since, last := t.lastPost, q.expect(m.first())
	for range retries {
		last = q.expect(m.first())
	}
	gaveUp, status := q.awaitEnd(func(again *frame) {
		if !t.mayResendEarly() {
			t.failOn(again, "silence")
		}
		equal(t, "packet that is sent again", last.describe(), again.describe())
		last = again
	})
	if status == "" {
		gaveUp = last.at.Add(q.timeout())
	}
	// One timeout less than the classic timer takes, as NVIDIA defines the total.
	if took, due := gaveUp.Sub(since), time.Duration(retries)*q.timeout(); early(took, due) {
		t.Fail(fmt.Sprintf("at least %v before the device gives up", rounded(due)), rounded(took).String())
	}
	q.expectRetryExceeded(status)
}

// refuseForGood answers each copy of prompting with refusal, until m has used up its
// retries. A device may sit out a repeated refusal, and leave the resend to its timer.
func (q *QP) refuseForGood(m *Message, refusal, prompting *packet.Packet) {
	t, resends := q.t, 0
	q.Inject(refusal)
	q.peekResend(m)
	_, status := q.awaitEnd(func(again *frame) {
		if again.PSN == m.first().PSN {
			resends++
		}
		if retries := int(q.attr.RetryCount); resends > retries && !t.mayResendEarly() {
			t.Fail(fmt.Sprintf("at most %d resends", retries), "one more: "+again.describe())
		}
		if again.PSN == prompting.PSN {
			q.Inject(refusal)
		}
	})
	q.expectRetryExceeded(status)
}

// peekResend expects m's first packet next, and leaves it to be taken again.
func (q *QP) peekResend(m *Message) { q.t.inbox = slices.Insert(q.t.inbox, 0, q.expect(m.first())) }

// awaitEnd shows each packet to resent until work completes, or where that cannot
// be seen, until the packets stop. It returns when and how the work ended.
func (q *QP) awaitEnd(resent func(*frame)) (at time.Time, status Status) {
	t, sees := q.t, q.seesCompletions()
	limit := q.patience() + time.Duration(q.attr.RetryCount)*4*q.timeout()
	lastHeard := t.now()
	hear := func() {
		t.collect(0)
		arrived := t.inbox
		t.inbox = nil
		for _, got := range arrived {
			if newerThan(q.settled)(got) {
				resent(got)
				lastHeard = t.now()
			}
		}
	}
	ended := t.await(limit, func(wait time.Duration) bool {
		hear()
		wait = min(wait, q.timeout()/8)
		if !sees {
			t.pause(wait)
			return len(t.inbox) == 0 && t.now().Sub(lastHeard) > 4*q.timeout()+t.quiet()
		}
		status = q.nextStatus(wait)
		return status != ""
	})
	if !ended {
		t.Fail("the device gives up", fmt.Sprint("it has not after ", rounded(limit)))
	}
	at = t.now()
	t.settle(t.quiet()) // the last packets may be slower than the completion
	hear()
	return at, status
}

func (q *QP) expectRetryExceeded(status Status) {
	if status != "" {
		equal(q.t, "completion status", RetryExceeded, status)
	}
	q.alsoExpectState(Error)
}

// resendFrom says that packet i of a message was lost, and serves the message from there.
func (q *QP) resendFrom(m *Message, i int) {
	q.Respond(m.Packets[i].PSN, packet.NAKSequence)
	m.Packets = m.Packets[i:]
	q.serve(m)
}

// refuseForNow answers a one-packet message with n RNR NAKs, and expects it again after each.
func (q *QP) refuseForNow(m *Message, n int) {
	for range n {
		q.Respond(m.first().PSN, packet.RNRNAK(shortRNRWait))
		q.Expect(m.Packets...)
	}
}
