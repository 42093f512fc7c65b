package learn

import (
	_ "embed"
	"html/template"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
)

var rdmaLesson = &Lesson{
	Name: "rdma", Title: "What RDMA is for", picture: &picture{template.HTML(hostsSVG), hostsText}, noState: true,
	intro: []string{
		"When a program sends over TCP, the kernel copies its bytes, builds the packets, and at the far end copies them again " +
			"and wakes the receiver. At hundreds of gigabits a second, that work eats processors and adds delay. Storage systems, " +
			"supercomputers and AI clusters cannot afford it.",
		"Remote direct memory access (RDMA) hands the whole job to the network adapter. A program registers some memory, and " +
			"then posts work requests to a queue that the adapter reads. The adapter moves the bytes straight into the other " +
			"machine's memory, repairs any loss, and reports a completion. Neither kernel touches the data, and the other program " +
			"need not even notice.",
		"This course is about RoCE, which is RDMA on ordinary Ethernet. Every diagram in it is a run of a real implementation, " +
			"gorxe, on a simulated network. Time runs down the page, arrows are packets, and dots are what happens at one end.",
	},
	terms: []ladder.Term{
		{Name: "RDMA", Pattern: "RDMA", Meaning: "Remote direct memory access: one machine's adapter reads or writes another's memory."},
		{Name: "RoCE", Pattern: "RoCE(?:v2)?", Meaning: "RDMA over Converged Ethernet, said “rocky”. Version 2 travels in UDP."},
		{Name: "adapter", Pattern: "adapters?|devices?", Meaning: "The network card that speaks the protocol, also called the device. gorxe is one in software."},
		{Name: "verbs", Pattern: "verbs|libibverbs", Meaning: "The calls that a program makes to use the adapter. In C, they are the library libibverbs."},
		{Name: "region, key", Pattern: "regions?|r?keys?|register(?:s|ed)", Meaning: "Registering memory makes it a region that the adapter may use. A peer's request must show its remote key, or rkey."},
		{Name: "QP", Pattern: "QPs?|[qQ]ueue pairs?", Meaning: "Queue pair: a send queue and a receive queue. It is one end of a connection, as a socket is."},
		{Name: "work request, post", Pattern: "[wW]ork requests?|post(?:s|ed)?", Meaning: "A work request describes one job. To post it is to put it in a queue, and the call returns at once."},
		{Name: "completion, CQ", Pattern: "completions?|CQs?", Meaning: "The adapter's report that a work request has ended. The program polls a completion queue (CQ) for it."},
		{Name: "requester, responder", Pattern: "requester|responder", Meaning: "The end that sends a request, and the end that carries it out. Any QP can be both, but here the client asks and the server answers."},
		{Name: "WRITE", Pattern: "WRITEs?", Meaning: "A request that stores bytes in the other end's memory. “Only” means that it fits in one packet."},
		{Name: "PSN", Pattern: "PSNs?|psn", Meaning: "Packet sequence number: the packets of requests are numbered, so that a missing one is noticed."},
		{Name: "ACK", Pattern: "ACKs?", Meaning: "Acknowledgement: the responder has accepted every packet up to this PSN."},
	},
	moral: "The server's program made no call while the data arrived, and got no completion. The client's buffer belongs to the " +
		"adapter from the post until the completion, since it may have to be sent again.",
	tries: []string{
		"Choose a step with a call under it, to see the C that a program would write.",
		"Point at, tap or tab to a word with a dotted line, to be reminded of its meaning.",
	},
	challenge: challenge{
		task: "Make the network lose the packet that carries the data, and see the data arrive all the same.",
		hint: "Choose the WRITE packet, #1, and then Drop.",
		met:  func(r *Run) bool { return r.lostOriginal("WRITE") && r.succeeded() },
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.heading("Once, at the start")
		for _, h := range s.hosts() {
			s.calls(h, regMRCall, "registers a region")
			s.calls(h, createQPCall, "makes a CQ and a QP")
		}
		s.say(s.server, "tells the client its QP number, and the region's address and key, over TCP or any other way; both connect their QPs")
		s.heading("For each message")
		const message = "hello"
		s.do(s.text(rxe.OpWrite, message))
		s.say(s.server, "its region now holds %q", s.server.mr.Bytes()[:len(message)])
		for _, step := range s.run.ladder.Steps {
			step.Detail.Headers = nil // they can wait for the next lesson
		}
	},
}

// A picture is drawn twice: for a page and for a terminal.
type picture struct {
	svg  template.HTML
	text string
}

var (
	//go:embed hosts.svg
	hostsSVG string
	//go:embed hosts.txt
	hostsText string
)
