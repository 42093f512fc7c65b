package learn

import (
	"encoding/binary"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

var lossLesson = &Lesson{
	Name: "loss", Title: "Loss and go-back-N", knobs: usualKnobs, faults: Faults{2: fault.Drop},
	intro: []string{
		"A responder takes packets only in order. If a later packet shows that one is missing, it says so once, with the PSN " +
			"that it wants, and drops all that follow. The requester goes back to that PSN and sends everything again.",
	},
	terms: []ladder.Term{
		{Name: "go-back-N", Pattern: "[gG]o-back-N", Meaning: "Repairing a loss by sending the lost packet again, and every packet after it."},
		{Name: "PFC", Pattern: "PFC", Meaning: "Priority flow control: a switch whose queue is nearly full tells the hop before it to pause, so that it need not drop anything."},
	},
	moral: "One lost packet costs all those behind it, which on a fast link can be thousands. That is why RoCE networks " +
		"work so hard, with PFC and more, never to drop one.",
	tries: []string{
		"Also drop the NAK, or the first packet that is sent again.",
		"Lower the MTU, and count the packets that one loss costs.",
	},
	challenge: challenge{
		task: "Lose one packet, and only one, so that only the timer can recover.",
		hint: "Undo the first drop. A gap shows only when something comes after it.",
		met: func(r *Run) bool {
			return r.lostOnly("") && r.succeeded() && r.saw(trace.TimerExpired) && !r.saw(trace.SequenceNAKSent)
		},
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.do(s.request(rxe.OpWrite, 4000))
	},
}

var lostACKLesson = &Lesson{
	Name: "lost-ack", Title: "A lost ACK", knobs: usualKnobs, faults: Faults{2: fault.Drop},
	intro: []string{
		"When the last packet or its ACK is lost, nothing comes after it to reveal a gap. Only the requester's ACK timer can " +
			"notice, and it cannot tell which of the two happened.",
	},
	moral: "The responder knows a duplicate by its PSN, so the message is delivered once, though a second buffer was waiting. " +
		"But look at the times: a NAK repairs a loss in microseconds, and a timeout takes thousands of times as long.",
	tries: []string{
		"Set the ACK timeout to never.",
		"Drop the SEND in place of the ACK. Does the client see any difference?",
	},
	challenge: challenge{
		task: "Make the SEND fail at the client, although the server has received it.",
		hint: "Watch the retries that are left, in the table of state.",
		met:  func(r *Run) bool { return r.saw(trace.RecvCompleted) && r.saw(trace.RetryExceeded) },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.receive(2)
		s.do(s.text(rxe.OpSend, "just once, please"))
	},
}

var rnrLesson = &Lesson{
	Name: "rnr", Title: "Receiver not ready", knobs: usualKnobs,
	intro: []string{
		"A SEND needs a receive buffer, and the device has nowhere else to keep it. Without one the responder answers with an " +
			"RNR NAK, which tells the requester how long to wait. Here the server is a millisecond late.",
	},
	terms: []ladder.Term{
		{Name: "RNR", Pattern: "RNR NAK|RNR", Meaning: "Receiver not ready: the NAK for a message that finds no receive buffer."},
	},
	moral: "The responder chooses the wait with its QP's attribute min_rnr_timer, in which code 0 is not none but the longest, 655 ms. " +
		"The requester's rnr_retry limits the tries, but 7 means for ever. Together they give stalls of seconds with no error, so " +
		"post receives before the peer can send.",
	tries: []string{
		"Choose an RNR NAK, and find the wait among its bits.",
		"Set the ACK timeout to never. Does the message still arrive?",
	},
	challenge: challenge{
		task: "Get the message through, though the server sends an RNR NAK and the client never hears one.",
		hint: "What is left to make the client try again?",
		met:  func(r *Run) bool { return r.succeeded() && r.saw(trace.RNRSent) && !r.saw(trace.RNRReceived) },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.post(s.client, s.text(rxe.OpSend, "early"))
		s.wait(time.Millisecond)
		s.receive(1)
		s.settle()
	},
}

var atomicsLesson = &Lesson{
	Name: "atomics", Title: "Atomics, exactly once", knobs: usualKnobs, faults: Faults{2: fault.Drop},
	intro: []string{
		"An atomic changes eight bytes of the responder's memory and returns what they held. Reading twice is " +
			"harmless, but adding twice is not. So what if the answer is lost, and the request comes again?",
	},
	terms: []ladder.Term{
		{Name: "atomic", Pattern: "[aA]tomics?|ATOMIC_ACK", Meaning: "A request that reads and changes a word of 8 bytes, with no other atomic in between."},
		{Name: "fetch-and-add", Pattern: "fetch-and-add|FETCH_ADD", Meaning: "The atomic that adds to the word."},
		{Name: "compare-and-swap", Pattern: "compare-and-swap|CMP_SWAP", Meaning: "The atomic that stores a new value only if the word holds the expected one."},
	},
	moral: "The responder saves its latest answers, and replays one for a duplicate. It has room for only so many, " +
		"which is why the two ends agree how many READs and atomics may be outstanding.",
	tries: []string{
		"Drop the answer to the compare-and-swap. Would running it twice give the same answer?",
	},
	challenge: challenge{
		task: "Make the fetch-and-add reach the server three times, and the word still go from 41 to 42.",
		hint: "Lose a second answer, or let the network make the copy.",
		met: func(r *Run) bool {
			repeats := r.all(trace.DuplicateRequest)
			return r.succeeded() && len(repeats) >= 2 && repeats[1].PSN == r.packets[0].psn
		},
	},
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
		swap.Compare = 42
		swap.Operand = 7
		s.do(swap)
		show()
	},
}

var protectionLesson = &Lesson{
	Name: "protection", Title: "Keys and protection", knobs: usualKnobs,
	intro: []string{
		"A peer can reach only memory that has been registered, with the key and the rights of that region. The device checks " +
			"each request, and that the region is in its QP's protection domain. Here the server offers a region for reading only, " +
			"and the client tries to write to it.",
	},
	terms: []ladder.Term{
		{Name: "protection domain", Pattern: "protection domains?", Meaning: "A group of regions and QPs, called pd in the calls. A key works only through a QP of its own group."},
	},
	moral: "A protection error is fatal: both QPs go to ERR, and good requests behind the bad one are flushed. " +
		"The key crosses the network in the clear, so it guards against bugs, not against anyone who can see the packets.",
	tries: []string{
		"Choose the WRITE, and compare the key in its headers with the READ's.",
	},
	challenge: challenge{
		task: "Make the WRITE fail with an error that says nothing of access, although the server has refused it.",
		hint: "How does the client learn why? A QP in ERR answers nothing.",
		met:  func(r *Run) bool { return r.saw(trace.FatalNAKSent) && r.saw(trace.RetryExceeded) },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		const notice = "look, don't touch"
		region, err := s.server.pd.RegMR([]byte(notice), rxe.RemoteRead)
		s.check(err)
		if err != nil {
			return
		}
		s.calls(s.server, readOnlyCall, "registers a region that others may only read")
		read := s.request(rxe.OpRead, len(notice))
		write := s.request(rxe.OpWrite, 8)
		read.Remote = region.Remote(0)
		write.Remote = region.Remote(0)
		s.heading("What the key allows")
		s.do(read)
		s.heading("What it does not")
		copy(s.client.mr.Bytes(), "scribble")
		s.do(write, read)
		s.say(s.server, "the region holds %q", region.Bytes())
	},
}
