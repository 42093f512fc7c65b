package learn

import (
	"errors"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

var packetLesson = &Lesson{
	Name: "packet", Title: "The anatomy of a packet", knobs: usualKnobs, dissect: true,
	intro: []string{
		"A RoCEv2 packet is an ordinary UDP datagram to port 4791. Inside it, the Base Transport Header (BTH) says what to do, " +
			"which QP it is for, and where it falls in sequence (the PSN).",
		"Here the client sends one short message with a SEND, into a buffer that the server has posted. Choose a packet to see " +
			"its bits, and the state of both QPs.",
	},
	terms: []ladder.Term{
		{Name: "SEND", Pattern: "SENDs?", Meaning: "A request that delivers a message into the next receive buffer of the other end."},
		{Name: "receive", Pattern: "receive buffers?", Meaning: "A work request that offers a buffer for one incoming message."},
		{Name: "RC", Pattern: "RC", Meaning: "Reliable connection: the usual kind of QP. It has one peer, and delivers each message once and in order."},
		{Name: "BTH", Pattern: "BTH", Meaning: "Base Transport Header: the first 12 bytes of every RoCE packet."},
		{Name: "opcode", Pattern: "opcodes?", Meaning: "The BTH's first byte, which says what the packet does and which headers follow."},
		{Name: "AETH", Pattern: "AETH", Meaning: "ACK Extended Transport Header: says whether the answer is yes or no, and why."},
		{Name: "ICRC", Pattern: "ICRC", Meaning: "Invariant cyclic redundancy check: a checksum at the end of the packet. If it is wrong, the packet is dropped."},
		{Name: "MTU", Pattern: "MTU", Meaning: "Maximum transmission unit: the most data that one packet carries."},
		{Name: "ACK timeout", Pattern: "ACK time(?:out|r)", Meaning: "How long the requester waits for an answer before it sends again."},
	},
	moral: "The opcode decides which headers follow the BTH: the ACK has an AETH, and no payload. No header names the sender's QP, " +
		"because a connected QP has only one peer. The ICRC at the end covers everything that routers leave alone.",
	tries: []string{
		"Corrupt the SEND, and find the flipped bit in its BTH.",
		"Duplicate the ACK.",
	},
	challenge: challenge{
		task: "With no fault on any packet, make the server get the SEND twice.",
		hint: "The round trip takes 10 µs. How long does the client wait for its ACK?",
		met:  func(r *Run) bool { return len(r.settings.Faults) == 0 && r.saw(trace.DuplicateRequest) },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.receive(1)
		s.do(s.text(rxe.OpSend, "hello, RoCE"))
	},
}

var statesLesson = &Lesson{
	Name: "states", Title: "The states of a queue pair", knobs: usualKnobs,
	intro: []string{
		"A QP is born in RESET and climbs to INIT, RTR and RTS as its program gives it attributes. No packet is sent on the " +
			"way, so neither end knows how far the other has got. Here the client is ready first, and does not wait.",
	},
	terms: []ladder.Term{
		{Name: "RESET", Pattern: "RESET", Meaning: "The state of a new QP. Nothing may be posted."},
		{Name: "INIT", Pattern: "INIT", Meaning: "Initialised: receives may be posted, but packets are dropped."},
		{Name: "RTR", Pattern: "RTR", Meaning: "Ready to receive: the QP knows its peer's address, QP number and first PSN."},
		{Name: "RTS", Pattern: "RTS", Meaning: "Ready to send: the working state."},
		{Name: "ERR", Pattern: "ERR", Meaning: "Error: the QP has stopped."},
		{Name: "flushed", Pattern: "flushed", Meaning: "Completed with an error because the QP is in ERR. A request that had already left may still have been carried out."},
		{Name: "retry", Pattern: "retry|retries", Meaning: "One resend without progress. A QP has at most seven, and then goes to ERR."},
	},
	moral: "A QP that is not ready drops packets in silence, and the sender cannot tell that from loss. So programs swap a " +
		"\"ready\" message before they send, or let a library do it. From ERR, the only way on is through RESET.",
	tries: []string{
		"Set the ACK timeout to 1.05ms, just longer than the server is late.",
		"Set it to never.",
	},
	challenge: challenge{
		task: "With no fault on any packet, make the client give up before the server is ready.",
		hint: "The server is a millisecond late, and the client has seven retries.",
		met:  func(r *Run) bool { return len(r.settings.Faults) == 0 && r.saw(trace.RetryExceeded) },
	},
	script: func(s *stage) {
		s.heading("Setting up")
		if early := s.text(rxe.OpSend, "too soon"); errors.Is(s.client.qp.PostSend(early), rxe.ErrState) {
			s.calls(s.client, postSendCall(early), "tries to post a SEND in RESET, and is refused")
		}
		s.modify(func() error { return s.server.qp.Init() })
		s.receive(2)
		s.connect(s.client)
		s.heading("Sending before the peer is ready")
		s.post(s.client, s.text(rxe.OpSend, "anyone there?"))
		s.wait(time.Millisecond)
		s.connect(s.server)
		s.settle()
		s.heading("Shutting down")
		s.modify(func() error { return s.server.qp.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState) })
		completions := make([]rxe.Completion, 2)
		n, err := s.server.cq.Poll(completions)
		s.check(err)
		for _, c := range completions[:n] {
			if c.Status != rxe.StatusSuccess {
				s.calls(s.server, pollCall(c.Status), "completion: an unused receive is %s", c.Status.Name())
			}
		}
	},
}

var operationsLesson = &Lesson{
	Name: "operations", Title: "SEND, WRITE and READ", knobs: usualKnobs,
	intro: []string{
		"A SEND needs the other side to post a buffer, and tells it when the buffer is full. A WRITE or a READ names the other " +
			"side's memory itself, by address and key, and that side's program takes no part.",
	},
	terms: []ladder.Term{
		{Name: "READ", Pattern: "READs?|READ_RESPONSE", Meaning: "A request that fetches bytes from the other end's memory."},
		{Name: "immediate", Pattern: "immediate|Imm", Meaning: "Four bytes that travel with a WRITE or a SEND, and arrive in the responder's completion."},
	},
	moral: "Only the SEND and the WRITE with immediate gave the server a completion. Real protocols mix them: " +
		"WRITE or READ for the bulk data, and a small SEND to say where it is or that it has come.",
	tries: []string{
		"Choose each step that posts, and compare the calls.",
		"Duplicate the WRITE. Is it stored twice?",
	},
	challenge: challenge{
		task: "Lose one packet so that the server answers the READ twice.",
		hint: "Nothing acknowledges a response. How does the client get another?",
		met:  func(r *Run) bool { return r.lostOnly("READ_RESPONSE") && r.succeeded() },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.heading("SEND: the receiver chooses the place")
		s.receive(1)
		s.do(s.text(rxe.OpSend, "a letter"))
		s.heading("WRITE: the sender chooses, and the receiver is not told")
		s.do(s.text(rxe.OpWrite, "a parcel"))
		s.heading("READ: the response is the acknowledgement")
		s.do(s.text(rxe.OpRead, "--------"))
		s.say(s.client, "its buffer now holds %q", s.client.mr.Bytes()[:8])
		s.heading("WRITE with immediate: a WRITE that rings the bell")
		s.receive(1)
		knock := s.text(rxe.OpWriteImm, "a delivery")
		knock.Imm = 0x2a
		s.do(knock)
	},
}

var segmentationLesson = &Lesson{
	Name: "segmentation", Title: "Messages and packets", knobs: usualKnobs,
	intro: []string{
		"A message may be 2 GiB long, but a packet carries at most the path MTU, from 256 to 4096 bytes. So a message is cut " +
			"into a First packet, any number of Middles and a Last, each with its own PSN. One that fits in a single packet is an " +
			"Only.",
	},
	terms: []ladder.Term{
		{Name: "NAK", Pattern: "NAKs?", Meaning: "Negative acknowledgement: the responder says that it did not carry out a request, and why. It shows here only if you cause a loss."},
	},
	moral: "Only a WRITE's first packet carries the address, and here only the last asks for an ACK, which covers all before it. " +
		"A READ is one request that reserves a PSN for each response. Both ends must use the same MTU, or they count differently.",
	tries: []string{
		"Change the MTU, and watch where the READ's PSNs start.",
	},
	challenge: challenge{
		task: "Lose one packet so that the client repairs the loss with no NAK and no timeout.",
		hint: "A READ's responses have PSNs too. One that comes after a gap implies a NAK.",
		met: func(r *Run) bool {
			return r.lostOnly("") && r.succeeded() && r.saw(trace.ImpliedNAK) && !r.saw(trace.TimerExpired)
		},
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.heading("A WRITE of 3500 bytes")
		s.do(s.request(rxe.OpWrite, 3500))
		s.heading("A READ of 2500 bytes")
		s.do(s.request(rxe.OpRead, 2500))
	},
}
