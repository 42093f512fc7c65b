package cm

import "github.com/gorxe/gorxe/packet/mad"

// Either side ends a connection:
//  1. Disconnect sends a DREQ, and the timer resends it.
//  2. The peer's handleDREQ reports Disconnected, and its owner's Disconnect sends the DREP.
//  3. handleDREP reports Disconnected. Both sides then stay in time-wait for a while.

// Disconnect sends a DREQ, or the DREP that a Disconnected event calls for. The
// QP should be in ERR first. It does nothing once the connection is over.
func (e *Endpoint) Disconnect() error {
	switch e.state {
	case repSent, established, dreqReceived:
		e.disconnect()
	case dreqSent, timeWait, finished:
	default:
		return e.wrongState("disconnect")
	}
	return nil
}

func (e *Endpoint) disconnect() {
	if e.state == dreqReceived {
		e.send(e.wrap(&mad.DREP{LocalID: e.id, RemoteID: e.peerID.id}))
		e.timeWaitForPackets()
		return
	}
	e.transaction = e.m.config.Rand.Uint64()
	e.sendUntilAnswered(dreqSent, e.wrap(&mad.DREQ{LocalID: e.id, RemoteID: e.peerID.id, RemoteQPN: e.qp.DestQPN}))
}

func (m *Machine) handleDREQ(d Datagram, dreq *mad.DREQ) {
	drep := &mad.DREP{LocalID: dreq.RemoteID, RemoteID: dreq.LocalID}
	e := m.connection(d, dreq.RemoteID, dreq.LocalID)
	if e == nil || e.state == timeWait { // our DREP was lost, or we have restarted
		m.count(Duplicate, d.Local, d.MAD)
		m.reply(d, drep)
		return
	}
	if dreq.RemoteQPN != e.qpn {
		return
	}
	switch e.state {
	case repSent: // the RTU was lost, but only a connected peer disconnects
		e.establish()
		fallthrough
	case established:
		// The owner has until the peer's first resend to stop its QP. After that, handleTimeout sends the DREP.
		e.transaction = d.MAD.TransactionID
		e.awaitOwner(dreqReceived, e.interval, Event{Kind: Disconnected})
	case dreqSent: // both sides disconnected at once
		m.reply(d, drep)
		e.disconnected()
	}
}

func (m *Machine) handleDREP(d Datagram, drep *mad.DREP) {
	if e := m.connection(d, drep.RemoteID, drep.LocalID); e != nil && e.state == dreqSent {
		e.disconnected()
	}
}

func (e *Endpoint) disconnected() {
	e.timeWaitForPackets()
	e.emit(Event{Kind: Disconnected})
}
