package cm

import (
	"cmp"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A lookup, or service ID resolution (SIDR), finds the UD QP behind a port:
//  1. lookUp sends a SIDR_REQ, and the timer resends it.
//  2. handleSIDRREQ reports a ConnectRequest. Accept or Reject sends the SIDR_REP.
//  3. handleSIDRREP reports Established or Unreachable. No connection remains.

// lookUp asks which UD QP serves the peer's port.
func (e *Endpoint) lookUp(p Params) error {
	if err := CheckPrivateData(p.PrivateData, MaxLookupData); err != nil {
		return err
	}
	e.register()
	e.transaction = e.m.config.Rand.Uint64()
	req := &mad.SIDRREQ{RequestID: e.id, PKey: e.m.config.PKey, ServiceID: e.space.Service(e.remote.Port())}
	e.privateData(req.PrivateData[:], p.PrivateData)
	e.sendUntilAnswered(sidrSent, e.wrap(req))
	return nil
}

func (m *Machine) handleSIDRREQ(d Datagram, req *mad.SIDRREQ) {
	id := peerID{addr: d.Remote, id: req.RequestID, datagram: true}
	if e := m.duplicateOf(id, d); e != nil {
		if e.state == timeWait {
			e.send(e.last)
		}
		return
	}
	listener, from, data := m.listenerFor(d, req.ServiceID, req.PrivateData[:])
	if listener == nil || listener.transport != packet.UD {
		m.reply(d, &mad.SIDRREP{RequestID: req.RequestID, Status: mad.SIDRUnsupported, ServiceID: req.ServiceID})
		return
	}
	e := listener.spawn(d, from)
	if e == nil {
		return
	}
	e.recordPeer(id, peerQP{})
	e.planPath()
	peer := Params{PrivateData: append([]byte(nil), data...)}
	e.awaitOwner(sidrReceived, serviceTimeout.Duration(), Event{Kind: ConnectRequest, Listener: listener, Peer: peer})
}

func (e *Endpoint) acceptLookup(p Params) error {
	if err := CheckPrivateData(p.PrivateData, MaxLookupReplyData); err != nil {
		return err
	}
	p.QKey = cmp.Or(p.QKey, DefaultQKey)
	e.sendSIDRREP(mad.SIDRSuccess, p)
	return nil
}

func (e *Endpoint) sendSIDRREP(status mad.SIDRStatus, p Params) {
	rep := &mad.SIDRREP{
		RequestID: e.peerID.id, Status: status, VendorID: p.ECE.VendorID,
		ServiceID: e.space.Service(e.local.Port()), QPN: p.QPN, QKey: p.QKey,
	}
	copy(rep.PrivateData[:], p.PrivateData)
	e.sendAndKeep(mad.MAD{TransactionID: e.transaction, Modifier: p.ECE.Options, Message: rep})
	e.timeWaitForResends(cmp.Or(e.ResponseTimeout, defaultResponseTimeout)) // a SIDR_REQ does not state its own
}

func (m *Machine) handleSIDRREP(d Datagram, rep *mad.SIDRREP) {
	e := m.addressee(d, rep.RequestID)
	if e == nil || e.state != sidrSent {
		return
	}
	e.finish()
	event := Event{Kind: Established, SIDRStatus: rep.Status, Peer: Params{
		QPN: rep.QPN, QKey: rep.QKey, PrivateData: rep.PrivateData[:], ECE: ECE{rep.VendorID, d.MAD.Modifier},
	}}
	if rep.Status != mad.SIDRSuccess {
		event.Kind = Unreachable
	}
	e.emit(event)
}
