package tester

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// These are exchanges in which something was lost. Each accepts every way to recover that a case allows.

// Repeat sends the last packet of a SEND or a WRITE again, and expects an ACK of it or of a later packet.
func (q *QP) Repeat(m *Message) {
	p := m.Last()
	expected := fmt.Sprintf("an ACK with a PSN from %d to %d", p.PSN, q.Settled)
	q.Inject(p)
	if got := q.Next(expected, p.PSN.Add(-1)); !got.IsAck() || got.DestQP != q.TesterQPN || got.PSN.Sub(q.Settled) > 0 {
		q.T.FailOn(got, expected)
	}
}

// AskAgain asks for a READ again after its first n responses, and expects the rest.
// They may start a message afresh, or go on with the old one.
func (q *QP) AskAgain(read *Message, n int) {
	rest := q.Resume(read, n)
	q.Inject(rest.Packets...)
	q.ExpectOneOf(rest.Responses[0], read.Responses[n])
	q.Expect(rest.Responses[1:]...)
}

// A lossyResponder is the tester as a go-back-N responder, on a path that loses some packets once.
type lossyResponder struct {
	*QP
	messages     []*Message
	lostRequests map[packet.PSN]bool
	lostAnswers  map[packet.PSN]bool

	due     packet.PSN       // the next that it will accept
	next    packet.PSN       // follows the device's latest request
	unsent  packet.PSN       // follows its highest
	nakSent bool             // for due
	awaited []*packet.Packet // the answers that the device still needs, in order
}

// ServeLossy is Serve for several messages, of whose packets and responses some are lost once.
// A lost request draws a sequence NAK. A lost response needs the QP to have a [Timeout].
// With one, or with [Config.EarlyResend], the device may send any packet again at any time.
func (q *QP) ServeLossy(messages []*Message, lost []*packet.Packet) {
	first := messages[0].First().PSN
	s := lossyResponder{
		QP: q, messages: messages, due: first, next: first, unsent: first,
		lostRequests: map[packet.PSN]bool{}, lostAnswers: map[packet.PSN]bool{},
	}
	for _, p := range lost {
		if p.Opcode.IsRequest() {
			s.lostRequests[p.PSN] = true
		} else {
			s.lostAnswers[p.PSN] = true
		}
	}
	psns := 0
	for _, m := range messages {
		s.awaited = append(s.awaited, m.Responses...)
		psns += max(len(m.Packets), len(m.Responses))
	}
	const mostCopies = 64
	for count := 0; len(s.awaited) > 0; count++ {
		if count > mostCopies*psns {
			q.T.Fail("progress", fmt.Sprintf("%d packets for %d PSNs", count, psns))
		}
		s.handle(s.receive())
	}
	for _, m := range messages {
		q.alsoExpectCompletion(m)
	}
}

// receive returns the device's next request, which must be one that it may send now, and the data that answers it.
func (s *lossyResponder) receive() (*Frame, []*packet.Packet) {
	expected := fmt.Sprint("the request with PSN ", s.next)
	if s.nakSent || s.next != s.due {
		expected = fmt.Sprint("the request with PSN ", s.due, " again")
	} else if s.next == s.messages[len(s.messages)-1].end() {
		expected = fmt.Sprint("a resend, for the answer with PSN ", s.awaited[0].PSN)
	}
	mayResend := s.Attr.Timeout != 0 || s.T.Config.EarlyResend
	got := s.T.Peek(s.Patience(), func(f *Frame) bool {
		leftOver := mayResend && f.Opcode.IsRequest() && f.PSN.Sub(s.messages[0].First().PSN) < 0
		return NewerThan(s.Settled)(f) && !leftOver
	})
	if got == nil {
		s.T.FailSilent(expected, s.Patience())
	}
	inTurn := got.PSN == s.next || s.nakSent && got.PSN == s.due || mayResend && got.PSN.Sub(s.unsent) <= 0
	i := slices.IndexFunc(s.messages, func(m *Message) bool { return got.PSN.Sub(m.First().PSN) >= 0 && got.PSN.Sub(m.end()) < 0 })
	if got.runt || !inTurn || i < 0 {
		s.T.FailOn(got, expected)
	}
	m := s.messages[i]
	n := got.PSN.Sub(m.First().PSN)
	switch {
	case m.work.Op == packet.OpRead:
		m = s.Resume(m, n)
	case m.Responses[0].Opcode == packet.RCAck:
		return s.ExpectOneOf(m.Packets[n]), nil
	}
	return s.ExpectOneOf(m.First()), m.Responses
}

func (s *lossyResponder) handle(got *Frame, data []*packet.Packet) {
	s.next = got.PSN.Add(max(1, len(data)))
	if s.next.Sub(s.unsent) > 0 {
		s.unsent = s.next
	}
	switch ahead := got.PSN.Sub(s.due); {
	case ahead > 0:
		return
	case ahead == 0 && s.lostRequests[got.PSN]:
		delete(s.lostRequests, got.PSN)
		s.nakSent = true
		s.Respond(got.PSN, packet.NAKSequence)
		return
	case ahead == 0:
		s.due = s.next
		s.nakSent = false
	}
	if data == nil && (got.AckReq || got.Opcode.EndsMessage()) {
		ack := s.Acknowledge(s.QPN, got.PSN, packet.Ack)
		ack.AETH.MSN = s.MSNAt(got.PSN, packet.Ack)
		s.answer(ack)
	}
	for _, p := range data {
		s.answer(p)
	}
}

// answer sends a response unless it is lost. It stands for every ACK before it, but for no data.
func (s *lossyResponder) answer(p *packet.Packet) {
	if s.lostAnswers[p.PSN] {
		delete(s.lostAnswers, p.PSN)
		s.T.record(entry{at: s.T.Now(), event: fmt.Sprint("the answer with PSN ", p.PSN, " is lost")})
		return
	}
	s.Inject(p)
	for len(s.awaited) > 0 {
		oldest := s.awaited[0]
		if oldest.PSN != p.PSN && (oldest.Opcode != packet.RCAck || oldest.PSN.Sub(p.PSN) > 0) {
			return
		}
		s.awaited = s.awaited[1:]
	}
}

// end returns the PSN that follows the message.
func (m *Message) end() packet.PSN { return m.First().PSN.Add(max(len(m.Packets), len(m.Responses))) }
