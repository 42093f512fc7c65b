package learn

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

func connectWithCM(s *stage) {
	const port = 7174
	ctx := context.Background()
	config := func(h *host) cm.Config {
		s.check(h.qp.Close()) // the connection manager makes its own
		return cm.Config{
			QP: rxe.QPConfig{SendCQ: h.cq, SignalAll: true}, MTU: s.run.settings.MTU,
			Adjust: func(a *rxe.Attr) { a.Timeout = s.run.settings.Timeout },
			Prepare: func(c *cm.Conn) ([]byte, error) {
				if h.qp = c.QP(); h == s.server {
					s.receive(1)
				}
				return nil, nil
			},
		}
	}
	clientConfig, serverConfig := config(s.client), config(s.server)
	dial := func(port uint16) (conn *cm.Conn) {
		s.blocking(func() {
			var err error
			var refusal *cm.RejectError
			switch conn, err = cm.Dial(ctx, s.client.pd, netip.AddrPortFrom(s.server.device.Addr(), port), clientConfig); {
			case err == nil:
				s.say(s.client, "is connected")
			case errors.As(err, &refusal):
				s.say(s.client, "is refused")
			case errors.Is(err, cm.ErrTimeout):
				s.say(s.client, "gives up: no answer")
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
	s.say(s.server, "listens on port %d", port)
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
	s.blocking(func() { s.check(conn.Disconnect(ctx)) })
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
