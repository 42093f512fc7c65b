package tester

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// A Flow is the tester as the responder of a device whose packets it cannot
// foresee. It holds every packet to what is true of any requester, whatever its
// timer and its window. A device that does not send by itself is kept supplied with WRITEs.
type Flow struct {
	*QP
	*flowState
	copies map[packet.PSN]*Frame // the first of each recent packet
}

// flowState outlasts a case, since a device that sends by itself does not stop in between.
type flowState struct {
	due     packet.PSN // the next to be accepted
	highest packet.PSN // that has arrived
	msn     packet.MSN
	backlog []*Frame
}

// maxCopies bounds how far back a resend is compared with its original.
const maxCopies = 1 << 12

// OpenFlow returns a flow that is under way. Its options apply only to a device that is given work.
func OpenFlow(t *T, options ...Option) *Flow {
	t.Streaming = true
	f := t.Fixed
	if f == nil || !f.Streams {
		t.NeedPost()
		q := t.Connect(packet.RC, options...)
		return &Flow{q, &flowState{due: q.NextPosted, highest: q.NextPosted.Add(-1)}, map[packet.PSN]*Frame{}}
	}
	s := &Flow{t.Connect(packet.RC), t.Tester.flow, map[packet.PSN]*Frame{}}
	t.Preliminary(func() {
		if s.flowState == nil {
			s.join()
			t.Tester.flow = s.flowState
		}
		t.Inbox = append(s.backlog, t.Inbox...)
		s.backlog = nil
		// Whatever an earlier case stirred up ends here, and is not held against this one.
		s.Advance(4)
	})
	return s
}

// join starts from whichever packet comes first. Someone may have to start the device by hand.
func (s *Flow) join() {
	t, limit := s.T, 10*s.T.Patience()
	first := t.Take(limit, func(f *Frame) bool { return !f.runt && f.Opcode.IsRequest() })
	if first == nil {
		t.Stop(fmt.Errorf("%v sent no request within %v: check that it is sending, to %v, and that UDP port %d is open", t.Tester, limit, t.Route.Src, packet.Port))
	}
	s.flowState = &flowState{due: first.PSN, highest: first.PSN.Add(-1), backlog: []*Frame{first}}
}

// Close acknowledges all that has come, so that the device goes on however the case ended.
func (s *Flow) Close() {
	s.AcceptAll()
	s.backlog = s.T.Inbox
	s.T.Inbox = nil
}

// AcceptAll sends one ACK for all that has come.
func (s *Flow) AcceptAll() {
	for ; s.due.Sub(s.highest) <= 0; s.due = s.due.Add(1) {
		if f := s.copies[s.due]; f != nil && f.Opcode.EndsMessage() {
			s.msn = s.msn.Next()
		}
	}
	s.Answer(s.highest, packet.Ack)
}

// Answer sends an ACK or a NAK with the flow's MSN.
func (s *Flow) Answer(psn packet.PSN, syndrome packet.Syndrome) {
	p := s.Acknowledge(s.QPN, psn, syndrome)
	p.AETH.MSN = s.msn
	s.Inject(p)
}

// Receive returns the next request, or nil after limit.
func (s *Flow) Receive(limit time.Duration) *Frame {
	t := s.T
	if f := t.Fixed; f == nil || !f.Streams {
		for s.NextPosted.Sub(s.due) < 4 {
			s.Post(Write(s.ThreePackets()))
		}
	}
	got := t.Take(limit, func(f *Frame) bool { return f.runt || f.DestQP != packet.GSIQPN })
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
func (s *Flow) check(got *Frame, due packet.PSN) {
	t := s.T
	t.CheckIntact(got)
	if !got.Opcode.IsRequest() || got.DestQP != s.TesterQPN || got.PSN.Sub(due) > 0 {
		t.Fail(fmt.Sprintf("a request to QP %v with PSN %d, or an earlier one again", s.TesterQPN, due), got.Describe())
	}
	if original := s.copies[got.PSN]; original != nil {
		t.ExpectSame("packet that is sent again", &original.Packet, got)
		t.EqualBytes("the payload that is sent again", original.Payload, got.Payload)
	}
	if got.PSN != due {
		return
	}
	s.copies[got.PSN] = got
	delete(s.copies, got.PSN.Add(-maxCopies))
	if before := s.copies[got.PSN.Add(-1)]; before != nil && !got.Opcode.MayFollow(before.Opcode) {
		t.Fail("a packet that can follow "+before.Describe(), got.Describe())
	}
	if size := len(got.Payload); size > s.MTU() || size < s.MTU() && !got.Opcode.EndsMessage() {
		t.Fail(fmt.Sprintf("a payload of %d bytes, or less at the end of a message", s.MTU()), got.Describe())
	}
}

// AwaitDue returns the packet that is due, without accepting it. As a responder would,
// it acknowledges duplicates again, and drops what follows a gap.
func (s *Flow) AwaitDue() (got *Frame) {
	limit := s.Patience()
	for deadline := s.T.Now().Add(limit); ; s.T.checkContext() {
		left := deadline.Sub(s.T.Now())
		got = s.Receive(max(0, left))
		switch {
		case got != nil && got.PSN == s.due:
			return got
		case got == nil || got.At.After(deadline):
			s.T.Fail(fmt.Sprintf("the request with PSN %d", s.due), "none within "+limit.String())
		case got.PSN.Sub(s.due) < 0 && got.AckReq:
			s.Answer(s.due.Add(-1), packet.Ack)
		}
	}
}

// Accept takes the packet that is due, and acknowledges it if a responder would.
func (s *Flow) Accept(f *Frame) {
	s.due = f.PSN.Add(1)
	if f.Opcode.EndsMessage() {
		s.msn = s.msn.Next()
	}
	if f.AckReq || f.Opcode.EndsMessage() {
		s.Answer(f.PSN, packet.Ack)
	}
}

// Advance accepts all that has come so far, and n packets more.
func (s *Flow) Advance(n int) {
	for end := s.highest.Add(n); s.due.Sub(end) <= 0; {
		s.Accept(s.AwaitDue())
	}
}

// Seek accepts packets up to one at the given place in its message, and returns that.
func (s *Flow) Seek(wanted func(packet.Position) bool, what string) *Frame {
	const searched = 1 << 12
	for range searched {
		got := s.AwaitDue()
		if wanted(got.Opcode.Position()) && s.copies[got.PSN] != nil {
			return got
		}
		s.Accept(got)
	}
	s.T.Skip(fmt.Sprintf("none of %d packets was %s", searched, what))
	return nil
}
