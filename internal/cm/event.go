package cm

import (
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// An EventKind says what happened. The numbers are those of enum rdma_cm_event_type.
type EventKind uint8

// The events.
const (
	// ConnectRequest brings a new endpoint from a listener. Answer with Accept or Reject.
	ConnectRequest EventKind = 4
	// ConnectResponse means that the peer accepted. Answer with Confirm or Reject.
	ConnectResponse EventKind = 5
	// Unreachable means that an answer did not come in time, from the peer or
	// from the endpoint's owner; or that a lookup failed, if SIDRStatus is set.
	Unreachable EventKind = 7
	Rejected    EventKind = 8
	// Established goes to the passive side of a connection, and to the active side of a lookup.
	Established EventKind = 9
	// Disconnected comes once, whichever side began. Answer with Disconnect.
	Disconnected EventKind = 10
	// TimeWaitExit means that no packet of the connection is left in the network,
	// so its QP may be used again.
	TimeWaitExit EventKind = 15
)

// An Event tells the owner of an endpoint what has happened to it.
type Event struct {
	Kind     EventKind
	Endpoint *Endpoint
	Listener *Endpoint // for ConnectRequest

	// Peer is what the peer sent, with private data at its full padded length.
	// As in librdmacm, the depths are swapped: ResponderResources is what
	// the peer asks of this side.
	Peer Params

	Reason     mad.Reason     // for Rejected
	SIDRStatus mad.SIDRStatus // for Unreachable
	TimedOut   bool           // for Unreachable and Disconnected
}

// Params is one side's half of a handshake: librdmacm's rdma_conn_param.
type Params struct {
	QPN         packet.QPN
	QKey        packet.QKey // UD only; zero in Accept means DefaultQKey
	PrivateData []byte

	ResponderResources uint8
	InitiatorDepth     uint8
	RetryCount         uint8 // for both QPs; only the active side's value counts
	RNRRetryCount      uint8 // for the peer's QP
	FlowControl        bool
	SRQ                bool
	ECE                ECE
}

// ECE is a vendor's options for enhanced connection establishment. They are passed on unread.
type ECE struct {
	VendorID uint32 // 24 bits
	Options  uint32
}

// DefaultQKey is the Q_Key that RDMA CM gives to UD queue pairs.
const DefaultQKey packet.QKey = 0x01234567

// The most private data that each call takes, in bytes.
const (
	MaxConnectData     = len(mad.REQ{}.PrivateData) - mad.IPHeaderLen
	MaxAcceptData      = len(mad.REP{}.PrivateData)
	MaxRejectData      = len(mad.REJ{}.PrivateData)
	MaxLookupData      = len(mad.SIDRREQ{}.PrivateData) - mad.IPHeaderLen // Connect on a UD endpoint
	MaxLookupReplyData = len(mad.SIDRREP{}.PrivateData)                   // Accept or Reject on one
)

// CheckPrivateData refuses private data that is longer than limit.
func CheckPrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return errs.Invalidf("%d bytes of private data, but this message holds %d; send the rest once connected", len(data), limit)
	}
	return nil
}
