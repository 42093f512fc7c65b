package cases

import (
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/packet"
)

func streamCases() []goCase {
	// reacting makes a case in which the stream must go on after a mishap.
	reacting := func(mishap func(*tester.Flow), options ...tester.Option) func(*tester.T) {
		return func(t *tester.T) {
			s := tester.OpenFlow(t, options...)
			defer s.Close()
			mishap(s)
			s.Advance(6)
		}
	}
	ending := func(p packet.Position) bool { return p&packet.Last != 0 }
	lost := func(position packet.Position, times int) func(*tester.Flow) {
		return func(s *tester.Flow) {
			got := s.Seek(func(p packet.Position) bool { return p == position || p == packet.Only && position == packet.First }, "a "+position.String())
			for range times {
				s.Answer(got.PSN, packet.NAKSequence)
				got = s.AwaitDue()
			}
			s.Accept(got)
		}
	}
	return []goCase{
		{"requester/stream/order", "A stream of messages has PSNs in a row, opcodes in order, and full packets up to each message's last.", fromRequest,
			reacting(func(s *tester.Flow) { s.Advance(24) })},
		{"requester/stream/lost-first", "When a message's first packet is lost, the stream is sent again from there, unchanged.", fromResend, reacting(lost(packet.First, 1))},
		{"requester/stream/lost-middle", "When a Middle is lost, it is sent again as the same Middle, and the rest after it.", fromResend, reacting(lost(packet.Middle, 1))},
		{"requester/stream/lost-last", "When a Last is lost, it is sent again as the same Last, and the rest after it.", fromResend, reacting(lost(packet.Last, 1))},
		{"requester/stream/lost-twice", "A packet that is lost again when it is resent is sent a third time.", fromRetry, reacting(lost(packet.First, 2), tester.Timeout(longTimeout))},
		{"requester/stream/no-answer", "When the answers stop, the oldest packet that lacks one is sent again.", fromRetry, reacting(func(s *tester.Flow) {
			s.Seek(ending, "the end of a message")
			s.Accept(s.AwaitDue())
		}, tester.Timeout(longTimeout))},
		{"requester/stream/late-answer", "An ACK that comes late, and covers several packets, lets the stream go on.", fromResponse, reacting(func(s *tester.Flow) {
			held := s.Seek(ending, "the end of a message")
			// The delay ends at the first resend, so that it cannot use up the device's retries.
			for deadline := s.T.Now().Add(s.T.Quiet()); s.T.Now().Before(deadline); {
				if got := s.Receive(deadline.Sub(s.T.Now())); got == nil || got.PSN.Sub(held.PSN) <= 0 {
					break
				}
			}
			s.AcceptAll()
		})},
	}
}
