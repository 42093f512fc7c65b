package conformance

import "github.com/gorxe/gorxe/packet"

func streamCases() []Case {
	// reacting makes a case in which the stream must go on after a mishap.
	reacting := func(mishap func(*flow), options ...Option) func(*T) {
		return func(t *T) {
			s := openFlow(t, options...)
			defer s.close()
			mishap(s)
			s.advance(6)
		}
	}
	ending := func(p packet.Position) bool { return p&packet.Last != 0 }
	lost := func(position packet.Position, times int) func(*flow) {
		return func(s *flow) {
			got := s.seek(func(p packet.Position) bool { return p == position || p == packet.Only && position == packet.First }, "a "+position.String())
			for range times {
				s.answer(got.PSN, packet.NAKSequence)
				got = s.awaitDue()
			}
			s.accept(got)
		}
	}
	return []Case{
		{"requester/stream/order", "A stream of messages has PSNs in a row, opcodes in order, and full packets up to each message's last.", fromRequest,
			reacting(func(s *flow) { s.advance(24) })},
		{"requester/stream/lost-first", "When a message's first packet is lost, the stream is sent again from there, unchanged.", fromResend, reacting(lost(packet.First, 1))},
		{"requester/stream/lost-middle", "When a Middle is lost, it is sent again as the same Middle, and the rest after it.", fromResend, reacting(lost(packet.Middle, 1))},
		{"requester/stream/lost-last", "When a Last is lost, it is sent again as the same Last, and the rest after it.", fromResend, reacting(lost(packet.Last, 1))},
		{"requester/stream/lost-twice", "A packet that is lost again when it is resent is sent a third time.", fromRetry, reacting(lost(packet.First, 2), Timeout(longTimeout))},
		{"requester/stream/no-answer", "When the answers stop, the oldest packet that lacks one is sent again.", fromRetry, reacting(func(s *flow) {
			s.seek(ending, "the end of a message")
			s.accept(s.awaitDue())
		}, Timeout(longTimeout))},
		{"requester/stream/late-answer", "An ACK that comes late, and covers several packets, lets the stream go on.", fromResponse, reacting(func(s *flow) {
			held := s.seek(ending, "the end of a message")
			// The delay ends at the first resend, so that it cannot use up the device's retries.
			for deadline := s.t.now().Add(s.t.quiet()); s.t.now().Before(deadline); {
				if got := s.receive(deadline.Sub(s.t.now())); got == nil || got.PSN.Sub(held.PSN) <= 0 {
					break
				}
			}
			s.acceptAll()
		})},
	}
}
