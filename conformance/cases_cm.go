package conformance

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet/mad"
)

const (
	fromREQ  = "core/cm.c cm_req_handler and cm_format_rep"
	fromREP  = "core/cm.c cm_rep_handler and cm_format_rtu"
	fromDREQ = "core/cm.c cm_dreq_handler"
	fromCMA  = "a capture of rping between two Linux hosts"
)

// hurried returns a REQ that asks the device to resend after a short time, and that time.
func (c *connection) hurried(retries uint8) (*mad.REQ, time.Duration) {
	req := c.req()
	req.LocalResponseTimeout, req.MaxRetries = mad.Timeout(c.t.scaledCode(15)), retries
	req.RemoteResponseTimeout = req.LocalResponseTimeout
	return req, req.LocalResponseTimeout.Duration()
}

func cmPassiveCases() []Case {
	return []Case{
		{"cm/accept/datagram", "A CM message is a UD SEND from QP1 to QP1 with the well-known Q_Key.", "rxe_req.c init_req_packet; " + fromCMA, func(t *T) {
			c := established(t)
			want := c.datagram(&mad.REP{})
			want.PSN, want.Solicited = c.latest.PSN, c.latest.Solicited
			equal(t, "datagram", describe(want), describe(&c.latest.Packet))
			c.checkBTH(c.latest)
		}},
		{"cm/accept/private-data", "The private data of a REQ, after its IP header, and of a REP arrives whole.", fromREQ, func(t *T) {
			c := listening(t)
			req := c.req()
			asked, answered := t.pattern(len(req.PrivateData)-mad.IPHeaderLen), t.pattern(len(mad.REP{}.PrivateData))
			copy(req.PrivateData[mad.IPHeaderLen:], asked)
			t.checkPrivateData(asked, c.request(req).Params.PrivateData)
			t.checkPrivateData(answered, c.accept(c.params(answered)).PrivateData[:])
		}},
		{"cm/accept/depths", "One side's initiator depth is the other's responder resources.", fromREQ, func(t *T) {
			c := listening(t, Depth(4))
			req := c.req()
			req.InitiatorDepth, req.ResponderResources = 4, 2
			asked := c.request(req).Params
			equal(t, "resources and depth asked of the application", [2]uint8{4, 2}, [2]uint8{asked.ResponderResources, asked.InitiatorDepth})
			rep := c.accept(agent.ConnParams{ResponderResources: 2, InitiatorDepth: 1})
			equal(t, "resources and depth in the REP", [2]uint8{2, 1}, [2]uint8{rep.ResponderResources, rep.InitiatorDepth})
		}},
		{"cm/accept/rep-resent", "A REP without an answer is sent again, after the response time that the REQ gave.", fromREQ + " and ib_send_cm_rep", func(t *T) {
			c := listening(t)
			req, timer := c.hurried(15)
			c.request(req)
			c.accept(c.params(nil))
			t.expectNotBefore(expectRepeat[*mad.REP](c, timer), t.lastPost, timer)
			c.confirm()
		}},
		{"cm/accept/rep-exhausted", "A REP is resent only as often as the REQ allows, and then the application is told.", fromREQ, func(t *T) {
			const retries = 2
			c := listening(t)
			req, timer := c.hurried(retries)
			c.request(req)
			c.accept(c.params(nil))
			for range retries {
				expectRepeat[*mad.REP](c, timer)
			}
			c.expectEvent(agent.CMUnreachable, agent.CMError)
			c.expectNoMessage(t.quiet(), is[*mad.REP])
		}},
		{"cm/accept/rep-rejected", "A REJ in answer to a REP reaches the application with its reason.", "core/cm.c cm_rej_handler", func(t *T) {
			c := listening(t)
			c.request(c.req())
			c.accept(c.params(nil))
			c.send(&mad.REJ{LocalID: c.local, RemoteID: c.remote, Subject: mad.SubjectREP, Reason: mad.ReasonConsumer})
			equal(t, "reason", int(mad.ReasonConsumer), c.expectEvent(agent.CMRejected).Reason)
		}},
		{"cm/reject/no-listener", "A REQ for a port that nobody listens on is rejected with reason 8, invalid service ID.", "core/cm.c cm_match_req", func(t *T) {
			c := listening(t)
			c.port++
			c.send(c.req())
			c.expectREJ(mad.ReasonInvalidServiceID)
		}},
		{"cm/reject/by-application", "An application's reject has reason 28, and carries its private data.", "core/cm.c cm_format_rej; core/cma.c rdma_reject", func(t *T) {
			c := listening(t)
			c.request(c.req())
			why := t.pattern(len(mad.REJ{}.PrivateData))
			t.must(t.verbs().Reject(c.id, why))
			t.checkPrivateData(why, c.expectREJ(mad.ReasonConsumer).PrivateData[:])
		}},
		{"cm/reject/stale", "A new REQ from a QP that is already connected is rejected with reason 10, stale connection.", "core/cm.c cm_match_req", func(t *T) {
			c := established(t)
			c.local ^= 1 << 23
			c.transaction++
			c.send(c.req())
			c.expectREJ(mad.ReasonStaleConnection)
		}},
		{"cm/disconnect/duplicate", "A DREQ that comes again gets the DREP again.", fromDREQ, func(t *T) {
			c := established(t)
			c.hangUp()
			c.send(c.dreq())
			c.expectDREP()
		}},
		{"cm/disconnect/unknown", "A DREQ for an unknown connection gets a DREP, so that its sender can finish.", "core/cm.c cm_dreq_handler and cm_issue_drep", func(t *T) {
			c := listening(t)
			c.remote = 0x0badc0de
			c.send(c.dreq())
			c.expectDREP()
		}},
		{"cm/disconnect/wrong-qp", "A DREQ that names another QP does not end the connection.", fromDREQ, func(t *T) {
			c := established(t)
			dreq := c.dreq()
			dreq.RemoteQPN ^= 1
			c.send(dreq)
			c.expectNoEvent()
			c.deliver(Send(8))
		}},
		{"cm/disconnect/by-device", "The device's DREQ names the connection and the peer's QP, and a DREP ends the connection.", "core/cm.c cm_format_dreq and cm_drep_handler", func(t *T) {
			c := established(t)
			c.disconnect()
			var dreq *mad.DREQ
			dreq, c.transaction = expectCM[*mad.DREQ](c)
			c.checkIDs(dreq.LocalID, dreq.RemoteID)
			equal(t, "QP number in the DREQ", c.tester, dreq.RemoteQPN)
			c.send(&mad.DREP{LocalID: c.local, RemoteID: c.remote})
			c.expectEvent(agent.CMDisconnected)
		}},
		{"cm/disconnect/resent", "A DREQ without an answer is sent again.", "core/cm.c ib_send_cm_dreq", func(t *T) {
			c := listening(t)
			req, timer := c.hurried(15)
			c.establish(req)
			c.disconnect()
			_, c.transaction = expectCM[*mad.DREQ](c)
			t.expectNotBefore(expectRepeat[*mad.DREQ](c, timer), t.lastPost, timer)
			c.send(&mad.DREP{LocalID: c.local, RemoteID: c.remote})
			c.expectEvent(agent.CMDisconnected)
		}},
	}
}

func cmActiveCases() []Case {
	return []Case{
		{"cm/connect/req", "A REQ names the port, the device's QP, both addresses and the application's parameters.", fromCMA, func(t *T) {
			c := newConnection(t, Depth(2))
			req := c.dial(agent.ConnParams{ResponderResources: 2, InitiatorDepth: 1, RetryCount: 5, RNRRetry: 3})
			equal(t, "service", mad.PortSpaceTCP.Service(c.port), req.ServiceID)
			equal(t, "transport", mad.RC, req.Transport)
			equal(t, "QP number", c.device, req.QPN)
			equal(t, "resources, depth, retries and RNR retries", [4]uint8{2, 1, 5, 3},
				[4]uint8{req.ResponderResources, req.InitiatorDepth, req.RetryCount, req.RNRRetryCount})
			equal(t, "ends of the path", [2]netip.Addr{t.route.Dst, t.route.Src}, [2]netip.Addr{req.Primary.Local, req.Primary.Remote})
		}},
		{"cm/connect/private-data", "A REQ's private data is an IP header and then the application's; a REP's reaches the application.", fromCMA, func(t *T) {
			c := newConnection(t)
			asked := t.pattern(len(mad.REQ{}.PrivateData) - mad.IPHeaderLen)
			header, rest, err := mad.ParseIPHeader(c.dial(c.params(asked)).PrivateData[:])
			if err != nil {
				t.Fail("an IP header in the private data", err.Error())
			}
			equal(t, "addresses in the IP header", [2]netip.Addr{t.route.Dst, t.route.Src}, [2]netip.Addr{header.Src.Addr(), header.Dst})
			t.checkPrivateData(asked, rest)
			rep := c.rep()
			copy(rep.PrivateData[:], t.pattern(len(rep.PrivateData)))
			t.checkPrivateData(rep.PrivateData[:], c.reply(rep).Params.PrivateData)
		}},
		{"cm/connect/data", "A REP gets an RTU; the QP then sends to the REP's QP number from the REP's PSN, and expects the REQ's.", fromREP, func(t *T) {
			c := newConnection(t)
			c.dial(c.params(nil))
			c.reply(c.rep())
			c.deliver(Send(16))
			c.serve(c.Post(Send(16)))
		}},
		{"cm/connect/duplicate-rep", "A REP that comes again gets the RTU again, since that may have been lost.", "core/cm.c cm_dup_rep_handler", func(t *T) {
			c := newConnection(t)
			c.dial(c.params(nil))
			c.reply(c.rep())
			c.send(c.rep())
			expectRepeat[*mad.RTU](c, 0)
			c.expectNoEvent()
		}},
		{"cm/connect/rejected", "A REJ reaches the application with its reason and its private data.", "core/cm.c cm_rej_handler", func(t *T) {
			c := newConnection(t)
			c.dial(c.params(nil))
			rej := &mad.REJ{RemoteID: c.remote, Subject: mad.SubjectREQ, Reason: mad.ReasonConsumer}
			copy(rej.PrivateData[:], t.pattern(len(rej.PrivateData)))
			c.send(rej)
			event := c.expectEvent(agent.CMRejected)
			equal(t, "reason", int(rej.Reason), event.Reason)
			t.checkPrivateData(rej.PrivateData[:], event.Params.PrivateData)
		}},
		{"cm/connect/req-resent", "A REQ without an answer is sent again, after the response time that it gave.", "core/cm.c ib_send_cm_req", func(t *T) {
			c := newConnection(t)
			req := c.dial(c.params(nil))
			timer, longest := req.RemoteResponseTimeout.Duration(), t.tester.config.scaled(20*time.Second)
			if timer > longest {
				t.Skip("the device would wait " + timer.String())
			}
			roundTrip := min(req.Primary.ACKTimeout.Duration(), longest)
			t.expectNotBefore(expectRepeat[*mad.REQ](c, timer+roundTrip), t.lastPost, timer)
			c.reply(c.rep())
		}},
	}
}
