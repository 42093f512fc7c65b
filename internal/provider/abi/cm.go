package abi

import (
	"encoding/binary"
	"net/netip"
)

// A CMCommand is the number of a command written to the rdma_cm device.
type CMCommand uint32

// The commands of the rdma_cm device.
const (
	CMCreateID CMCommand = iota
	CMDestroyID
	CMBindIP
	CMResolveIP
	CMResolveRoute
	CMQueryRoute
	CMConnect
	CMListen
	CMAccept
	CMReject
	CMDisconnect
	CMInitQPAttr
	CMGetEvent
	CMGetOption
	CMSetOption
	CMNotify
	CMJoinIPMulticast
	CMLeaveMulticast
	CMMigrateID
	CMQuery
	CMBind
	CMResolveAddr
	CMJoinMulticast
	CMResolveService
	CMWriteEvent
)

// CMHeader is rdma_ucm_cmd_hdr. In bytes of request follow it. A request that
// has a Response field points there at Out bytes for the answer.
type CMHeader struct {
	Command CMCommand
	In, Out uint16
}

// SockAddr is a sockaddr_in6, or a sockaddr_in in the same space.
type SockAddr [28]byte

// Linux's address families.
const (
	familyUnspecified = 0
	familyIPv4        = 2
	familyIPv6        = 10
)

// AddrPort returns the address, which is the zero value for AF_UNSPEC. It
// reports false for a family other than IP.
func (s SockAddr) AddrPort() (netip.AddrPort, bool) {
	port := binary.BigEndian.Uint16(s[2:])
	switch binary.NativeEndian.Uint16(s[:]) {
	case familyUnspecified:
		return netip.AddrPort{}, true
	case familyIPv4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(s[4:])), port), true
	case familyIPv6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(s[8:])), port), true
	}
	return netip.AddrPort{}, false
}

// SockAddrOf is the inverse of [SockAddr.AddrPort].
func SockAddrOf(a netip.AddrPort) (s SockAddr) {
	switch {
	case a.Addr().Is4():
		binary.NativeEndian.PutUint16(s[:], familyIPv4)
		copy(s[4:], a.Addr().AsSlice())
	case a.Addr().Is6():
		binary.NativeEndian.PutUint16(s[:], familyIPv6)
		copy(s[8:], a.Addr().AsSlice())
	}
	binary.BigEndian.PutUint16(s[2:], a.Port())
	return s
}

// CreateID is rdma_ucm_create_id.
type CreateID struct {
	UserHandle uint64
	Response   uint64
	PortSpace  uint16
	QPType     uint8
	_          [5]byte
}

// IDRequest is a request about one ID that expects a response:
// rdma_ucm_destroy_id, _query, _init_qp_attr and _migrate_id.
type IDRequest struct {
	Response uint64
	ID       uint32
	Arg      uint32 // the QP state, or the descriptor that the ID is leaving
}

// IDValue is a request about one ID with one number:
// rdma_ucm_resolve_route, _listen and _notify.
type IDValue struct{ ID, Value uint32 }

// BindIP is rdma_ucm_bind_ip.
type BindIP struct {
	_    uint64
	Addr SockAddr
	ID   uint32
}

// ResolveIP is rdma_ucm_resolve_ip.
type ResolveIP struct {
	Src, Dst SockAddr
	ID       uint32
	Timeout  int32 // in milliseconds
}

// A SockAddrStorage holds an address of any family.
type SockAddrStorage struct {
	SockAddr
	_ [100]byte
}

// Bind is rdma_ucm_bind.
type Bind struct {
	ID   uint32
	_    uint32 // the address's size
	Addr SockAddrStorage
}

// ResolveAddr is rdma_ucm_resolve_addr.
type ResolveAddr struct {
	ID       uint32
	Timeout  int32
	_        uint64 // the addresses' sizes
	Src, Dst SockAddrStorage
}

// JoinMulticast is rdma_ucm_join_mcast.
type JoinMulticast struct {
	Response   uint64
	UserHandle uint64
	ID         uint32
	_          uint32 // the address's size, and the kind of member
	Addr       SockAddrStorage
}

// What CMQuery can ask for.
const (
	QueryAddr = iota
	QueryPath
	QueryGID
)

// Addresses is rdma_ucm_query_addr_resp without its last fields, as Route is.
type Addresses[Addr SockAddrStorage | SockAddrIB] struct {
	NodeGUID         [8]byte
	Port             uint8
	_                uint8
	PKey             [2]byte
	SrcSize, DstSize uint16
	Src, Dst         Addr
}

// SockAddrIB is a sockaddr_storage that holds a sockaddr_ib, of which librdmacm reads only the GID.
type SockAddrIB struct {
	_   [8]byte
	GID [16]byte
	_   [104]byte
}

// Paths is rdma_ucm_query_path_resp with one ib_path_rec_data, whose record is as on the wire.
type Paths struct {
	Count        uint32
	_            [5]uint32
	DGID, SGID   [16]byte
	_            uint32 // LIDs
	FlowLabel    [3]byte
	HopLimit     uint8
	TrafficClass uint8
	Reversible   uint8 // in the top bit
	PKey         [2]byte
	_            uint16
	MTU          uint8
	_            [9]byte
}

// PathRecord is ib_user_path_rec.
type PathRecord struct {
	DGID, SGID             [16]byte
	_                      [2]uint32 // LIDs, raw traffic
	FlowLabel              [4]byte
	Reversible             uint32
	MTU                    uint32
	PKey                   [2]byte
	HopLimit               uint8
	TrafficClass           uint8
	NumPaths               uint8
	SL                     uint8
	MTUSelector            uint8
	RateSelector           uint8
	Rate                   uint8
	PacketLifetimeSelector uint8
	PacketLifetime         uint8
	_                      uint8
}

// Route is rdma_ucm_query_route_resp without its last fields. Left alone,
// they tell librdmacm to find the device by its GUID.
type Route struct {
	NodeGUID [8]byte
	Path     PathRecord
	_        PathRecord
	Src, Dst SockAddr
	NumPaths uint32
	Port     uint8
	_        [3]byte
}

// ConnParam is rdma_ucm_conn_param.
type ConnParam struct {
	QPN                uint32
	QKey               uint32
	PrivateData        [256]byte
	PrivateDataLen     uint8
	SRQ                uint8
	ResponderResources uint8
	InitiatorDepth     uint8
	FlowControl        uint8
	RetryCount         uint8
	RNRRetryCount      uint8
	Valid              uint8
}

// UDParam is rdma_ucm_ud_param.
type UDParam struct {
	QPN            uint32
	QKey           uint32
	AH             AHAttr
	PrivateData    [256]byte
	PrivateDataLen uint8
	_              [7]byte
}

// ECE is rdma_ucm_ece.
type ECE struct{ VendorID, Options uint32 }

// Connect is rdma_ucm_connect.
type Connect struct {
	Param ConnParam
	ID    uint32
	_     uint32
	ECE   ECE
}

// Accept is rdma_ucm_accept.
type Accept struct {
	UserHandle uint64
	Connect
}

// Reject is rdma_ucm_reject.
type Reject struct {
	ID             uint32
	PrivateDataLen uint8
	Reason         uint8
	_              [2]byte
	PrivateData    [256]byte
}

// InitQPAttrResp is ib_uverbs_qp_attr.
type InitQPAttrResp struct {
	Mask              uint32
	State             uint32
	_                 uint32 // current state
	PathMTU           uint32
	_                 uint32 // migration state
	QKey              uint32
	RecvPSN           uint32
	SendPSN           uint32
	DestQPN           uint32
	Access            uint32
	AH                AHAttr
	_                 AHAttr
	_                 QPCaps
	PKeyIndex         uint16
	_                 [4]byte // alternate path, draining
	MaxReadAtomic     uint8
	MaxDestReadAtomic uint8
	MinRNRTimer       uint8
	Port              uint8
	Timeout           uint8
	RetryCount        uint8
	RNRRetry          uint8
	_                 [7]byte
}

// GetEvent is rdma_ucm_get_event.
type GetEvent struct{ Response uint64 }

// CMEvent is rdma_ucm_event_resp.
type CMEvent struct {
	UserHandle uint64
	ID         uint32
	Type       uint32
	Status     int32
	Param      [304]byte // a ConnParam or a UDParam
	_          uint32
	ECE        ECE
}

// The events that come from the device itself, not from the CM protocol.
const (
	EventAddrResolved  = 0
	EventAddrError     = 1
	EventRouteResolved = 2
	EventDeviceRemoval = 11
	EventMulticastJoin = 12
	EventUser          = 18
	EventInternal      = 19 // librdmacm's own
)

// WriteEvent is the start of rdma_ucm_write_cm_event.
type WriteEvent struct {
	ID     uint32
	_      uint32
	Type   uint32
	Status int32
	Arg    [8]byte
}

// A CMState is the kernel's rdma_cm_state, which netlink shows.
type CMState uint8

// The states that an ID on a device can be seen in.
const (
	CMAddrQuery     CMState = 1
	CMAddrResolved  CMState = 2
	CMRouteResolved CMState = 4
	CMConnected     CMState = 5
	CMDisconnected  CMState = 6
	CMAddrBound     CMState = 7
	CMListening     CMState = 8
)

// SetOption is rdma_ucm_set_option.
type SetOption struct {
	Value uint64 // a pointer
	ID    uint32
	Level uint32
	Name  uint32
	Len   uint32
}

// Values for SetOption.Level and Name.
const (
	OptionLevelID = 0

	OptionTOS        = 0
	OptionReuseAddr  = 1
	OptionAFOnly     = 2
	OptionAckTimeout = 3
)

// JoinIPMulticast is rdma_ucm_join_ip_mcast.
type JoinIPMulticast struct {
	Response   uint64
	UserHandle uint64
	Addr       SockAddr
	ID         uint32
}
