package cases

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// ACK timeout codes.
const (
	shortTimeout  = 12 // 17 ms, for cases that never answer
	mediumTimeout = 15 // 134 ms, for measuring
	longTimeout   = 16 // 268 ms: with six retries, it leaves even a busy tester time to answer
)

func requesterRetryCases() []goCase {
	exhausted := func(retries uint8) func(*tester.T) {
		return func(t *tester.T) { expectGivingUp(requester(t, tester.Timeout(shortTimeout), tester.Retries(retries))) }
	}
	rnrExhausted := func(retries uint8) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t, tester.RNRRetries(retries))
			m := sent(q, tester.Send(16))
			refuseForNow(q, m, int(retries))
			q.Respond(m.First().PSN, packet.RNRNAK(tester.ShortRNRWait))
			expectFailed(q, m, ibv.RNRRetryExceeded)
		}
	}
	rnrWait := func(timers ...packet.RNRTimer) func(*tester.T) {
		return func(t *tester.T) {
			q := requester(t, tester.RNRRetries(5))
			m := sent(q, tester.Send(16))
			for _, timer := range timers {
				since := t.Now()
				q.Respond(m.First().PSN, packet.RNRNAK(timer))
				t.ExpectNotBefore(q.ExpectOneOf(m.First()), since, timer.Duration())
			}
			q.Finish(m)
			if longest := timers[len(timers)-1].Duration(); t.RoundTrips.Fastest() > longest/2 {
				t.CannotSee("the wait", "the device takes about as long to answer anything")
			}
		}
	}
	return []goCase{
		{"requester/gap/mid-send", "A SEND resumes at the packet that was lost, and keeps its immediate data.", fromResend, func(t *tester.T) {
			q := requester(t)
			q.Serve(q.Post(tester.Send(8))) // its ACK lifts any limit on credits
			resendFrom(q, sent(q, tester.Send(q.ThreePackets()).WithImm()), 2)
		}},
		{"requester/gap/wrap", "A resend crosses the wrap of the PSN.", fromResend, func(t *tester.T) {
			q := requester(t, tester.FirstPSN(packet.MaxPSN-1))
			resendFrom(q, sent(q, tester.Write(q.ThreePackets())), 1)
		}},
		{"requester/gap/same-packets", "Wherever in a message a resend starts, each PSN has the opcode, headers and data that it had before.", fromResend, func(t *tester.T) {
			q := requester(t)
			for lost := range 4 {
				resendFrom(q, sent(q, tester.Write(3*q.MTU()+100)), lost)
			}
		}},
		{"requester/gap/exhausted", "Sequence NAKs that bring no progress use up the retry count, and then the work ends with RETRY_EXC_ERR.", fromRetry, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout), tester.Retries(2))
			m := sent(q, tester.Write(16))
			refuseForGood(q, m, q.Acknowledge(q.QPN, m.First().PSN, packet.NAKSequence), m.First())
		}},
		{"requester/gap/progress-refills", "The retry count is for one stall: progress restores it.", fromResponse, func(t *tester.T) {
			q := requester(t, tester.Retries(1))
			for range 3 {
				resendFrom(q, sent(q, tester.Write(8)), 0)
			}
		}},

		{"requester/timeout/resends", "A request that gets no answer is sent again unchanged, and then completes as usual.", fromRetry, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout))
			m := sent(q, tester.Write(16))
			q.Expect(m.Packets...)
			q.Complete(m)
		}},
		{"requester/timeout/interval", "Each resend waits for 4.096 µs × 2^timeout.", "rxe_comp.c reset_retry_timer; qib_rc.c qib_rc_rcv_resp", func(t *tester.T) {
			q := requester(t, tester.Timeout(mediumTimeout))
			m := q.Post(tester.Write(16))
			since := t.LastPost
			q.Expect(m.Packets...)
			for n := range time.Duration(2) {
				again, due := q.ExpectOneOf(m.First()), (n+1)*q.Attr.Timeout.Duration()
				if tester.Early(again.At.Sub(since), due) && mayResendEarly(t) {
					return
				}
				t.ExpectNotBefore(again, since, due)
			}
		}},
		{"requester/timeout/from-oldest", "After a timeout, the resend starts at the oldest packet that has not been acknowledged.", fromResend, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout))
			m := sent(q, tester.Write(q.MTU()+8))
			q.Respond(m.First().PSN, packet.Ack)
			q.PauseAndForget()
			q.Expect(m.Last())
			q.Finish(m)
		}},
		{"requester/timeout/stops", "Once all is acknowledged, nothing is sent again.", fromRetry, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout))
			q.Finish(sent(q, tester.Write(16)))
			q.PauseAndForget()
			q.ExpectSilenceFor(q.Attr.Timeout.Duration() * 3 / 2)
			q.AlsoExpectState(tester.ReadyToSend)
		}},
		{"requester/timeout/off", "With a timeout of 0, nothing is sent again unasked.", "rxe_comp.c reset_retry_timer", func(t *tester.T) {
			q := requester(t, tester.Timeout(0))
			m := sent(q, tester.Write(16))
			q.ExpectSilenceFor(4*t.MinQuiet + t.Quiet())
			q.Finish(m)
		}},
		{"requester/timeout/read", "A READ that gets no answer is asked for again.", fromRetry, func(t *tester.T) {
			q := requester(t, tester.Timeout(longTimeout))
			q.Serve(sent(q, tester.Read(16)))
		}},
		{"requester/timeout/no-retries", "With a retry count of 0, the first timeout ends the work with RETRY_EXC_ERR.", fromRetry, exhausted(0)},
		{"requester/timeout/exhausted", "A retry count of n allows exactly n resends, and then the work ends with RETRY_EXC_ERR.", fromRetry, exhausted(3)},
		{"requester/timeout/seven-is-finite", "A retry count of 7 means seven; only the RNR count has a value for \"for ever\".", "qib_rc.c qib_restart_rc and do_rc_ack", exhausted(7)},

		{"requester/rnr/waits", "After an RNR NAK, the resend waits for the time that the NAK's code stands for.", fromRNR, rnrWait(20, 25, 27)},
		{"requester/rnr/code-zero", "RNR timer code 0 is the longest wait, 655 ms.", "rxe_comp.c rnrnak_jiffies", rnrWait(0)},
		{"requester/rnr/no-retries", "With an RNR retry count of 0, the first RNR NAK ends the work with RNR_RETRY_EXC_ERR.", fromRNR, rnrExhausted(0)},
		{"requester/rnr/exhausted", "An RNR retry count of n allows exactly n resends.", fromRNR, rnrExhausted(3)},
		{"requester/rnr/seven-is-endless", "An RNR retry count of 7 never runs out.", fromRNR, func(t *tester.T) {
			q := requester(t, tester.RNRRetries(7))
			m := sent(q, tester.Send(16))
			refuseForNow(q, m, 12)
			q.Finish(m)
		}},
		{"requester/rnr/own-count", "RNR NAKs do not use up the retry count for timeouts.", fromRNR, func(t *tester.T) {
			q := requester(t, tester.Retries(1), tester.RNRRetries(5))
			m := sent(q, tester.Send(16))
			refuseForNow(q, m, 3)
			q.Finish(m)
		}},
		{"requester/rnr/progress-refills", "Progress restores the RNR retry count.", fromResponse, func(t *tester.T) {
			q := requester(t, tester.RNRRetries(1))
			for range 3 {
				m := sent(q, tester.Send(16))
				refuseForNow(q, m, 1)
				q.Finish(m)
			}
		}},
		{"requester/rnr/acknowledges-earlier", "An RNR NAK acknowledges the work before its PSN.", fromResponse, func(t *tester.T) {
			q := requester(t, tester.RNRRetries(5))
			q.Serve(q.Post(tester.Send(8))) // its ACK lifts any limit on credits
			write, send := sent(q, tester.Write(8)), sent(q, tester.Send(8))
			refuseForNow(q, send, 1)
			q.ExpectCompletion(write)
			q.Finish(send)
		}},
	}
}

// mayResendEarly is asked when the device has resent too soon or too often. It says so in the result.
func mayResendEarly(t *tester.T) bool {
	if t.Config.EarlyResend {
		t.Saw("it resends early")
	} else {
		t.Saw("if the device is meant to resend early, as ConnectX adapters can, give --early-resend")
	}
	return t.Config.EarlyResend
}

// expectGivingUp leaves a WRITE unanswered until the device has used up its retries.
func expectGivingUp(q *tester.QP) {
	t, retries := q.T, int(q.Attr.RetryCount)
	m := q.Post(tester.Write(16))
	since, last := t.LastPost, q.ExpectOneOf(m.First())
	for range retries {
		last = q.ExpectOneOf(m.First())
	}
	gaveUp, status := awaitEnd(q, func(again *tester.Frame) {
		if !mayResendEarly(t) {
			t.FailOn(again, "silence")
		}
		t.ExpectSame("packet that is sent again", &last.Packet, again)
		last = again
	})
	if status == "" {
		gaveUp = last.At.Add(q.Attr.Timeout.Duration())
	}
	// One timeout less than the classic timer takes, as NVIDIA defines the total.
	if took, due := gaveUp.Sub(since), time.Duration(retries)*q.Attr.Timeout.Duration(); tester.Early(took, due) {
		t.Fail(fmt.Sprintf("at least %v before the device gives up", tester.Rounded(due)), tester.Rounded(took).String())
	}
	expectRetryExceeded(q, status)
}

// refuseForGood answers each copy of prompting with refusal, until m has used up its
// retries. A device may sit out a repeated refusal, and leave the resend to its timer.
func refuseForGood(q *tester.QP, m *tester.Message, refusal, prompting *packet.Packet) {
	t, resends := q.T, 0
	q.Inject(refusal)
	peekResend(q, m)
	_, status := awaitEnd(q, func(again *tester.Frame) {
		if again.PSN == m.First().PSN {
			resends++
		}
		if retries := int(q.Attr.RetryCount); resends > retries && !mayResendEarly(t) {
			t.Fail("at most "+spelling.Count(retries, "resend"), "one more: "+again.Describe())
		}
		if again.PSN == prompting.PSN {
			q.Inject(refusal)
		}
	})
	expectRetryExceeded(q, status)
}

// peekResend expects m's first packet next, and leaves it to be taken again.
func peekResend(q *tester.QP, m *tester.Message) {
	q.T.Inbox = slices.Insert(q.T.Inbox, 0, q.ExpectOneOf(m.First()))
}

// awaitEnd shows each packet to resent until work completes, or where that cannot
// be seen, until the packets stop. It returns when and how the work ended.
func awaitEnd(q *tester.QP, resent func(*tester.Frame)) (at time.Time, status tester.Status) {
	t, sees := q.T, q.SeesCompletions()
	limit := q.Patience() + time.Duration(q.Attr.RetryCount)*4*q.Attr.Timeout.Duration()
	lastHeard := t.Now()
	hear := func() {
		t.Collect(0)
		arrived := t.Inbox
		t.Inbox = nil
		for _, got := range arrived {
			if tester.NewerThan(q.Settled)(got) {
				resent(got)
				lastHeard = t.Now()
			}
		}
	}
	ended := t.Await(limit, func(wait time.Duration) bool {
		hear()
		wait = min(wait, q.Attr.Timeout.Duration()/8)
		if !sees {
			t.Pause(wait)
			return len(t.Inbox) == 0 && t.Now().Sub(lastHeard) > 4*q.Attr.Timeout.Duration()+t.Quiet()
		}
		status = q.NextStatus(wait)
		return status != ""
	})
	if !ended {
		t.Fail("the device gives up", fmt.Sprint("it has not after ", tester.Rounded(limit)))
	}
	at = t.Now()
	t.Settle(t.Quiet()) // the last packets may be slower than the completion
	hear()
	return at, status
}

func expectRetryExceeded(q *tester.QP, status tester.Status) {
	if status != "" {
		tester.Equal(q.T, "completion status", ibv.RetryExceeded, status)
	}
	q.AlsoExpectState(tester.Error)
}

// resendFrom says that packet i of a message was lost, and serves the message from there.
func resendFrom(q *tester.QP, m *tester.Message, i int) {
	q.Respond(m.Packets[i].PSN, packet.NAKSequence)
	m.Packets = m.Packets[i:]
	q.Serve(m)
}

// refuseForNow answers a one-packet message with n RNR NAKs, and expects it again after each.
func refuseForNow(q *tester.QP, m *tester.Message, n int) {
	for range n {
		q.Respond(m.First().PSN, packet.RNRNAK(tester.ShortRNRWait))
		q.Expect(m.Packets...)
	}
}
