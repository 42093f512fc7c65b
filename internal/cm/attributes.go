package cm

import (
	"cmp"
	"net/netip"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// The values that Linux assumes for a RoCE path, and the ACK delay that its rxe announces.
const (
	hopLimit                   = 64
	packetLifetime mad.Timeout = 16 // 268 ms
	ackDelay       mad.Timeout = 15 // 134 ms
)

// A Path is the route to the peer.
type Path struct {
	Local, Remote netip.Addr
	MTU           int
	TrafficClass  uint8
	HopLimit      uint8
	FlowLabel     uint32
}

// QPAttributes is what the handshake has settled so far about this side's QP, under
// the names of qp.Attr. The kernel also sets the minimum RNR timer to code 0.
type QPAttributes struct {
	// For INIT. A QP that is not connected yet allows nothing.
	Access qp.Access
	QKey   packet.QKey // UD only

	// For RTR. Path is set from Resolve on; the rest once HasPeer is.
	HasPeer bool
	Path
	DestQPN        packet.QPN
	RecvPSN        packet.PSN
	ResponderDepth uint8

	// For RTS.
	SendPSN        packet.PSN
	InitiatorDepth uint8
	Timeout        mad.Timeout
	RetryCount     uint8
	RNRRetry       uint8
}

// QPAttributes returns the values for the endpoint's QP. Between a
// ConnectRequest and Accept, the depths are those that the peer asked for.
func (e *Endpoint) QPAttributes() QPAttributes {
	a := e.qp
	switch e.state {
	case reqReceived, repSent, repReceived, established:
		a.HasPeer = true
		fallthrough
	case reqSent:
		a.Access = qp.RemoteWrite
		if a.ResponderDepth > 0 {
			a.Access |= qp.RemoteRead | qp.RemoteAtomic
		}
	}
	if e.transport == packet.UD {
		a.QKey = DefaultQKey
	}
	if e.HasACKTimeout {
		a.Timeout = e.ACKTimeout
	}
	return a
}

// planPath sets the active side's path.
func (e *Endpoint) planPath() {
	e.qp.Path = Path{
		Local: e.local.Addr(), Remote: e.remote.Addr(), MTU: e.maxMTU(e.local.Addr()),
		TrafficClass: cmp.Or(e.TrafficClass, e.m.config.TrafficClass), HopLimit: hopLimit,
		// Devices derive the UDP source port from the label, which spreads connections over equal routes.
		FlowLabel: (uint32(e.local.Port())*31 + uint32(e.remote.Port())) & 0xfffff,
	}
	e.qp.Timeout = packetLifetime + 1 // there and back
	if e.HasACKTimeout {
		e.qp.Timeout = e.ACKTimeout
	}
}

func (e *Endpoint) maxMTU(local netip.Addr) int {
	most := e.m.deviceAt(local).MTU
	return mad.MTUOf(min(most, cmp.Or(e.MTU, most))).Bytes()
}

// sumOf returns the code nearest to the sum of two times. Each code stands for twice the time of the one before.
func sumOf(a, b mad.Timeout) mad.Timeout {
	longer := max(a, b)
	if longer-min(a, b) <= 1 {
		longer++
	}
	return min(longer, 31)
}

// applyPeerParams records the peer's half of the handshake. Its depths are already swapped to this side's view.
func (e *Endpoint) applyPeerParams(peer Params, psn packet.PSN) {
	e.qp.DestQPN = peer.QPN
	e.qp.SendPSN = psn
	e.qp.RNRRetry = peer.RNRRetryCount
	e.qp.ResponderDepth = min(peer.ResponderResources, e.m.config.MaxDepth)
	e.qp.InitiatorDepth = min(peer.InitiatorDepth, e.m.config.MaxDepth)
}

// applyOwnParams checks and records this side's half of the handshake.
func (e *Endpoint) applyOwnParams(p Params, dataLimit int) error {
	if err := CheckPrivateData(p.PrivateData, dataLimit); err != nil {
		return err
	}
	if depth := max(p.ResponderResources, p.InitiatorDepth); depth > e.m.config.MaxDepth {
		return errs.Invalidf("a READ depth of %d, but the device allows %d", depth, e.m.config.MaxDepth)
	}
	e.qpn = p.QPN & packet.MulticastQPN
	e.qp.ResponderDepth = p.ResponderResources
	e.qp.InitiatorDepth = p.InitiatorDepth
	return nil
}
