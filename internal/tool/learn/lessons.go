package learn

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/rxe"
)

// Lessons is the course, in order.
var Lessons = []*Lesson{{
	Name: "packet", Title: "The anatomy of a packet", dissect: true,
	intro: "A RoCEv2 packet is an ordinary UDP datagram to port 4791. Inside it, the Base Transport Header (BTH) says what to do, " +
		"which queue pair (QP) it is for, and where it falls in sequence (the PSN). Here the client sends one short message.",
	moral: "The opcode decides which headers follow the BTH: the ACK has an AETH, and no payload. No header names the sender's QP, " +
		"because a connected QP has only one peer. The ICRC at the end covers everything that routers leave alone.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.receive(1)
		s.do(s.text(rxe.OpSend, "hello, RoCE"))
	},
}, {
	Name: "states", Title: "The states of a queue pair",
	intro: "A QP is born in RESET and climbs to INIT, RTR and RTS as it is given its attributes. No packet is sent on the way, " +
		"so neither end knows how far the other has got. Here the client is ready first, and does not wait.",
	moral: "A QP that is not ready drops packets in silence, and the sender cannot tell that from loss. So programs swap a " +
		"\"ready\" message before they send, or let the connection manager do it. From ERR, the only way on is through RESET.",
	script: func(s *stage) {
		s.heading("Setting up")
		if errors.Is(s.client.qp.PostSend(s.text(rxe.OpSend, "too soon")), rxe.ErrState) {
			s.say(s.client, "tries to post a SEND in RESET, and is refused")
		}
		s.check(s.server.qp.Init())
		s.receive(2)
		s.connect(s.client)
		s.heading("Sending before the peer is ready")
		s.post(s.text(rxe.OpSend, "anyone there?"))
		s.wait(time.Millisecond)
		s.connect(s.server)
		s.settle()
		s.heading("Shutting down")
		s.check(s.server.qp.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState))
		completions := make([]rxe.Completion, 2)
		n, err := s.server.cq.Poll(completions)
		s.check(err)
		for _, c := range completions[:n] {
			if c.Status != rxe.StatusSuccess {
				s.say(s.server, "completion: an unused receive is %s", c.Status.Name())
			}
		}
	},
}, {
	Name: "operations", Title: "SEND, WRITE and READ",
	intro: "A SEND needs the other side to post a buffer, and tells it when the buffer is full. A WRITE or a READ names the " +
		"other side's memory itself, by address and key, and that side's program takes no part.",
	moral: "Only the SEND and the WRITE with immediate gave the server a completion. Real protocols mix them: " +
		"WRITE or READ for the bulk data, and a small SEND to say where it is or that it has come.",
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
}, {
	Name: "segmentation", Title: "Messages and packets",
	intro: "A message may be 2 GiB long, but a packet carries at most the path MTU, from 256 to 4096 bytes. So a message is cut " +
		"into a First packet, any number of Middles and a Last, each with its own PSN.",
	moral: "Only a WRITE's first packet carries the address, and only the last asks for an ACK, which covers all before it. " +
		"A READ is one request that reserves a PSN for each response. Both ends must use the same MTU, or they count differently.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.heading("A WRITE of 3500 bytes")
		s.do(s.request(rxe.OpWrite, 3500))
		s.heading("A READ of 2500 bytes")
		s.do(s.request(rxe.OpRead, 2500))
	},
}, {
	Name: "loss", Title: "Loss and go-back-N", faults: Faults{2: fault.Drop},
	intro: "A responder takes packets only in order. When one is missing it sends a single NAK with the PSN that it wants, " +
		"and drops all that follow. The requester goes back to that PSN and sends everything again.",
	moral: "One lost packet costs all those behind it, which on a fast link can be thousands. That is why RoCE networks " +
		"work so hard, with PFC and ECN, never to drop one.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.do(s.request(rxe.OpWrite, 4000))
	},
}, {
	Name: "lost-ack", Title: "A lost ACK", faults: Faults{2: fault.Drop},
	intro: "When the last packet or its ACK is lost, nothing comes after it to reveal a gap. " +
		"Only the requester's ACK timer can notice, and it cannot tell which of the two happened.",
	moral: "The responder knows a duplicate by its PSN, so the message is delivered once, though a second buffer was waiting. " +
		"But look at the times: a NAK repairs a loss in microseconds, and a timeout takes thousands of times as long.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.receive(2)
		s.do(s.text(rxe.OpSend, "just once, please"))
	},
}, {
	Name: "rnr", Title: "Receiver not ready",
	intro: "A SEND needs a receive buffer, and the device has nowhere else to keep it. Without one the responder " +
		"answers with an RNR NAK, which tells the requester how long to wait. Here the server is a millisecond late.",
	moral: "The wait is the responder's min_rnr_timer, in which code 0 is not none but the longest, 655 ms. An rnr_retry of 7 means " +
		"for ever. Together they give stalls of seconds with no error, so post receives before the peer can send.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.post(s.text(rxe.OpSend, "early"))
		s.wait(time.Millisecond)
		s.receive(1)
		s.settle()
	},
}, {
	Name: "atomics", Title: "Atomics, exactly once", faults: Faults{2: fault.Drop},
	intro: "An atomic changes eight bytes of the responder's memory and returns what they held. Storing the same bytes twice is " +
		"harmless, but adding twice is not. So what if the answer is lost, and the request comes again?",
	moral: "The responder saves its latest answers, and replays one for a duplicate. It has room for only so many, " +
		"which is why the two ends agree how many READs and atomics may be outstanding.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		word := s.server.mr.Bytes()
		show := func() { s.say(s.server, "the word holds %d", binary.NativeEndian.Uint64(word)) }
		binary.NativeEndian.PutUint64(word, 41)
		s.heading("Fetch and add")
		show()
		add := s.request(rxe.OpFetchAdd, 8)
		add.Operand = 1
		s.do(add)
		show()
		s.heading("Compare and swap")
		swap := s.request(rxe.OpCompareSwap, 8)
		swap.Compare, swap.Operand = 42, 7
		s.do(swap)
		show()
	},
}, {
	Name: "protection", Title: "Keys and protection",
	intro: "A peer can reach only memory that has been registered, with the key and the rights of that region. The device checks " +
		"each request. Here the server offers a region for reading only, and the client tries to write to it.",
	moral: "A protection fault is fatal: both QPs go to ERR, and good requests behind the bad one are flushed. " +
		"The key crosses the network in the clear, so it guards against bugs, not against anyone who can see the packets.",
	script: func(s *stage) {
		s.ready(rxe.RC)
		const notice = "look, don't touch"
		region, err := s.server.pd.RegMR([]byte(notice), rxe.RemoteRead)
		if s.check(err); err != nil {
			return
		}
		read, write := s.request(rxe.OpRead, len(notice)), s.request(rxe.OpWrite, 8)
		read.Remote, write.Remote = region.Remote(0), region.Remote(0)
		s.heading("What the key allows")
		s.do(read)
		s.heading("What it does not")
		copy(s.client.mr.Bytes(), "scribble")
		s.do(write, read)
		s.say(s.server, "the region holds %q", region.Bytes())
	},
}, {
	Name: "cm", Title: "Connecting with CM", script: connectWithCM,
	intro: "Each end of a connection must learn the other's QP number and first PSN. The connection manager (CM) finds them from " +
		"an address and a port, with datagrams between the QPs numbered 1, which every device has.",
	moral: "REQ, REP and RTU are a three-way handshake, and they move both QPs through their states, so nobody sends too soon. " +
		"CM's datagrams are unreliable, so it has timers and retries of its own.",
}, {
	Name: "uc-ud", Title: "UC and UD: no promises", faults: Faults{2: fault.Drop},
	intro: "An unreliable connection (UC) has RC's SENDs and WRITEs, but no ACKs and no resends. An unreliable datagram (UD) QP " +
		"has no connection either: each SEND names its destination, and must fit in one packet.",
	moral: "The sender's completion means only that the packets left. UC gives up a broken message and starts afresh with the next. " +
		"A UD receive is 40 bytes longer than the message, because it begins with the sender's IP header, for the reply.",
	script: func(s *stage) {
		s.ready(rxe.UC)
		s.heading("UC: two messages")
		s.receive(2)
		copy(s.client.mr.Bytes(), bytes.Repeat([]byte("data"), 1024))
		s.do(s.request(rxe.OpSend, 3000))
		s.do(s.request(rxe.OpSend, 100))

		s.ready(rxe.UD)
		s.heading("UD: two datagrams, and one buffer")
		s.receive(1)
		server, err := s.client.pd.CreateAH(rxe.Path{Dest: s.server.device.Addr()})
		s.check(err)
		datagram := s.request(rxe.OpSend, 100)
		datagram.To = rxe.Datagram{AH: server, QPN: s.server.qp.QPN(), QKey: qkey}
		s.do(datagram)
		s.do(datagram)
	},
}}
