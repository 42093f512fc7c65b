package conformance

import (
	"time"

	"github.com/gorxe/gorxe/packet"
)

// ACK timeout codes.
const (
	shortTimeout = 12 // 17 ms, for cases that never answer
	longTimeout  = 16 // 268 ms: with six retries, it leaves even a busy tester time to answer
)

const shortRNRWait packet.RNRTimer = 1

func requesterRetryCases() []Case {
	exhausted := func(retries uint8) func(*T) {
		return func(t *T) {
			q := requester(t, Timeout(shortTimeout), Retries(retries))
			m := q.sent(Write(16))
			for range retries {
				q.Expect(m.Packets...)
			}
			q.ExpectCompletion(m, RetryExceeded)
			q.ExpectState(Error)
			q.ExpectSilence()
		}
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
			q := requester(t)
			m := q.sent(Send(16))
			for _, timer := range timers {
				since := t.now()
				q.Respond(m.first().PSN, packet.RNRNAK(timer))
				t.expectNotBefore(q.expect(m.first()), since, timer.Duration())
			}
			q.finish(m)
		}
	}
	return []Case{
		{"requester/gap/go-back", "A sequence NAK acknowledges what lies before its PSN, and all from there on is sent again.", fromResend, func(t *T) {
			q := requester(t)
			a, b, c := q.sent(Write(8)), q.sent(Write(8)), q.sent(Write(8))
			q.Respond(b.first().PSN, packet.NAKSequence)
			q.ExpectCompletion(a)
			q.serve(b)
			q.serve(c)
		}},
		{"requester/gap/mid-write", "A WRITE resumes at the packet that was lost, with no new RETH.", fromResend, func(t *T) {
			q := requester(t)
			q.resendFrom(q.sent(Write(q.threePackets())), 1)
		}},
		{"requester/gap/mid-send", "A SEND resumes at the packet that was lost, and keeps its immediate data.", fromResend, func(t *T) {
			q := requester(t)
			q.serve(q.Post(Send(8))) // its ACK lifts any limit on credits
			q.resendFrom(q.sent(Send(q.threePackets()).withImm()), 2)
		}},
		{"requester/gap/wrap", "A resend crosses the wrap of the PSN.", fromResend, func(t *T) {
			q := requester(t, FirstPSN(packet.MaxPSN-1))
			q.resendFrom(q.sent(Write(q.threePackets())), 1)
		}},
		{"requester/gap/progress-refills", "The retry count is for one stall: progress restores it.", fromResponse, func(t *T) {
			q := requester(t, Retries(1))
			for range 3 {
				q.resendFrom(q.sent(Write(8)), 0)
			}
		}},

		{"requester/timeout/resends", "A request that gets no answer is sent again unchanged, and then completes as usual.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			q.serve(q.sent(Write(16)))
		}},
		{"requester/timeout/interval", "Each resend waits for 4.096 µs × 2^timeout.", "rxe_comp.c reset_retry_timer; qib_rc.c qib_rc_rcv_resp", func(t *T) {
			q := requester(t, Timeout(15))
			m := q.Post(Write(16))
			since := t.lastPost
			q.Expect(m.Packets...)
			for n := range time.Duration(2) {
				t.expectNotBefore(q.expect(m.first()), since, (n+1)*q.timeout())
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
			q.ExpectState(ReadyToSend)
		}},
		{"requester/timeout/off", "With a timeout of 0, nothing is sent again unasked.", "rxe_comp.c reset_retry_timer", func(t *T) {
			q := requester(t, Timeout(0))
			m := q.sent(Write(16))
			q.expectSilenceFor(5 * t.quiet())
			q.finish(m)
		}},
		{"requester/timeout/read", "A READ that gets no answer is asked for again.", fromRetry, func(t *T) {
			q := requester(t, Timeout(longTimeout))
			q.serve(q.sent(Read(16)))
		}},
		{"requester/timeout/no-retries", "With a retry count of 0, the first timeout ends the work with RETRY_EXC_ERR.", fromRetry, exhausted(0)},
		{"requester/timeout/exhausted", "A retry count of n allows exactly n resends, and then the work ends with RETRY_EXC_ERR.", fromRetry, exhausted(3)},
		{"requester/timeout/seven-is-finite", "A retry count of 7 means seven; only the RNR count has a value for \"for ever\".", "qib_rc.c qib_restart_rc and do_rc_ack", func(t *T) {
			q := requester(t, Timeout(shortTimeout), Retries(7))
			m := q.sent(Write(16))
			for range 7 {
				q.Expect(m.Packets...)
			}
			q.expectSilenceFor(4*q.timeout() + t.quiet())
			q.ExpectCompletion(m, RetryExceeded)
		}},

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
			q := requester(t, Retries(1))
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
			q := requester(t)
			q.serve(q.Post(Send(8))) // its ACK lifts any limit on credits
			write, send := q.sent(Write(8)), q.sent(Send(8))
			q.refuseForNow(send, 1)
			q.ExpectCompletion(write)
			q.finish(send)
		}},
	}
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
