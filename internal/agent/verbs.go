// Package agent drives an RDMA device by remote control. [Verbs] is libibverbs
// with handles for pointers; a [Server] offers any implementation of it over
// TCP, and [Dial] returns the same interface at the other end. One test body can
// therefore drive a NIC, kernel rxe or gorxe itself.
//
// A call goes from the client's method (client_verbs.go) through exchange
// (client.go) and the protocol of protocol.go to serveCalls (server.go), which
// makes it on a backend: package native for gorxe, or ibverbs for any other device.
//
// Values are those of package qp, whose numbers are libibverbs'. A path's SourceIndex
// counts in Device.Addrs, a QP's port is always the session's, and a completion says
// no more than ibv_wc does.
package agent

import (
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// Verbs is one session with one port of a device. Each method is the libibverbs
// call of the same name unless it says otherwise. An operation that the device
// or its library lacks fails with an error that matches [errors.ErrUnsupported].
// A session is for one goroutine at a time.
type Verbs interface {
	// QueryDevice describes the device, its port and the port's RoCEv2 addresses.
	QueryDevice() (Device, error)

	AllocPD() (PD, error)

	// RegMR allocates zeroed memory and registers it. The memory outlives
	// DeregMR, so that a test can see that nothing touched it afterwards.
	RegMR(pd PD, spec MRSpec) (MR, error)
	// ReregMR changes a region's protection domain and access.
	ReregMR(mr MRHandle, pd PD, access qp.Access) (MR, error)
	DeregMR(mr MRHandle) error
	// WriteMemory and ReadMemory reach a region's memory as its owner would, without the device.
	WriteMemory(mr MRHandle, offset int, data []byte) error
	ReadMemory(mr MRHandle, offset, length int) ([]byte, error)

	AllocMW(pd PD, kind MWType) (MW, error)
	// BindMW binds a window of type 1, using the ID, Flags and Bind of wr, and
	// returns its new key. A window of type 2 is bound by posting qp.BindWindow.
	BindMW(q QPHandle, wr SendWR) (packet.Key, error)

	CreateCQ(entries int) (CQ, error)
	// PollCQ returns count completions, or fewer once wait has passed.
	PollCQ(cq CQ, count int, wait time.Duration) ([]qp.Completion, error)
	ReqNotifyCQ(cq CQ, solicitedOnly bool) error
	// GetCQEvent reports whether the notification asked for came within wait.
	GetCQEvent(cq CQ, wait time.Duration) (bool, error)

	CreateSRQ(pd PD, attr SRQAttr) (SRQ, error)
	ModifySRQ(srq SRQ, attr SRQAttr, mask SRQMask) error
	PostSRQRecv(srq SRQ, wrs []RecvWR) error

	CreateAH(pd PD, path qp.Path) (AH, error)
	AttachMulticast(q QPHandle, group netip.Addr) error
	DetachMulticast(q QPHandle, group netip.Addr) error

	CreateQP(pd PD, spec QPSpec) (QP, error)
	ModifyQP(q QPHandle, attr qp.Attr, mask qp.AttrMask) error
	QueryQP(q QPHandle) (qp.Attr, error)
	DestroyQP(q QPHandle) error
	PostSend(q QPHandle, wrs []SendWR) error
	PostRecv(q QPHandle, wrs []RecvWR) error

	// GetAsyncEvents returns the events that are pending, waiting up to wait for the first.
	GetAsyncEvents(wait time.Duration) ([]Event, error)

	// The calls from here on are librdmacm's, for RC queue pairs. The QP comes
	// from CreateQP and is in RESET or INIT; the connection manager takes it to RTS.
	// Listen makes connection requests to addr arrive as CMConnectRequest events.
	Listen(addr netip.AddrPort, backlog int) (CMID, error)
	// Connect sends a request and returns; an event tells how it ended. The
	// reply may go unanswered until GetCMEvent is called.
	Connect(q QPHandle, local netip.Addr, remote netip.AddrPort, params ConnParams) (CMID, error)
	Accept(request CMID, q QPHandle, params ConnParams) error
	Reject(request CMID, privateData []byte) error
	// Disconnect starts a disconnection, or answers the peer's.
	Disconnect(id CMID) error
	// GetCMEvent returns the next event, or one of kind CMNone once wait has passed.
	GetCMEvent(wait time.Duration) (CMEvent, error)

	// Close frees everything that the session made.
	Close() error
}

// The handles of a session's objects. No handle is 0.
//
//nolint:revive // one comment serves them all
type (
	PD       uint32 // a protection domain
	MRHandle uint32 // a memory region
	MWHandle uint32 // a memory window
	CQ       uint32 // a completion queue
	SRQ      uint32 // a shared receive queue
	AH       uint32 // an address handle
	QPHandle uint32 // a queue pair
	CMID     uint32 // a listener, a connection request or a connection
)

// Device describes a device and the port in use.
type Device struct {
	Name              string
	Addrs             []netip.Addr // the port's RoCEv2 GIDs, with IPv4 unmapped
	ActiveMTU         int          // in bytes
	MaxSGE            int
	MaxInitiatorDepth int
	MaxResponderDepth int
	MaxSRQ            int
	Atomics           bool
	WindowsType1      bool
	WindowsType2      bool
}

// MRSpec describes a region to allocate.
type MRSpec struct {
	Length  int
	Access  qp.Access
	IOVA    uint64 // the address of the first byte, if HasIOVA
	HasIOVA bool
}

// MR is a registered region.
type MR struct {
	Handle     MRHandle
	Addr       uint64
	Length     int
	LKey, RKey packet.Key
}

// SGE names length bytes of the region, from offset on.
func (m MR) SGE(offset, length int) qp.SGE {
	return qp.SGE{Addr: m.Addr + uint64(offset), Length: uint32(length), LKey: m.LKey}
}

// MW is a memory window and its first key.
type MW struct {
	Handle MWHandle
	RKey   packet.Key
}

// SRQAttr is ibv_srq_attr.
type SRQAttr struct{ MaxWR, MaxSGE, Limit int }

// QPSpec is ibv_qp_init_attr.
type QPSpec struct {
	Type           qp.Type
	SendCQ, RecvCQ CQ
	SRQ            SRQ
	qp.Capacity
	SignalAll bool
}

// QP is a queue pair and its number.
type QP struct {
	Handle QPHandle
	QPN    packet.QPN
}

// RecvWR is ibv_recv_wr.
type RecvWR struct {
	ID   uint64
	SGEs []qp.SGE
}

// SendWR is ibv_send_wr.
type SendWR struct {
	ID     uint64
	Opcode qp.Op
	Flags  qp.SendFlags
	SGEs   []qp.SGE

	RemoteAddr    uint64
	RKey          packet.Key
	Imm           uint32 // as a number: big-endian on the wire
	InvalidateKey packet.Key
	CompareAdd    uint64
	Swap          uint64
	AtomicWrite   [8]byte // what an ATOMIC WRITE stores; it takes no SGEs
	FlushLength   uint32  // how much a FLUSH makes globally visible

	AH         AH // UD only, as are the next two
	RemoteQPN  packet.QPN
	RemoteQKey packet.QKey

	Bind Bind
}

// Bind places a window over part of a region.
type Bind struct {
	MW     MWHandle
	MR     MRHandle
	Addr   uint64
	Length uint64
	Access qp.Access
	RKey   packet.Key // type 2 only: the window's key with a low byte of the caller's choice
}

// Event is ibv_async_event. At most one of the handles is set.
type Event struct {
	Kind qp.EventKind
	QP   QPHandle
	CQ   CQ
	SRQ  SRQ
}

// ConnParams is rdma_conn_param.
type ConnParams struct {
	PrivateData        []byte
	ResponderResources uint8
	InitiatorDepth     uint8
	RetryCount         uint8
	RNRRetry           uint8
}

// CMEvent is rdma_cm_event.
type CMEvent struct {
	Kind     CMEventKind
	ID       CMID
	Listener CMID       // of a CMConnectRequest
	Reason   int        // of CMRejected: the reason code in the REJ
	Params   ConnParams // the peer's, as they apply to this end; private data may be padded
}
