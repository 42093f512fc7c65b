//go:build linux && (amd64 || arm64)

package check

import (
	"net/netip"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// This file finds the processes between which a message of the connection manager passes. All such
// messages go from QP1 to QP1, so only their communication IDs tell.

// A commID names one end of a handshake anywhere.
type commID struct {
	addr netip.Addr
	id   mad.CommID
}

// A handshake is a connection, as one of its ends sees it.
type handshake struct{ own, peer *timeline.Rail }

// A cmMessage is what a message shares with its resends.
type cmMessage struct {
	from        *timeline.Rail
	attribute   mad.Attribute
	transaction uint64
}

// handshakeOf begins the record if need be: a REQ may be drawn before either end is known.
func (c *Checker) handshakeOf(end commID, peer netip.Addr) handshake {
	h, known := c.handshakes.get(end)
	if !known {
		h = handshake{c.railAt(end.addr), c.railAt(peer)}
		c.handshakes.put(end, h)
	}
	return h
}

// CMConnecting is told that rdma_connect has begun a handshake.
func (c *Checker) CMConnecting(call Call, e *cm.Endpoint) {
	if c.timeline == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	own, _ := e.CommIDs()
	h := c.handshakeOf(commID{e.LocalAddr().Addr(), own}, e.RemoteAddr().Addr())
	c.timeline.Place(h.own, timeline.Rail{Process: call.stack.Process()})
}

// CMRequested is told that a request has made e, and of the rdma_listen that let it in.
func (c *Checker) CMRequested(listen Call, e *cm.Endpoint) {
	if c.timeline == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	own, peer := e.CommIDs()
	active := c.handshakeOf(commID{e.RemoteAddr().Addr(), peer}, e.LocalAddr().Addr())
	listener := listen.stack.Process()
	c.timeline.Place(active.peer, timeline.Rail{Process: listener, Second: listener == active.own.Process})
	c.handshakes.put(commID{e.LocalAddr().Addr(), own}, handshake{active.peer, active.own})
}

func (c *Checker) drawCMPacket(e packet.Envelope, p *packet.Packet, roce []byte, fate timeline.Fate) {
	m, _ := mad.Parse(p.Payload) // one that is malformed has no IDs
	local, remote := commIDsOf(m.Message)
	var from, to *timeline.Rail
	if h, known := c.handshakes.get(commID{e.Dst, remote}); known {
		from = h.peer
		to = h.own
	} else if local != 0 {
		h = c.handshakeOf(commID{e.Src, local}, e.Dst)
		from = h.own
		to = h.peer
	} else {
		from = c.railAt(e.Src)
		to = c.railAt(e.Dst)
	}
	step := timeline.Packet(from, to, e, p, roce).With(fate)
	if m.Message != nil {
		message := cmMessage{from, m.Message.Attribute(), m.TransactionID}
		if _, seen := c.cmMessages.get(message); seen {
			markRepeat(&step, sentAgain)
		}
		c.cmMessages.put(message, struct{}{})
	}
	c.timeline.Add(nil, step)
}

// commIDsOf returns the IDs of a message's sender and receiver. One that it does not have is 0.
func commIDsOf(message mad.Message) (local, remote mad.CommID) {
	switch m := message.(type) {
	case *mad.REQ:
		return m.LocalID, 0
	case *mad.MRA:
		return m.LocalID, m.RemoteID
	case *mad.REJ:
		return m.LocalID, m.RemoteID
	case *mad.REP:
		return m.LocalID, m.RemoteID
	case *mad.RTU:
		return m.LocalID, m.RemoteID
	case *mad.DREQ:
		return m.LocalID, m.RemoteID
	case *mad.DREP:
		return m.LocalID, m.RemoteID
	case *mad.SIDRREQ:
		return m.RequestID, 0
	case *mad.SIDRREP:
		return 0, m.RequestID
	}
	return 0, 0
}
