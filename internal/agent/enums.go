package agent

import (
	"github.com/gorxe/gorxe/qp"
)

// What libibverbs has, and package qp has not.
const (
	// AccessRemote is the remote rights that every device knows.
	AccessRemote = qp.RemoteWrite | qp.RemoteRead | qp.RemoteAtomic
	// SendInline has a request's data copied when it is posted.
	SendInline qp.SendFlags = 1 << 3
)

// MWType is ibv_mw_type.
type MWType uint8

// Window types.
const (
	MWType1 MWType = 1
	MWType2 MWType = 2
)

// SRQMask is a set of ibv_srq_attr_mask.
type SRQMask uint8

// The attributes of an SRQ that can change.
const (
	SRQMaxWR SRQMask = 1 << iota
	SRQLimit
)

// CMEventKind says what happened to a connection.
type CMEventKind uint8

// Connection events.
const (
	CMNone CMEventKind = iota
	CMConnectRequest
	CMEstablished
	CMRejected
	CMUnreachable // the peer never answered
	CMDisconnected
	CMError
)

func (k CMEventKind) String() string {
	return map[CMEventKind]string{
		CMNone: "no event", CMConnectRequest: "CONNECT_REQUEST", CMEstablished: "ESTABLISHED", CMRejected: "REJECTED",
		CMUnreachable: "UNREACHABLE", CMDisconnected: "DISCONNECTED", CMError: "CONNECT_ERROR",
	}[k]
}
