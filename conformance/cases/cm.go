package cases

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/conformance/cm"
	"github.com/gorxe/gorxe/conformance/tester"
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
func hurried(c *cm.Connection, retries uint8) (*mad.REQ, time.Duration) {
	req := c.REQ()
	req.LocalResponseTimeout = mad.Timeout(c.T.ScaledCode(15))
	req.MaxRetries = retries
	req.RemoteResponseTimeout = req.LocalResponseTimeout
	return req, req.LocalResponseTimeout.Duration()
}

func cmPassiveCases() []goCase {
	return []goCase{
		{"cm/accept/datagram", "A CM message is a UD SEND from QP1 to QP1 with the well-known Q_Key.", "rxe_req.c init_req_packet; " + fromCMA, func(t *tester.T) {
			c := cm.Established(t)
			want := c.Datagram(&mad.REP{})
			want.PSN = c.Latest.PSN
			want.Solicited = c.Latest.Solicited
			t.ExpectSame("datagram", want, c.Latest)
			checkBTH(c.QP, c.Latest)
		}},
		{"cm/accept/private-data", "The private data of a REQ, after its IP header, and of a REP arrives whole.", fromREQ, func(t *tester.T) {
			c := cm.Listening(t)
			req := c.REQ()
			asked, answered := t.Pattern(len(req.PrivateData)-mad.IPHeaderLen), t.Pattern(len(mad.REP{}.PrivateData))
			copy(req.PrivateData[mad.IPHeaderLen:], asked)
			checkPrivateData(t, asked, c.Propose(req).Params.PrivateData)
			checkPrivateData(t, answered, c.Accept(c.Params(answered)).PrivateData[:])
		}},
		{"cm/accept/any-lids", "The LIDs in a REQ mean nothing on RoCE, and are no reason to reject it.", annex(34, 35), func(t *tester.T) {
			c := cm.Listening(t)
			req := c.REQ()
			req.Primary.LocalLID = 0x1234
			req.Primary.RemoteLID = 0x5678
			c.Establish(req)
		}},
		{"cm/accept/depths", "One side's initiator depth is the other's responder resources.", fromREQ, func(t *tester.T) {
			c := cm.Listening(t, tester.Depth(4))
			req := c.REQ()
			req.InitiatorDepth = 4
			req.ResponderResources = 2
			asked := c.Propose(req).Params
			tester.Equal(t, "resources and depth asked of the application", [2]uint8{4, 2}, [2]uint8{asked.ResponderResources, asked.InitiatorDepth})
			rep := c.Accept(agent.ConnParams{ResponderResources: 2, InitiatorDepth: 1})
			tester.Equal(t, "resources and depth in the REP", [2]uint8{2, 1}, [2]uint8{rep.ResponderResources, rep.InitiatorDepth})
		}},
		{"cm/accept/rep-resent", "A REP without an answer is sent again, after the response time that the REQ gave.", fromREQ + " and ib_send_cm_rep", func(t *tester.T) {
			c := cm.Listening(t)
			req, timer := hurried(c, 15)
			c.Propose(req)
			c.Accept(c.Params(nil))
			t.ExpectNotBefore(cm.ExpectRepeat[*mad.REP](c, timer), t.LastPost, timer)
			c.Confirm()
		}},
		{"cm/accept/rep-exhausted", "A REP is resent only as often as the REQ allows, and then the application is told.", fromREQ, func(t *tester.T) {
			const retries = 2
			c := cm.Listening(t)
			req, timer := hurried(c, retries)
			c.Propose(req)
			c.Accept(c.Params(nil))
			for range retries {
				cm.ExpectRepeat[*mad.REP](c, timer)
			}
			c.ExpectEvent(agent.CMUnreachable, agent.CMError)
			c.ExpectNoMessage(t.Quiet(), cm.Is[*mad.REP])
		}},
		{"cm/accept/rep-rejected", "A REJ in answer to a REP reaches the application with its reason.", "core/cm.c cm_rej_handler", func(t *tester.T) {
			c := cm.Listening(t)
			c.Propose(c.REQ())
			c.Accept(c.Params(nil))
			c.Send(&mad.REJ{LocalID: c.Local, RemoteID: c.Remote, Subject: mad.SubjectREP, Reason: mad.ReasonConsumer})
			tester.Equal(t, "reason", int(mad.ReasonConsumer), c.ExpectEvent(agent.CMRejected).Reason)
		}},
		{"cm/reject/no-listener", "A REQ for a port that nobody listens on is rejected with reason 8, invalid service ID.", "core/cm.c cm_match_req", func(t *tester.T) {
			c := cm.Listening(t)
			c.Port++
			c.Send(c.REQ())
			c.ExpectREJ(mad.ReasonInvalidServiceID)
		}},
		{"cm/reject/by-application", "An application's reject has reason 28, and carries its private data.", "core/cm.c cm_format_rej; core/cma.c rdma_reject", func(t *tester.T) {
			c := cm.Listening(t)
			c.Propose(c.REQ())
			why := t.Pattern(len(mad.REJ{}.PrivateData))
			t.Must(t.Verbs().Reject(c.ID, why))
			checkPrivateData(t, why, c.ExpectREJ(mad.ReasonConsumer).PrivateData[:])
		}},
		{"cm/reject/stale", "A new REQ from a QP that is already connected is rejected with reason 10, stale connection.", "core/cm.c cm_match_req", func(t *tester.T) {
			c := cm.Established(t)
			c.Local ^= 1 << 23
			c.Transaction++
			c.Send(c.REQ())
			c.ExpectREJ(mad.ReasonStaleConnection)
		}},
		{"cm/disconnect/duplicate", "A DREQ that comes again gets the DREP again.", fromDREQ, func(t *tester.T) {
			c := cm.Established(t)
			c.HangUp()
			c.Send(c.DREQ())
			c.ExpectDREP()
		}},
		{"cm/disconnect/unknown", "A DREQ for an unknown connection gets a DREP, so that its sender can finish.", "core/cm.c cm_dreq_handler and cm_issue_drep", func(t *tester.T) {
			c := cm.Listening(t)
			c.Remote = 0x0badc0de
			c.Send(c.DREQ())
			c.ExpectDREP()
		}},
		{"cm/disconnect/wrong-qp", "A DREQ that names another QP does not end the connection.", fromDREQ, func(t *tester.T) {
			c := cm.Established(t)
			dreq := c.DREQ()
			dreq.RemoteQPN ^= 1
			c.Send(dreq)
			c.ExpectNoEvent()
			c.Deliver(tester.Send(8))
		}},
		{"cm/disconnect/by-device", "The device's DREQ names the connection and the peer's QP, and a DREP ends the connection.", "core/cm.c cm_format_dreq and cm_drep_handler", func(t *tester.T) {
			c := cm.Established(t)
			c.Disconnect()
			var dreq *mad.DREQ
			dreq, c.Transaction = cm.Expect[*mad.DREQ](c)
			c.CheckIDs(dreq.LocalID, dreq.RemoteID)
			tester.Equal(t, "QP number in the DREQ", c.TesterQPN, dreq.RemoteQPN)
			c.Send(&mad.DREP{LocalID: c.Local, RemoteID: c.Remote})
			c.ExpectEvent(agent.CMDisconnected)
		}},
		{"cm/disconnect/resent", "A DREQ without an answer is sent again.", "core/cm.c ib_send_cm_dreq", func(t *tester.T) {
			c := cm.Listening(t)
			req, timer := hurried(c, 15)
			c.Establish(req)
			c.Disconnect()
			_, c.Transaction = cm.Expect[*mad.DREQ](c)
			t.ExpectNotBefore(cm.ExpectRepeat[*mad.DREQ](c, timer), t.LastPost, timer)
			c.Send(&mad.DREP{LocalID: c.Local, RemoteID: c.Remote})
			c.ExpectEvent(agent.CMDisconnected)
		}},
	}
}

func cmActiveCases() []goCase {
	return []goCase{
		{"cm/connect/req", "A REQ names the port, the device's QP, both addresses and the application's parameters.", fromCMA, func(t *tester.T) {
			c := cm.New(t, tester.Depth(2))
			req := c.Dial(agent.ConnParams{ResponderResources: 2, InitiatorDepth: 1, RetryCount: 5, RNRRetry: 3})
			tester.Equal(t, "service", mad.PortSpaceTCP.Service(c.Port), req.ServiceID)
			tester.Equal(t, "transport", mad.RC, req.Transport)
			tester.Equal(t, "QP number", c.QPN, req.QPN)
			tester.Equal(t, "resources, depth, retries and RNR retries", [4]uint8{2, 1, 5, 3},
				[4]uint8{req.ResponderResources, req.InitiatorDepth, req.RetryCount, req.RNRRetryCount})
			tester.Equal(t, "ends of the path", [2]netip.Addr{t.Route.Dst, t.Route.Src}, [2]netip.Addr{req.Primary.Local, req.Primary.Remote})
		}},
		{"cm/connect/private-data", "A REQ's private data is an IP header and then the application's; a REP's reaches the application.", fromCMA, func(t *tester.T) {
			c := cm.New(t)
			asked := t.Pattern(len(mad.REQ{}.PrivateData) - mad.IPHeaderLen)
			header, rest, err := mad.ParseIPHeader(c.Dial(c.Params(asked)).PrivateData[:])
			if err != nil {
				t.Fail("an IP header in the private data", err.Error())
			}
			tester.Equal(t, "addresses in the IP header", [2]netip.Addr{t.Route.Dst, t.Route.Src}, [2]netip.Addr{header.Src.Addr(), header.Dst})
			checkPrivateData(t, asked, rest)
			rep := c.REP()
			copy(rep.PrivateData[:], t.Pattern(len(rep.PrivateData)))
			checkPrivateData(t, rep.PrivateData[:], c.Reply(rep).Params.PrivateData)
		}},
		{"cm/connect/data", "A REP gets an RTU; the QP then sends to the REP's QP number from the REP's PSN, and expects the REQ's.", fromREP, func(t *tester.T) {
			c := cm.New(t)
			c.Dial(c.Params(nil))
			c.Reply(c.REP())
			c.Deliver(tester.Send(16))
			c.Serve(c.Post(tester.Send(16)))
		}},
		{"cm/connect/duplicate-rep", "A REP that comes again gets the RTU again, since that may have been lost.", "core/cm.c cm_dup_rep_handler", func(t *tester.T) {
			c := cm.New(t)
			c.Dial(c.Params(nil))
			c.Reply(c.REP())
			c.Send(c.REP())
			cm.ExpectRepeat[*mad.RTU](c, 0)
			c.ExpectNoEvent()
		}},
		{"cm/connect/rejected", "A REJ reaches the application with its reason and its private data.", "core/cm.c cm_rej_handler", func(t *tester.T) {
			c := cm.New(t)
			c.Dial(c.Params(nil))
			rej := &mad.REJ{RemoteID: c.Remote, Subject: mad.SubjectREQ, Reason: mad.ReasonConsumer}
			copy(rej.PrivateData[:], t.Pattern(len(rej.PrivateData)))
			c.Send(rej)
			event := c.ExpectEvent(agent.CMRejected)
			tester.Equal(t, "reason", int(rej.Reason), event.Reason)
			checkPrivateData(t, rej.PrivateData[:], event.Params.PrivateData)
		}},
		{"cm/connect/req-resent", "A REQ without an answer is sent again, after the response time that it gave.", "core/cm.c ib_send_cm_req", func(t *tester.T) {
			c := cm.New(t)
			req := c.Dial(c.Params(nil))
			timer, longest := req.RemoteResponseTimeout.Duration(), t.Config.Scaled(20*time.Second)
			if timer > longest {
				t.Skip("the device would wait " + timer.String())
			}
			roundTrip := min(req.Primary.ACKTimeout.Duration(), longest)
			t.ExpectNotBefore(cm.ExpectRepeat[*mad.REQ](c, timer+roundTrip), t.LastPost, timer)
			c.Reply(c.REP())
		}},
	}
}

// checkPrivateData allows for the zeros that pad it.
func checkPrivateData(t *tester.T, want, got []byte) {
	t.EqualBytes("the private data", want, got[:min(len(want), len(got))])
}
