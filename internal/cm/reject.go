package cm

import (
	"cmp"
	"encoding/binary"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A REJ ends a handshake at any step. The owner sends one with Reject, and a timeout or Close sends one with giveUp.
// handleREJ reports the peer's REJ, unless that asks for a smaller path MTU: then it sends the REQ again with that MTU.

// Reject answers a ConnectRequest or a ConnectResponse with a refusal. A reason
// of zero means mad.ReasonConsumer.
func (e *Endpoint) Reject(reason mad.Reason, privateData []byte) error {
	switch e.state {
	case reqReceived, repSent, repReceived, sidrReceived:
	default:
		return e.wrongState("reject")
	}
	limit := MaxRejectData
	if e.transport == packet.UD {
		limit = MaxLookupReplyData
	}
	if err := CheckPrivateData(privateData, limit); err != nil {
		return err
	}
	e.reject(cmp.Or(reason, mad.ReasonConsumer), privateData)
	return nil
}

func (e *Endpoint) reject(reason mad.Reason, privateData []byte) {
	if e.state == sidrReceived {
		e.sendSIDRREP(mad.SIDRRejected, Params{PrivateData: privateData})
		return
	}
	rej := &mad.REJ{LocalID: e.id, RemoteID: e.peerID.id, Subject: mad.SubjectOther, Reason: reason}
	copy(rej.PrivateData[:], privateData)
	if reason == mad.ReasonTimeout { // the sender may not know the peer's ID, so it names itself
		rej.InfoLen = uint8(len(binary.BigEndian.AppendUint64(rej.Info[:0], e.guid())))
	}
	switch e.state {
	case reqReceived:
		rej.Subject = mad.SubjectREQ
		e.timeWaitForResends(e.request.Message.(*mad.REQ).RemoteResponseTimeout)
	case repReceived:
		rej.Subject = mad.SubjectREP
		e.timeWaitForResends(cmp.Or(e.ResponseTimeout, defaultResponseTimeout))
	case repSent:
		e.timeWaitForPackets()
	default:
		e.finish()
	}
	e.sendAndKeep(e.wrap(rej))
}

// giveUp abandons a handshake, so that the peer can free what it holds.
func (e *Endpoint) giveUp() { e.reject(mad.ReasonTimeout, nil) }

func (m *Machine) handleREJ(d Datagram, rej *mad.REJ) {
	e := m.rejected(d, rej)
	if e == nil {
		return
	}
	switch e.state {
	case reqSent:
		if mtu := suggestedMTU(rej); mtu != 0 && mtu < e.qp.MTU {
			e.qp.MTU = mtu // the QP is not in RTR yet, so its owner need not know
			e.sendREQ(*e.last.Message.(*mad.REQ), e.last.Modifier)
			return
		}
		e.finish()
	case reqReceived, repSent, repReceived, established:
		e.timeWaitForPackets()
	case dreqSent:
		e.disconnected()
		return
	default:
		return
	}
	e.emit(Event{Kind: Rejected, Reason: rej.Reason, Peer: Params{PrivateData: rej.PrivateData[:]}})
}

// rejected returns the endpoint that a REJ is for, or nil.
func (m *Machine) rejected(d Datagram, rej *mad.REJ) *Endpoint {
	if e := m.addressee(d, rej.RemoteID); e != nil && e.state == reqSent {
		return e
	}
	e := m.byPeerID[peerID{addr: d.Remote, id: rej.LocalID}]
	namesAnother := e != nil && rej.RemoteID != 0 && rej.RemoteID != e.id // a peer that has heard nothing from us sends 0
	answersOldREQ := rej.Subject == mad.SubjectREQ && rej.Reason != mad.ReasonTimeout
	if namesAnother || answersOldREQ {
		return nil
	}
	return e
}

// suggestedMTU returns the path MTU that a REJ says its sender would accept, or 0.
func suggestedMTU(rej *mad.REJ) int {
	if rej.Reason != mad.ReasonInvalidMTU || rej.InfoLen == 0 {
		return 0
	}
	return mad.MTU(rej.Info[0] >> 4).Bytes()
}
