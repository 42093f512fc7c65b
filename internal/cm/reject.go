package cm

import (
	"cmp"
	"encoding/binary"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A REJ ends a handshake at any step. The owner sends one with Reject, and a
// timeout or Close with giveUp. handleREJ reports the peer's, unless it names a
// smaller path MTU, which is then tried.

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
	e := m.addressee(d, rej.RemoteID)
	if e == nil || e.state != reqSent {
		// Only a peer that has heard nothing from us leaves our ID out.
		e = m.byPeerID[peerID{addr: d.Remote, id: rej.LocalID}]
		if e == nil || rej.RemoteID != 0 && rej.RemoteID != e.id || rej.Subject == mad.SubjectREQ && rej.Reason != mad.ReasonTimeout {
			return
		}
	}
	switch e.state {
	case reqSent:
		if mtu := mad.MTU(rej.Info[0] >> 4).Bytes(); rej.Reason == mad.ReasonInvalidMTU && rej.InfoLen > 0 && mtu != 0 && mtu < e.qp.MTU {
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
