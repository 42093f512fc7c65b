package conformance

import (
	"bytes"
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// A connection is the tester's side of one exchange with the device's connection manager.
type connection struct {
	*QP
	port          uint16
	id            agent.CMID // the device's handle
	transaction   uint64
	local, remote mad.CommID
	latest        *frame // the last message that was expected
}

const (
	// testerIDs marks the tester's communication IDs, whose rest is its QP number.
	testerIDs      mad.CommID = 0x5a << 24
	testerStartPSN packet.PSN = 0x123456
	cmMTU                     = 512
)

func newConnection(t *T, options ...Option) *connection {
	q := t.Connect(packet.RC, append(options, inState(qp.Reset))...)
	const firstPort, ports = 10000, 20000
	return &connection{QP: q, port: uint16(firstPort + q.tester%ports), transaction: uint64(q.tester) << 8, local: testerIDs | mad.CommID(q.tester)}
}

func (c *connection) datagram(m mad.Message) *packet.Packet {
	p := &packet.Packet{
		BTH:  packet.BTH{Opcode: packet.UDSendOnly, PKey: c.pkey, DestQP: packet.GSIQPN},
		DETH: packet.DETH{QKey: packet.GSIQKey, SourceQP: packet.GSIQPN},
	}
	p.SetPayload(mad.MAD{TransactionID: c.transaction, Message: m}.Append(nil))
	return p
}

func (c *connection) send(m mad.Message) { c.Inject(c.datagram(m)) }

// concerns reports whether a packet is for QP1, and not left over from another connection.
func (c *connection) concerns(f *frame) bool {
	parsed, err := f.mad()
	if err != nil {
		return f.DestQP == packet.GSIQPN
	}
	var addressee mad.CommID
	switch m := parsed.Message.(type) {
	case *mad.MRA: // it may always ask for more time
		return false
	case *mad.REQ:
		return m.QPN == c.device && c.id != 0 || m.ServiceID == mad.PortSpaceTCP.Service(c.port)
	case *mad.REJ:
		if m.RemoteID == 0 && m.Reason == mad.ReasonTimeout {
			return m.LocalID == c.remote
		}
		addressee = m.RemoteID
	case *mad.REP:
		addressee = m.RemoteID
	case *mad.DREQ:
		addressee = m.RemoteID
	}
	return addressee == c.local || addressee>>24 != testerIDs>>24
}

// expectCM expects a message of type M next, within the usual time.
func expectCM[M mad.Message](c *connection) (M, uint64) { return expectCMAfter[M](c, 0) }

// expectCMAfter is expectCM for a message that a timer of the given length will
// send. It also returns the transaction ID. Repeats of the previous message are passed over.
func expectCMAfter[M mad.Message](c *connection, timer time.Duration) (M, uint64) {
	var want M
	t, expected := c.t, "CM "+want.Attribute().String()
	got := t.take(timer+t.patience(), func(f *frame) bool {
		m, err := f.mad()
		repeat := err == nil && c.latest != nil && bytes.Equal(f.Payload, c.latest.Payload) && m.Message.Attribute() != want.Attribute()
		return c.concerns(f) && !repeat
	})
	if got == nil {
		t.Fail(expected, fmt.Sprintf("nothing within %v", rounded(timer+t.patience())))
	}
	t.checkIntact(got)
	parsed, err := got.mad()
	if err != nil {
		t.Fail(expected, err.Error())
	}
	message, ok := parsed.Message.(M)
	if !ok {
		t.failOn(got, expected)
	}
	c.latest = got
	return message, parsed.TransactionID
}

// expectRepeat expects the last message again, unchanged, when a timer of the given length has run out.
func expectRepeat[M mad.Message](c *connection, timer time.Duration) *frame {
	first := c.latest
	expectCMAfter[M](c, timer)
	c.t.equalBytes("the repeated message", first.Payload, c.latest.Payload)
	return c.latest
}

func (c *connection) expectNoMessage(d time.Duration, counts func(mad.Message) bool) {
	c.t.settle(d)
	got := c.t.take(0, func(f *frame) bool {
		m, err := f.mad()
		return err == nil && c.concerns(f) && counts(m.Message)
	})
	if got != nil {
		c.t.failOn(got, "silence")
	}
}

func is[M mad.Message](m mad.Message) bool {
	_, ok := m.(M)
	return ok
}

func (c *connection) nextEvent(limit time.Duration) (event agent.CMEvent) {
	if c.t.await(limit, func(wait time.Duration) bool {
		var err error
		event, err = c.t.verbs().GetCMEvent(wait)
		c.t.must(err)
		return event.Kind != agent.CMNone
	}) {
		c.t.event("CM event: %v", event.Kind)
	}
	return event
}

func (c *connection) expectEvent(kinds ...agent.CMEventKind) agent.CMEvent {
	event := c.nextEvent(c.t.patience())
	oneOf(c.t, "CM event", event.Kind, kinds...)
	return event
}

func (c *connection) expectNoEvent() {
	c.t.settle(c.t.quiet())
	equal(c.t, "CM event", agent.CMNone, c.nextEvent(0).Kind)
}

// checkIDs checks the two IDs of a message from the device.
func (c *connection) checkIDs(sender, addressee mad.CommID) {
	equal(c.t, "the device's communication ID", c.remote, sender)
	equal(c.t, "the tester's communication ID", c.local, addressee)
}

func (c *connection) guid() uint64 { return 0x02676f72<<32 | uint64(c.tester) }

// listening returns a connection whose port the device listens on.
func listening(t *T, options ...Option) *connection {
	c := newConnection(t, options...)
	_, err := t.verbs().Listen(netip.AddrPortFrom(t.route.Dst, c.port), 4)
	t.must(err)
	t.event("listen on port %d", c.port)
	return c
}

// req returns the tester's REQ. Its timeouts are so long that nothing is sent twice.
func (c *connection) req() *mad.REQ {
	const long, permissiveLID = 22, 0xffff
	route := c.t.route
	m := &mad.REQ{
		LocalID: c.local, ServiceID: mad.PortSpaceTCP.Service(c.port), GUID: c.guid(), QPN: c.tester, StartingPSN: testerStartPSN,
		ResponderResources: c.attr.InitiatorDepth, InitiatorDepth: c.attr.ResponderDepth, RetryCount: 6, RNRRetryCount: 6,
		RemoteResponseTimeout: long, LocalResponseTimeout: long, MaxRetries: 15, PKey: c.pkey, MTU: mad.MTUOf(min(cmMTU, c.MTU())),
		Primary: mad.Path{LocalLID: permissiveLID, RemoteLID: permissiveLID, Local: route.Src, Remote: route.Dst, HopLimit: route.HopLimit, ACKTimeout: long},
	}
	mad.IPHeader{Src: netip.AddrPortFrom(route.Src, c.port+1), Dst: route.Dst}.Append(m.PrivateData[:0])
	return m
}

// request sends a REQ, and expects the device's application to hear of it.
func (c *connection) request(req *mad.REQ) agent.CMEvent {
	c.send(req)
	return c.expectRequest(req)
}

func (c *connection) expectRequest(req *mad.REQ) agent.CMEvent {
	event := c.expectEvent(agent.CMConnectRequest)
	c.id, c.attr.PathMTU = event.ID, req.MTU.Bytes()
	return event
}

func (c *connection) params(privateData []byte) agent.ConnParams {
	return agent.ConnParams{
		PrivateData: privateData, ResponderResources: c.attr.ResponderDepth, InitiatorDepth: c.attr.InitiatorDepth, RetryCount: 6, RNRRetry: 6,
	}
}

// accept has the device accept, and returns its REP.
func (c *connection) accept(params agent.ConnParams) *mad.REP {
	t := c.t
	t.event("accept")
	t.lastPost = t.now()
	t.must(t.verbs().Accept(c.id, c.handle, params))
	rep, transaction := expectCM[*mad.REP](c)
	equal(t, "transaction ID", c.transaction, transaction)
	equal(t, "the tester's communication ID", c.local, rep.RemoteID)
	c.remote = rep.LocalID
	c.startAt(rep.StartingPSN, testerStartPSN)
	return rep
}

// confirm ends the handshake that the tester began.
func (c *connection) confirm() {
	c.send(&mad.RTU{LocalID: c.local, RemoteID: c.remote})
	c.expectEvent(agent.CMEstablished)
}

// establish makes a connection from the tester to the device.
func (c *connection) establish(req *mad.REQ) {
	c.request(req)
	c.accept(c.params(nil))
	c.confirm()
}

func established(t *T) *connection {
	c := listening(t)
	c.establish(c.req())
	return c
}

// dial has the device connect to the tester, and returns its REQ.
func (c *connection) dial(params agent.ConnParams) (req *mad.REQ) {
	t := c.t
	t.event("connect to port %d", c.port)
	t.lastPost = t.now()
	var err error
	c.id, err = t.verbs().Connect(c.handle, t.route.Dst, netip.AddrPortFrom(t.route.Src, c.port), params)
	t.must(err)
	req, c.transaction = expectCM[*mad.REQ](c)
	c.remote = req.LocalID
	if c.attr.PathMTU = req.MTU.Bytes(); c.MTU() == 0 {
		t.Fail("an MTU code from 1 to 5", fmt.Sprint("code ", req.MTU))
	}
	c.startAt(req.StartingPSN, testerStartPSN)
	return req
}

func (c *connection) rep() *mad.REP {
	return &mad.REP{
		LocalID: c.local, RemoteID: c.remote, GUID: c.guid(), QPN: c.tester, StartingPSN: testerStartPSN,
		ResponderResources: c.attr.InitiatorDepth, InitiatorDepth: c.attr.ResponderDepth, RNRRetryCount: 6, TargetACKDelay: 20,
	}
}

// reply accepts the device's REQ, and expects the handshake to end.
func (c *connection) reply(rep *mad.REP) agent.CMEvent {
	c.send(rep)
	event := c.expectEvent(agent.CMEstablished)
	rtu, _ := expectCM[*mad.RTU](c)
	c.checkIDs(rtu.LocalID, rtu.RemoteID)
	return event
}

func (c *connection) dreq() *mad.DREQ {
	return &mad.DREQ{LocalID: c.local, RemoteID: c.remote, RemoteQPN: c.device}
}

func (c *connection) disconnect() {
	c.t.event("disconnect")
	c.t.lastPost = c.t.now()
	c.t.must(c.t.verbs().Disconnect(c.id))
}

// hangUp ends the connection from the tester's side.
func (c *connection) hangUp() {
	c.transaction++
	c.send(c.dreq())
	c.expectEvent(agent.CMDisconnected)
	c.disconnect()
	c.expectDREP()
}

func (c *connection) expectDREP() {
	drep, transaction := expectCM[*mad.DREP](c)
	equal(c.t, "transaction ID", c.transaction, transaction)
	c.checkIDs(drep.LocalID, drep.RemoteID)
}

func (c *connection) expectREJ(reason mad.Reason) *mad.REJ {
	rej, transaction := expectCM[*mad.REJ](c)
	equal(c.t, "reason", fmt.Sprintf("%d, %[1]v", reason), fmt.Sprintf("%d, %[1]v", rej.Reason))
	equal(c.t, "transaction ID", c.transaction, transaction)
	equal(c.t, "the tester's communication ID", c.local, rej.RemoteID)
	equal(c.t, "message rejected", mad.SubjectREQ, rej.Subject)
	return rej
}

// checkPrivateData allows for the zeros that pad it.
func (t *T) checkPrivateData(want, got []byte) {
	t.equalBytes("the private data", want, got[:min(len(want), len(got))])
}
