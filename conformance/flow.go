package conformance

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// A flow is the tester as the responder of a device whose packets it cannot
// foresee. It holds every packet to what is true of any requester, whatever its
// timer and its window. A device that does not send by itself is kept supplied with WRITEs.
type flow struct {
	*QP
	*flowState
	copies map[packet.PSN]*frame // the first of each recent packet
}

// flowState outlasts a case, since a device that sends by itself does not stop in between.
type flowState struct {
	due     packet.PSN // the next to be accepted
	highest packet.PSN // that has arrived
	msn     packet.MSN
	backlog []*frame
}

// maxCopies bounds how far back a resend is compared with its original.
const maxCopies = 1 << 12

// openFlow returns a flow that is under way. Its options apply only to a device that is given work.
func openFlow(t *T, options ...Option) *flow {
	t.streaming = true
	f := t.tester.fixed
	if f == nil || !f.Streams {
		q := requester(t, options...)
		return &flow{q, &flowState{due: q.nextPosted, highest: q.nextPosted.Add(-1)}, map[packet.PSN]*frame{}}
	}
	s := &flow{t.Connect(packet.RC), f.flow, map[packet.PSN]*frame{}}
	t.setUp(func() {
		if s.flowState == nil {
			s.join()
			f.flow = s.flowState
		}
		t.inbox, s.backlog = append(s.backlog, t.inbox...), nil
		// Whatever an earlier case stirred up ends here, and is not held against this one.
		s.advance(4)
	})
	return s
}

// join starts from whichever packet comes first. Someone may have to start the device by hand.
func (s *flow) join() {
	t, limit := s.t, 10*s.t.patience()
	first := t.take(limit, func(f *frame) bool { return !f.runt && f.Opcode.IsRequest() })
	if first == nil {
		t.stop(fmt.Errorf("%v sent no request within %v: check that it is sending, to %v, and that UDP port %d is open", t.tester, limit, t.route.Src, packet.Port))
	}
	s.flowState = &flowState{due: first.PSN, highest: first.PSN.Add(-1), backlog: []*frame{first}}
}

// close acknowledges all that has come, so that the device goes on however the case ended.
func (s *flow) close() {
	s.acceptAll()
	s.backlog, s.t.inbox = s.t.inbox, nil
}

// acceptAll sends one ACK for all that has come.
func (s *flow) acceptAll() {
	for ; s.due.Sub(s.highest) <= 0; s.due = s.due.Add(1) {
		if f := s.copies[s.due]; f != nil && f.Opcode.EndsMessage() {
			s.msn = s.msn.Next()
		}
	}
	s.answer(s.highest, packet.Ack)
}

func (s *flow) answer(psn packet.PSN, syndrome packet.Syndrome) {
	p := s.acknowledge(s.device, psn, syndrome)
	p.AETH.MSN = s.msn
	s.Inject(p)
}

// receive returns the next request, or nil after limit.
func (s *flow) receive(limit time.Duration) *frame {
	t := s.t
	if f := t.tester.fixed; f == nil || !f.Streams {
		for s.nextPosted.Sub(s.due) < 4 {
			s.Post(Write(s.threePackets()))
		}
	}
	got := t.take(limit, func(f *frame) bool { return f.runt || f.DestQP != packet.GSIQPN })
	if got == nil {
		return nil
	}
	due := s.highest.Add(1)
	if !got.runt && got.PSN.Sub(due) >= 0 {
		s.highest = got.PSN
	}
	if op := got.Opcode.Operation(); got.Opcode.IsRequest() && (got.Opcode.Transport() != packet.RC || op != packet.OpWrite && op != packet.OpSend) {
		t.Skip("the tester follows only a stream of RC WRITEs and SENDs, not " + got.Opcode.String())
	}
	if t.settingUp > 0 {
		if got.PSN.Sub(due) > 0 {
			s.due = got.PSN
		}
		return got
	}
	s.check(got, due)
	return got
}

// check judges a packet that came when the next new one was to have the PSN due.
func (s *flow) check(got *frame, due packet.PSN) {
	t := s.t
	t.checkIntact(got)
	if !got.Opcode.IsRequest() || got.DestQP != s.tester || got.PSN.Sub(due) > 0 {
		t.Fail(fmt.Sprintf("a request to QP %v with PSN %d, or an earlier one again", s.tester, due), got.describe())
	}
	if original := s.copies[got.PSN]; original != nil {
		equal(t, "packet that is sent again", original.describe(), got.describe())
		t.equalBytes("the payload that is sent again", original.Payload, got.Payload)
	}
	if got.PSN != due {
		return
	}
	s.copies[got.PSN] = got
	delete(s.copies, got.PSN.Add(-maxCopies))
	if before := s.copies[got.PSN.Add(-1)]; before != nil && !got.Opcode.MayFollow(before.Opcode) {
		t.Fail("a packet that can follow "+before.describe(), got.describe())
	}
	if size := len(got.Payload); size > s.MTU() || size < s.MTU() && !got.Opcode.EndsMessage() {
		t.Fail(fmt.Sprintf("a payload of %d bytes, or less at the end of a message", s.MTU()), got.describe())
	}
}

// awaitDue returns the packet that is due, without accepting it. As a responder would,
// it acknowledges duplicates again, and drops what follows a gap.
func (s *flow) awaitDue() (got *frame) {
	limit := s.patience()
	for deadline := s.t.now().Add(limit); ; s.t.checkContext() {
		left := deadline.Sub(s.t.now())
		got = s.receive(max(0, left))
		switch {
		case got != nil && got.PSN == s.due:
			return got
		case got == nil || got.at.After(deadline):
			s.t.Fail(fmt.Sprintf("the request with PSN %d", s.due), "none within "+limit.String())
		case got.PSN.Sub(s.due) < 0 && got.AckReq:
			s.answer(s.due.Add(-1), packet.Ack)
		}
	}
}

func (s *flow) accept(f *frame) {
	s.due = f.PSN.Add(1)
	if f.Opcode.EndsMessage() {
		s.msn = s.msn.Next()
	}
	if f.AckReq || f.Opcode.EndsMessage() {
		s.answer(f.PSN, packet.Ack)
	}
}

// advance accepts all that has come so far, and n packets more.
func (s *flow) advance(n int) {
	for end := s.highest.Add(n); s.due.Sub(end) <= 0; {
		s.accept(s.awaitDue())
	}
}

// seek accepts packets up to one at the given place in its message, and returns that.
func (s *flow) seek(wanted func(packet.Position) bool, what string) *frame {
	const searched = 1 << 12
	for range searched {
		got := s.awaitDue()
		if wanted(got.Opcode.Position()) && s.copies[got.PSN] != nil {
			return got
		}
		s.accept(got)
	}
	s.t.Skip(fmt.Sprintf("none of %d packets was %s", searched, what))
	return nil
}
