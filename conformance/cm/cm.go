// Package cm plays the other end of a device's connection manager, for cases about connections.
package cm

import (
	"bytes"
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// A Connection is the tester's side of one exchange with the device's connection manager.
type Connection struct {
	*tester.QP
	Port          uint16
	ID            agent.CMID // the device's handle
	Transaction   uint64
	Local, Remote mad.CommID
	Latest        *tester.Frame // the last message that was expected
}

const (
	// testerIDs marks the tester's communication IDs, whose rest is its QP number.
	testerIDs      mad.CommID = 0x5a << 24
	testerStartPSN packet.PSN = 0x123456
	cmMTU                     = 512
)

// New returns a connection that has not begun, with a QP in RESET.
func New(t *tester.T, options ...tester.Option) *Connection {
	q := t.Connect(packet.RC, append(options, tester.InState(qp.Reset))...)
	const firstPort, ports = 10000, 20000
	return &Connection{QP: q, Port: uint16(firstPort + q.TesterQPN%ports), Transaction: uint64(q.TesterQPN) << 8, Local: testerIDs | mad.CommID(q.TesterQPN)}
}

// Datagram returns the packet that carries a message.
func (c *Connection) Datagram(m mad.Message) *packet.Packet {
	p := &packet.Packet{
		BTH:  packet.BTH{Opcode: packet.UDSendOnly, PKey: c.PKey, DestQP: packet.GSIQPN},
		DETH: packet.DETH{QKey: packet.GSIQKey, SourceQP: packet.GSIQPN},
	}
	p.SetPayload(mad.MAD{TransactionID: c.Transaction, Message: m}.Append(nil))
	return p
}

// Send sends the device a message.
func (c *Connection) Send(m mad.Message) { c.Inject(c.Datagram(m)) }

// concerns reports whether a packet is for QP1, and not left over from another connection.
func (c *Connection) concerns(f *tester.Frame) bool {
	parsed, err := f.MAD()
	if err != nil {
		return f.DestQP == packet.GSIQPN
	}
	var addressee mad.CommID
	switch m := parsed.Message.(type) {
	case *mad.MRA: // it may always ask for more time
		return false
	case *mad.REQ:
		return m.QPN == c.QPN && c.ID != 0 || m.ServiceID == mad.PortSpaceTCP.Service(c.Port)
	case *mad.REJ:
		if m.RemoteID == 0 && m.Reason == mad.ReasonTimeout {
			return m.LocalID == c.Remote
		}
		addressee = m.RemoteID
	case *mad.REP:
		addressee = m.RemoteID
	case *mad.DREQ:
		addressee = m.RemoteID
	}
	return addressee == c.Local || addressee>>24 != testerIDs>>24
}

// Expect expects a message of type M next, within the usual time.
func Expect[M mad.Message](c *Connection) (M, uint64) { return expectCMAfter[M](c, 0) }

// expectCMAfter is Expect for a message that a timer of the given length will
// send. It also returns the transaction ID. Repeats of the previous message are passed over.
func expectCMAfter[M mad.Message](c *Connection, timer time.Duration) (M, uint64) {
	var want M
	t, expected := c.T, "CM "+want.Attribute().String()
	got := t.Take(timer+t.Patience(), func(f *tester.Frame) bool {
		m, err := f.MAD()
		repeat := err == nil && c.Latest != nil && bytes.Equal(f.Payload, c.Latest.Payload) && m.Message.Attribute() != want.Attribute()
		return c.concerns(f) && !repeat
	})
	if got == nil {
		t.FailSilent(expected, timer+t.Patience())
	}
	t.CheckIntact(got)
	parsed, err := got.MAD()
	if err != nil {
		t.Fail(expected, err.Error())
	}
	message, ok := parsed.Message.(M)
	if !ok {
		t.FailOn(got, expected)
	}
	c.Latest = got
	return message, parsed.TransactionID
}

// ExpectRepeat expects the last message again, unchanged, when a timer of the given length has run out.
func ExpectRepeat[M mad.Message](c *Connection, timer time.Duration) *tester.Frame {
	first := c.Latest
	expectCMAfter[M](c, timer)
	c.T.EqualBytes("the repeated message", first.Payload, c.Latest.Payload)
	return c.Latest
}

// ExpectNoMessage expects no message that counts, for d.
func (c *Connection) ExpectNoMessage(d time.Duration, counts func(mad.Message) bool) {
	c.T.Settle(d)
	got := c.T.Take(0, func(f *tester.Frame) bool {
		m, err := f.MAD()
		return err == nil && c.concerns(f) && counts(m.Message)
	})
	if got != nil {
		c.T.FailOn(got, "silence")
	}
}

// Is reports whether m is of type M.
func Is[M mad.Message](m mad.Message) bool {
	_, ok := m.(M)
	return ok
}

func (c *Connection) nextEvent(limit time.Duration) (event agent.CMEvent) {
	if c.T.Await(limit, func(wait time.Duration) bool {
		var err error
		event, err = c.T.Verbs().GetCMEvent(wait)
		c.T.Must(err)
		return event.Kind != agent.CMNone
	}) {
		c.T.Event("CM event: %v", event.Kind)
	}
	return event
}

// ExpectEvent expects the device's application to hear one of these next.
func (c *Connection) ExpectEvent(kinds ...agent.CMEventKind) agent.CMEvent {
	event := c.nextEvent(c.T.Patience())
	tester.OneOf(c.T, "CM event", event.Kind, kinds...)
	return event
}

// ExpectNoEvent expects it to hear nothing for a while.
func (c *Connection) ExpectNoEvent() {
	c.T.Settle(c.T.Quiet())
	tester.Equal(c.T, "CM event", agent.CMNone, c.nextEvent(0).Kind)
}

// CheckIDs checks the two IDs of a message from the device.
func (c *Connection) CheckIDs(sender, addressee mad.CommID) {
	tester.Equal(c.T, "the device's communication ID", c.Remote, sender)
	tester.Equal(c.T, "the tester's communication ID", c.Local, addressee)
}

func (c *Connection) guid() uint64 { return 0x02676f72<<32 | uint64(c.TesterQPN) }

// Listening returns a connection whose port the device listens on.
func Listening(t *tester.T, options ...tester.Option) *Connection {
	c := New(t, options...)
	_, err := t.Verbs().Listen(netip.AddrPortFrom(t.Route.Dst, c.Port), 4)
	t.Must(err)
	t.Event("listen on port %d", c.Port)
	return c
}

// REQ returns the tester's REQ. Its timeouts are so long that nothing is sent twice.
func (c *Connection) REQ() *mad.REQ {
	const long, permissiveLID = 22, 0xffff
	route := c.T.Route
	m := &mad.REQ{
		LocalID: c.Local, ServiceID: mad.PortSpaceTCP.Service(c.Port), GUID: c.guid(), QPN: c.TesterQPN, StartingPSN: testerStartPSN,
		ResponderResources: c.Attr.InitiatorDepth, InitiatorDepth: c.Attr.ResponderDepth, RetryCount: 6, RNRRetryCount: 6,
		RemoteResponseTimeout: long, LocalResponseTimeout: long, MaxRetries: 15, PKey: c.PKey, MTU: mad.MTUOf(min(cmMTU, c.MTU())),
		Primary: mad.Path{LocalLID: permissiveLID, RemoteLID: permissiveLID, Local: route.Src, Remote: route.Dst, HopLimit: route.HopLimit, ACKTimeout: long},
	}
	mad.IPHeader{Src: netip.AddrPortFrom(route.Src, c.Port+1), Dst: route.Dst}.Append(m.PrivateData[:0])
	return m
}

// Propose sends a REQ, and expects the device's application to hear of it.
func (c *Connection) Propose(req *mad.REQ) agent.CMEvent {
	c.Send(req)
	return c.ExpectRequest(req)
}

// ExpectRequest expects it to hear of a REQ that has been sent.
func (c *Connection) ExpectRequest(req *mad.REQ) agent.CMEvent {
	event := c.ExpectEvent(agent.CMConnectRequest)
	c.ID = event.ID
	c.Attr.PathMTU = req.MTU.Bytes()
	return event
}

// Params returns what the device's application offers.
func (c *Connection) Params(privateData []byte) agent.ConnParams {
	return agent.ConnParams{
		PrivateData: privateData, ResponderResources: c.Attr.ResponderDepth, InitiatorDepth: c.Attr.InitiatorDepth, RetryCount: 6, RNRRetry: 6,
	}
}

// Accept has the device accept, and returns its REP.
func (c *Connection) Accept(params agent.ConnParams) *mad.REP {
	t := c.T
	t.Event("accept")
	t.LastPost = t.Now()
	t.Must(t.Verbs().Accept(c.ID, c.Handle, params))
	rep, transaction := Expect[*mad.REP](c)
	tester.Equal(t, "transaction ID", c.Transaction, transaction)
	tester.Equal(t, "the tester's communication ID", c.Local, rep.RemoteID)
	c.Remote = rep.LocalID
	c.StartAt(rep.StartingPSN, testerStartPSN)
	return rep
}

// Confirm ends the handshake that the tester began.
func (c *Connection) Confirm() {
	c.Send(&mad.RTU{LocalID: c.Local, RemoteID: c.Remote})
	c.ExpectEvent(agent.CMEstablished)
}

// Establish makes a connection from the tester to the device.
func (c *Connection) Establish(req *mad.REQ) {
	c.Propose(req)
	c.Accept(c.Params(nil))
	c.Confirm()
}

// Established returns a connection that the tester has made to the device.
func Established(t *tester.T) *Connection {
	c := Listening(t)
	c.Establish(c.REQ())
	return c
}

// Dial has the device connect to the tester, and returns its REQ.
func (c *Connection) Dial(params agent.ConnParams) (req *mad.REQ) {
	t := c.T
	t.Event("connect to port %d", c.Port)
	t.LastPost = t.Now()
	var err error
	c.ID, err = t.Verbs().Connect(c.Handle, t.Route.Dst, netip.AddrPortFrom(t.Route.Src, c.Port), params)
	t.Must(err)
	req, c.Transaction = Expect[*mad.REQ](c)
	c.Remote = req.LocalID
	c.Attr.PathMTU = req.MTU.Bytes()
	if c.MTU() == 0 {
		t.Fail("an MTU code from 1 to 5", fmt.Sprint("code ", req.MTU))
	}
	c.StartAt(req.StartingPSN, testerStartPSN)
	return req
}

// REP returns the tester's REP.
func (c *Connection) REP() *mad.REP {
	return &mad.REP{
		LocalID: c.Local, RemoteID: c.Remote, GUID: c.guid(), QPN: c.TesterQPN, StartingPSN: testerStartPSN,
		ResponderResources: c.Attr.InitiatorDepth, InitiatorDepth: c.Attr.ResponderDepth, RNRRetryCount: 6, TargetACKDelay: 20,
	}
}

// Reply accepts the device's REQ, and expects the handshake to end.
func (c *Connection) Reply(rep *mad.REP) agent.CMEvent {
	c.Send(rep)
	event := c.ExpectEvent(agent.CMEstablished)
	rtu, _ := Expect[*mad.RTU](c)
	c.CheckIDs(rtu.LocalID, rtu.RemoteID)
	return event
}

// DREQ returns the tester's DREQ.
func (c *Connection) DREQ() *mad.DREQ {
	return &mad.DREQ{LocalID: c.Local, RemoteID: c.Remote, RemoteQPN: c.QPN}
}

// Disconnect has the device's application disconnect.
func (c *Connection) Disconnect() {
	c.T.Event("disconnect")
	c.T.LastPost = c.T.Now()
	c.T.Must(c.T.Verbs().Disconnect(c.ID))
}

// HangUp ends the connection from the tester's side.
func (c *Connection) HangUp() {
	c.Transaction++
	c.Send(c.DREQ())
	c.ExpectEvent(agent.CMDisconnected)
	c.Disconnect()
	c.ExpectDREP()
}

// ExpectDREP expects the answer to the tester's DREQ.
func (c *Connection) ExpectDREP() {
	drep, transaction := Expect[*mad.DREP](c)
	tester.Equal(c.T, "transaction ID", c.Transaction, transaction)
	c.CheckIDs(drep.LocalID, drep.RemoteID)
}

// ExpectREJ expects the tester's REQ to be rejected for a reason.
func (c *Connection) ExpectREJ(reason mad.Reason) *mad.REJ {
	rej, transaction := Expect[*mad.REJ](c)
	tester.Equal(c.T, "reason", fmt.Sprintf("%d, %[1]v", reason), fmt.Sprintf("%d, %[1]v", rej.Reason))
	tester.Equal(c.T, "transaction ID", c.Transaction, transaction)
	tester.Equal(c.T, "the tester's communication ID", c.Local, rej.RemoteID)
	tester.Equal(c.T, "message rejected", mad.SubjectREQ, rej.Subject)
	return rej
}
