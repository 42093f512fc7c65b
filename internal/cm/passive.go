package cm

import (
	"cmp"
	"reflect"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// The passive side:
//  1. handleREQ answers a duplicate, or else checks the request and reports a
//     ConnectRequest with a new endpoint.
//  2. Accept sends the REP, and the timer resends it.
//  3. The RTU establishes the connection. If that is lost, the QP's first packet does.

func (m *Machine) handleREQ(d Datagram, req *mad.REQ) {
	id := peerID{addr: d.Remote, id: req.LocalID}
	qp := peerQP{d.Remote, req.GUID, req.QPN}
	if e := m.duplicateOf(id, d); e != nil {
		e.handleDuplicateREQ(d)
		return
	}
	listener, from, data := m.listenerFor(d, req.ServiceID, req.PrivateData[:])
	rej := &mad.REJ{RemoteID: req.LocalID}
	stale := m.dropStale(id, qp)
	switch path := req.Primary; {
	case stale:
		rej.Reason = mad.ReasonStaleConnection
	case listener == nil:
		rej.Reason = mad.ReasonInvalidServiceID
	case listener.transport == packet.UD || req.Transport != wireTransport(listener.transport) || req.ExtendedTransport != 0:
		rej.Reason = mad.ReasonInvalidTransport
	case !SameAddr(path.Local, d.Remote) || !SameAddr(path.Remote, d.Local):
		// Otherwise a REQ could aim our traffic at a third party.
		rej.Reason = mad.ReasonInvalidGID
		rej.InfoLen = 16
		*(*[16]byte)(rej.Info[:]) = d.Local.As16()
	case req.MTU.Bytes() == 0 || req.MTU.Bytes() > listener.maxMTU(d.Local):
		rej.Reason = mad.ReasonInvalidMTU
		rej.InfoLen = 1
		rej.Info[0] = byte(mad.MTUOf(listener.maxMTU(d.Local))) << 4
	}
	if rej.Reason != 0 {
		m.reply(d, rej)
		return
	}
	e := listener.spawn(d, from)
	if e == nil {
		return
	}
	peer := Params{
		QPN: req.QPN, PrivateData: append([]byte(nil), data...),
		ResponderResources: req.InitiatorDepth, InitiatorDepth: req.ResponderResources,
		RetryCount: req.RetryCount, RNRRetryCount: req.RNRRetryCount,
		FlowControl: req.FlowControl, SRQ: req.SRQ, ECE: ECE{req.VendorID, d.MAD.Modifier},
	}
	e.recordPeer(id, qp)
	e.applyPeerParams(peer, req.StartingPSN)
	e.qp.Path = Path{
		Local: d.Local, Remote: d.Remote, MTU: req.MTU.Bytes(), TrafficClass: req.Primary.TrafficClass, FlowLabel: req.Primary.FlowLabel,
		HopLimit: cmp.Or(req.Primary.HopLimit, hopLimit), // 0 means "stay in the subnet" in InfiniBand, but IP would not send it
	}
	e.qp.Timeout = max(req.Primary.ACKTimeout, 1)
	e.qp.RetryCount = req.RetryCount
	e.interval = bounded(req.LocalResponseTimeout)
	e.maxRetries = int(req.MaxRetries)
	e.awaitOwner(reqReceived, serviceTimeout.Duration(), Event{Kind: ConnectRequest, Listener: listener, Peer: peer})
}

// duplicateOf returns the endpoint that this very request has already made. A
// peer that has restarted may use an old ID for a new request.
func (m *Machine) duplicateOf(id peerID, d Datagram) *Endpoint {
	if e := m.byPeerID[id]; e != nil && reflect.DeepEqual(e.request, d.MAD) {
		m.count(Duplicate, d.Local, d.MAD)
		return e
	}
	return nil
}

func (e *Endpoint) handleDuplicateREQ(d Datagram) {
	_, rejected := e.last.Message.(*mad.REJ)
	switch {
	case e.state == reqReceived:
		e.sendMRA(mad.SubjectREQ)
	case e.state == repSent, rejected && !e.connected:
		e.send(e.last)
	case e.state == timeWait:
		e.m.reply(d, &mad.REJ{LocalID: e.id, RemoteID: e.peerID.id, Reason: mad.ReasonStaleConnection})
	}
}

// dropStale ends any connection that has an ID or a QP which the peer is now using for a new one, since the peer must
// have forgotten the old connection. It reports whether there was one. The peer's next attempt will succeed.
func (m *Machine) dropStale(id peerID, qp peerQP) (found bool) {
	for _, e := range [...]*Endpoint{m.byPeerID[id], m.byPeerQP[qp]} {
		if e == nil || e.state == timeWait {
			continue
		}
		found = true
		if e.state == established {
			e.disconnect()
		}
	}
	return found
}

// Accept answers a ConnectRequest with a REP, or a SIDR_REP from a UD endpoint.
// The QP should be in RTR or RTS first, with receives posted.
func (e *Endpoint) Accept(p Params) error {
	if e.state == sidrReceived {
		return e.acceptLookup(p)
	}
	if e.state != reqReceived {
		return e.wrongState("accept")
	}
	if err := e.applyOwnParams(p, MaxAcceptData); err != nil {
		return err
	}
	rep := &mad.REP{
		LocalID: e.id, RemoteID: e.peerID.id, VendorID: p.ECE.VendorID, GUID: e.guid(),
		QPN: e.qpn, StartingPSN: e.qp.RecvPSN,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth, RNRRetryCount: min(p.RNRRetryCount, maxRetryCount),
		TargetACKDelay: ackDelay, FlowControl: p.FlowControl, SRQ: p.SRQ,
	}
	copy(rep.PrivateData[:], p.PrivateData)
	e.connected = true
	e.m.accepted[ownQP{e.guid(), e.qpn}] = e
	e.sendUntilAnswered(repSent, mad.MAD{TransactionID: e.transaction, Modifier: p.ECE.Options, Message: rep})
	return nil
}

func (m *Machine) handleRTU(d Datagram, rtu *mad.RTU) {
	if e := m.connection(d, rtu.RemoteID, rtu.LocalID); e != nil && e.state == repSent {
		e.establish()
	}
}

// Notify reports that the QP has received a packet. Like an RTU, that proves that the REP arrived.
func (e *Endpoint) Notify() error {
	switch e.state {
	case repSent:
		e.establish()
		return nil
	case established:
		return ErrConnected
	}
	return e.wrongState("notify")
}

// HandleFirstPacket is Notify for whichever endpoint has the QP of the device guid.
func (m *Machine) HandleFirstPacket(guid uint64, qpn packet.QPN) {
	if e := m.accepted[ownQP{guid, qpn}]; e != nil && e.state == repSent {
		e.establish()
	}
}

func (e *Endpoint) establish() {
	e.state = established
	e.stopTimer()
	e.emit(Event{Kind: Established})
}
