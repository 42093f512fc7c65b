package learn

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/trace"
)

var cmLesson = &Lesson{
	Name: "cm", Title: "Connecting with CM", knobs: usualKnobs, script: connectWithCM,
	intro: []string{
		"Each end of a connection must learn the other's QP number and first PSN. The connection manager (CM) finds them from " +
			"an address and a port, with datagrams between the QPs numbered 1, which every device has. Programs use it through the " +
			"library librdmacm.",
	},
	terms: []ladder.Term{
		{Name: "CM", Pattern: "CM", Meaning: "Connection manager: the protocol that sets up connections and takes them down."},
		{Name: "REQ, REP, RTU", Pattern: "REQ|REP|RTU", Meaning: "Request, reply and ready to use: the three messages that make a connection."},
		{Name: "REJ", Pattern: "REJ", Meaning: "Reject: the refusal of a request, with a reason."},
		{Name: "MRA", Pattern: "MRA", Meaning: "Message receipt acknowledgement: asks for more time to answer. It shows here only if a message comes twice."},
		{Name: "DREQ, DREP", Pattern: "DREQ|DREP", Meaning: "Disconnect request and its reply."},
	},
	moral: "REQ, REP and RTU are a three-way handshake, and they move both QPs through their states, so nobody sends too soon. " +
		"CM's datagrams are unreliable, so it has timers and retries of its own.",
	tries: []string{
		"Drop the REP, and see how long CM's own timer is.",
		"Duplicate a REQ.",
	},
	challenge: challenge{
		task: "Lose one packet of the handshake so that nothing has to be sent again.",
		hint: "One of the three only confirms what the first SEND would show anyway.",
		met: func(r *Run) bool {
			return r.lostOnly("CM RTU") && r.succeeded() && !r.saw(trace.Retransmitted)
		},
	},
}

func connectWithCM(s *stage) {
	const port = 7174
	ctx := context.Background()
	config := func(h *host) cm.Config {
		s.check(h.qp.Close()) // the connection manager makes its own
		return cm.Config{
			QP: rxe.QPConfig{SendCQ: h.cq, SignalAll: true}, MTU: s.run.settings.MTU,
			Adjust: func(a *rxe.Attr) { a.Timeout = s.run.settings.Timeout },
			Prepare: func(c *cm.Conn) ([]byte, error) {
				h.qp = c.QP()
				if h == s.server {
					s.receive(1)
					s.calls(h, acceptCall, "accepts")
				}
				return nil, nil
			},
		}
	}
	clientConfig := config(s.client)
	serverConfig := config(s.server)
	dial := func(port uint16) (conn *cm.Conn) {
		s.blocking(func() {
			s.calls(s.client, connectCall, "connects to port %d", port)
			var err error
			var refusal *cm.RejectError
			conn, err = cm.Dial(ctx, s.client.pd, netip.AddrPortFrom(s.server.device.Addr(), port), clientConfig)
			switch {
			case err == nil:
				s.calls(s.client, eventCall("ESTABLISHED"), "is connected")
			case errors.As(err, &refusal):
				s.calls(s.client, eventCall("REJECTED"), "is refused")
			case errors.Is(err, cm.ErrTimeout):
				s.calls(s.client, eventCall("UNREACHABLE"), "gives up: no answer")
			default:
				s.check(err)
			}
		})
		return conn
	}

	s.offstage = true // Listen tries out its Config on a QP that it throws away
	_, err := cm.Listen(s.server.pd, port, serverConfig)
	s.offstage = false
	s.check(err)
	s.calls(s.server, listenCall, "listens on port %d", port)
	s.heading("The wrong port")
	dial(port + 1)
	s.heading("The right one")
	conn := dial(port)
	if conn == nil {
		return
	}
	s.heading("Using it")
	s.do(s.text(rxe.OpSend, "hello"))
	s.heading("Disconnecting")
	s.calls(s.client, disconnectCall, "disconnects")
	s.blocking(func() {
		if err := conn.Disconnect(ctx); !errors.Is(err, cm.ErrTimeout) { // the ladder shows the unanswered DREQs
			s.check(err)
		}
	})
}

// explainCM says what a connection manager's message means, if p is one.
func explainCM(p *packet.Packet) string {
	m, err := mad.Parse(p.Payload)
	if err != nil || p.DestQP != packet.GSIQPN {
		return ""
	}
	switch m := m.Message.(type) {
	case *mad.REQ:
		return fmt.Sprintf("Request: connect my QP %#x to %v, with MTU %d. I expect PSN %d first.", uint32(m.QPN), m.ServiceID, m.MTU.Bytes(), m.StartingPSN)
	case *mad.REP:
		return fmt.Sprintf("Reply: accepted. My QP is %#x, and I expect PSN %d first.", uint32(m.QPN), m.StartingPSN)
	case *mad.RTU:
		return "Ready to use: I have your reply."
	case *mad.MRA:
		return "I have your message, and need more time."
	case *mad.REJ:
		return fmt.Sprintf("Reject: %v.", m.Reason)
	case *mad.DREQ:
		return "Disconnect request."
	case *mad.DREP:
		return "Disconnect reply."
	}
	return m.String()
}
