package learn

import (
	"bytes"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

var unreliableLesson = &Lesson{
	Name: "uc-ud", Title: "UC and UD: no promises", knobs: usualKnobs, faults: Faults{2: fault.Drop},
	intro: []string{
		"An unreliable connection (UC) has RC's SENDs and WRITEs, but no ACKs and no resends. An unreliable datagram (UD) QP " +
			"has no connection either: each SEND names its destination, and must fit in one packet.",
	},
	terms: []ladder.Term{
		{Name: "UC", Pattern: "UC", Meaning: "Unreliable connection: a QP with one peer, and no repair of losses."},
		{Name: "UD", Pattern: "UD", Meaning: "Unreliable datagram: a QP that sends single packets to any number of peers."},
	},
	moral: "The sender's completion means only that the packets left. UC gives up a broken message and starts afresh with the next. " +
		"A UD receive is 40 bytes longer than the message, because it begins with room for the IP header, which says where to reply.",
	tries: []string{
		"Duplicate the Middle packet in place of dropping it.",
		"Drop the first datagram. What becomes of the second?",
	},
	challenge: challenge{
		task: "Make the server receive the same UC message twice.",
		hint: "After any break in the sequence, UC starts afresh with the next packet that begins a message. It needs a free buffer.",
		met: func(r *Run) bool {
			got := r.all(trace.RecvCompleted)
			return len(got) >= 2 && got[0].QPN == got[1].QPN && got[0].PSN == got[1].PSN
		},
	},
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
}
