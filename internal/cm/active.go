package cm

import (
	"cmp"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// The active side:
//  1. Connect sends the REQ, and the timer resends it. An MRA buys the peer more time.
//  2. handleREP takes the peer's parameters, and reports a ConnectResponse.
//  3. Confirm sends the RTU. A duplicate REP means that it was lost.

const (
	maxRetryCount = 7      // the field has three bits
	noLID         = 0xffff // "permissive": the path is routed by GID
)

// Connect sends a REQ to the peer that Resolve named, or a SIDR_REQ from a UD endpoint.
func (e *Endpoint) Connect(p Params) error {
	if e.state != idle {
		return e.wrongState("connect")
	}
	if !e.remote.IsValid() {
		return errs.Invalidf("resolve the peer's address before connecting")
	}
	responseTimeout := cmp.Or(e.ResponseTimeout, defaultResponseTimeout)
	e.interval = responseTimeout.Duration()
	e.maxRetries = maxRetries
	e.planPath()
	if e.transport == packet.UD {
		return e.lookUp(p)
	}
	if err := e.applyOwnParams(p, MaxConnectData); err != nil {
		return err
	}
	e.qp.RetryCount = min(p.RetryCount, maxRetryCount)
	req := mad.REQ{
		VendorID: p.ECE.VendorID, ServiceID: e.space.Service(e.remote.Port()), GUID: e.guid(),
		QPN: e.qpn, StartingPSN: e.qp.RecvPSN,
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: e.qp.RetryCount, RNRRetryCount: min(p.RNRRetryCount, maxRetryCount),
		RemoteResponseTimeout: responseTimeout, LocalResponseTimeout: responseTimeout, MaxRetries: uint8(maxRetries),
		Transport: wireTransport(e.transport), FlowControl: p.FlowControl, SRQ: p.SRQ, PKey: e.m.config.PKey,
		Primary: mad.Path{
			LocalLID: noLID, RemoteLID: noLID, Local: e.qp.Local, Remote: e.qp.Remote,
			FlowLabel: e.qp.FlowLabel, TrafficClass: e.qp.TrafficClass, HopLimit: e.qp.HopLimit,
			ACKTimeout: sumOf(e.qp.Timeout, ackDelay),
		},
	}
	e.privateData(req.PrivateData[:], p.PrivateData)
	e.sendREQ(req, p.ECE.Options)
	return nil
}

func wireTransport(t packet.Transport) mad.Transport {
	if t == packet.UC {
		return mad.UC
	}
	return mad.RC
}

func (e *Endpoint) sendREQ(req mad.REQ, eceOptions uint32) {
	e.register()
	e.transaction = e.m.config.Rand.Uint64()
	req.LocalID = e.id
	req.MTU = mad.MTUOf(e.qp.MTU)
	e.sendUntilAnswered(reqSent, mad.MAD{TransactionID: e.transaction, Modifier: eceOptions, Message: &req})
}

func (m *Machine) handleREP(d Datagram, rep *mad.REP) {
	reject := func(reason mad.Reason) {
		m.reply(d, &mad.REJ{LocalID: rep.RemoteID, RemoteID: rep.LocalID, Subject: mad.SubjectREP, Reason: reason})
	}
	e := m.addressee(d, rep.RemoteID)
	if e == nil || e.state != reqSent {
		if known := m.connection(d, rep.RemoteID, rep.LocalID); known != nil {
			m.count(Duplicate, d.Local, d.MAD)
			known.handleDuplicateREP()
		} else {
			reject(mad.ReasonInvalidCommID) // we gave up, and the peer has not heard
		}
		return
	}
	id := peerID{addr: d.Remote, id: rep.LocalID}
	qp := peerQP{d.Remote, rep.GUID, rep.QPN}
	stale := m.dropStale(id, qp)
	if stale {
		reject(mad.ReasonStaleConnection)
		e.finish()
		e.emit(Event{Kind: Rejected, Reason: mad.ReasonStaleConnection})
		return
	}
	peer := Params{
		QPN: rep.QPN, PrivateData: rep.PrivateData[:],
		ResponderResources: rep.InitiatorDepth, InitiatorDepth: rep.ResponderResources, RNRRetryCount: rep.RNRRetryCount,
		FlowControl: rep.FlowControl, SRQ: rep.SRQ, ECE: ECE{rep.VendorID, d.MAD.Modifier},
	}
	e.recordPeer(id, qp)
	e.applyPeerParams(peer, rep.StartingPSN)
	e.qp.Timeout = sumOf(e.qp.Timeout, rep.TargetACKDelay)
	e.awaitOwner(repReceived, serviceTimeout.Duration(), Event{Kind: ConnectResponse, Peer: peer})
}

func (e *Endpoint) handleDuplicateREP() {
	_, rejected := e.last.Message.(*mad.REJ)
	switch {
	case e.state == repReceived:
		e.sendMRA(mad.SubjectREP)
	case e.request.Message != nil: // this is the passive side, which expects no REP
	case e.state == established, e.state == dreqSent, rejected:
		e.send(e.last) // the RTU, or whatever has come after it, was lost
	}
}

// Confirm answers a ConnectResponse with an RTU. The connection is then
// established, and no event says so.
func (e *Endpoint) Confirm() error {
	if e.state != repReceived {
		return e.wrongState("confirm")
	}
	e.state = established
	e.connected = true
	e.stopTimer()
	e.sendAndKeep(e.wrap(&mad.RTU{LocalID: e.id, RemoteID: e.peerID.id}))
	return nil
}

// sendMRA tells a peer that has begun to resend that its message did arrive.
func (e *Endpoint) sendMRA(subject mad.Subject) {
	e.send(e.wrap(&mad.MRA{LocalID: e.id, RemoteID: e.peerID.id, Subject: subject, ServiceTimeout: serviceTimeout}))
}

func (m *Machine) handleMRA(d Datagram, mra *mad.MRA) {
	var e *Endpoint
	var waiting state
	switch mra.Subject {
	case mad.SubjectREQ:
		e = m.addressee(d, mra.RemoteID)
		waiting = reqSent
	case mad.SubjectREP:
		e = m.connection(d, mra.RemoteID, mra.LocalID)
		waiting = repSent
	}
	if e == nil || e.state != waiting || e.extended {
		return
	}
	// Keep resending during the extra time, because the peer repeats a lost REJ only in answer to a duplicate.
	e.extended = true
	e.retriesLeft += int(min(mra.ServiceTimeout, serviceTimeout).Duration()/e.interval) + 1
}
