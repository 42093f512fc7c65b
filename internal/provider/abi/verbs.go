package abi

// A Command is the number of a classic verbs command.
type Command uint32

// The commands that the rxe provider issues.
const (
	CmdGetContext        Command = 0
	CmdQueryDevice       Command = 1
	CmdQueryPort         Command = 2
	CmdAllocPD           Command = 3
	CmdDeallocPD         Command = 4
	CmdCreateAH          Command = 5
	CmdDestroyAH         Command = 8
	CmdRegMR             Command = 9
	CmdReregMR           Command = 11
	CmdDeregMR           Command = 13
	CmdAllocMW           Command = 14
	CmdDeallocMW         Command = 16
	CmdCreateCompChannel Command = 17
	CmdCreateCQ          Command = 18
	CmdResizeCQ          Command = 19
	CmdDestroyCQ         Command = 20
	CmdReqNotifyCQ       Command = 23
	CmdCreateQP          Command = 24
	CmdQueryQP           Command = 25
	CmdModifyQP          Command = 26
	CmdDestroyQP         Command = 27
	CmdPostSend          Command = 28
	CmdAttachMulticast   Command = 30
	CmdDetachMulticast   Command = 31
	CmdCreateSRQ         Command = 32
	CmdModifySRQ         Command = 33
	CmdQuerySRQ          Command = 34
	CmdDestroySRQ        Command = 35
	CmdOpenXRCD          Command = 37
	CmdCreateXSRQ        Command = 39

	// Extended marks the form of a command whose structures can grow.
	Extended Command = 1 << 31
)

// Most requests below open with a blank word. It is the response pointer of
// the write interface, which INVOKE_WRITE replaces with an attribute.

// Empty is a request that holds only a response pointer.
type Empty struct{ _ uint64 }

// Handle is a request or response that holds only a handle or a descriptor.
type Handle struct{ Handle uint32 }

// Object is a request about one object that expects a response.
type Object struct {
	_      uint64
	Handle uint32
	_      uint32
}

// EventsReported says how many events the program has read for an object
// that is going away. The library waits until as many have been acknowledged.
type EventsReported struct{ Count uint32 }

// GetContextResp is ib_uverbs_get_context_resp.
type GetContextResp struct {
	AsyncFD        uint32
	NumCompVectors uint32
}

// DeviceAttr is ib_uverbs_query_device_resp.
type DeviceAttr struct {
	FirmwareVersion     uint64
	NodeGUID            [8]byte
	SysImageGUID        [8]byte
	MaxMRSize           uint64
	PageSizeCap         uint64
	VendorID            uint32
	VendorPartID        uint32
	HardwareVersion     uint32
	MaxQP               uint32
	MaxQPWR             uint32
	CapFlags            uint32
	MaxSGE              uint32
	MaxSGERead          uint32
	MaxCQ               uint32
	MaxCQE              uint32
	MaxMR               uint32
	MaxPD               uint32
	MaxQPReadAtomic     uint32
	_                   uint32 // reliable datagrams
	MaxResReadAtomic    uint32
	MaxQPInitReadAtomic uint32
	_                   uint32 // reliable datagrams
	AtomicCap           uint32
	_                   [2]uint32 // reliable datagrams
	MaxMW               uint32
	_                   [2]uint32 // raw QPs
	MaxMcastGroups      uint32
	MaxMcastQPAttach    uint32
	MaxTotalMcastAttach uint32
	MaxAH               uint32
	_                   [2]uint32 // FMRs
	MaxSRQ              uint32
	MaxSRQWR            uint32
	MaxSRQSGE           uint32
	MaxPKeys            uint16
	LocalAckDelay       uint8
	PortCount           uint8
	_                   [4]byte
}

// Bits of DeviceAttr.CapFlags.
const (
	CapBadPKeyCounter  = 1 << 1
	CapBadQKeyCounter  = 1 << 2
	CapCurrentQPState  = 1 << 7
	CapPortActiveEvent = 1 << 10
	CapSysImageGUID    = 1 << 11
	CapRNRNak          = 1 << 12
	CapSRQResize       = 1 << 13
	CapMemWindow       = 1 << 17
	CapMemExtensions   = 1 << 21
	CapMemWindow2B     = 1 << 24

	// These fit only in DeviceAttrEx.CapFlagsEx.
	CapFlushGlobal     = 1 << 38
	CapFlushPersistent = 1 << 39
	CapAtomicWrite     = 1 << 40
)

// AtomicHCA promises that atomics are atomic among this device's QPs only.
const AtomicHCA = 1

// QueryDeviceEx is ib_uverbs_ex_query_device.
type QueryDeviceEx struct {
	CompMask uint32
	_        uint32
}

// DeviceAttrEx is ib_uverbs_ex_query_device_resp.
type DeviceAttrEx struct {
	DeviceAttr
	Extension
	Paging     PagingCaps
	_          [16]byte // timestamps
	CapFlagsEx uint64
	_          [72]byte // RSS, work queues, tag matching, moderation, device memory
}

// PagingCaps is ib_uverbs_odp_caps.
type PagingCaps struct {
	General    uint64
	RC, UC, UD uint32
	_          uint32
}

// Values for PagingCaps.
const (
	PagingSupported     = 1
	PagingSendRecvSRQ   = 0x23
	PagingAllOperations = 0xff
)

// An Extension follows the classic part of an extended response.
type Extension struct {
	_              uint32
	ResponseLength uint32
}

// QueryPort is ib_uverbs_query_port.
type QueryPort struct {
	_    uint64
	Port uint8
	_    [7]byte
}

// PortAttr is ib_uverbs_query_port_resp.
type PortAttr struct {
	CapFlags       uint32
	MaxMessageSize uint32
	BadPKeys       uint32
	BadQKeys       uint32
	GIDTableLen    uint32
	PKeyTableLen   uint16
	_              [2]uint16 // LIDs
	State          uint8
	MaxMTU         uint8
	ActiveMTU      uint8
	_              uint8
	MaxVLs         uint8
	_              [3]uint8 // subnet management
	ActiveWidth    uint8
	ActiveSpeed    uint8
	PhysState      uint8
	LinkLayer      uint8
	Flags          uint8
	_              uint8
}

// Values for PortAttr.
const (
	PortCapCM         = 1 << 16
	PortCapIPGIDs     = 1 << 26
	PortDown          = 1
	PortDisabled      = 3
	PortActive        = 4
	PortLinkUp        = 5
	LinkLayerEthernet = 2
	PortGRHRequired   = 1
)

// RegMR is ib_uverbs_reg_mr.
type RegMR struct {
	_      uint64
	Start  uint64
	Length uint64
	IOVA   uint64
	PD     uint32
	Access uint32
}

// Access flags beyond those that the protocol knows.
const (
	AccessOnDemand = 1 << 6
	AccessHugeTLB  = 1 << 7
	AccessOptional = 0x3ff << 20 // hints, such as relaxed ordering
)

// RegMRResp is ib_uverbs_reg_mr_resp.
type RegMRResp struct{ Handle, LKey, RKey uint32 }

// AllocMW is ib_uverbs_alloc_mw.
type AllocMW struct {
	_    uint64
	PD   uint32
	Type uint8
	_    [3]byte
}

// AllocMWResp is ib_uverbs_alloc_mw_resp.
type AllocMWResp struct{ Handle, RKey uint32 }

// CQInit holds what both forms of CREATE_CQ ask for.
type CQInit struct {
	UserHandle  uint64
	Entries     uint32
	CompVector  uint32
	CompChannel int32 // a descriptor, or -1
}

// CreateCQ is ib_uverbs_create_cq.
type CreateCQ struct {
	_ uint64
	CQInit
	_ uint32
}

// CreateCQEx is ib_uverbs_ex_create_cq.
type CreateCQEx struct {
	CQInit
	CompMask uint32
	Flags    uint32
	_        uint32
}

// CreateCQResp is ib_uverbs_create_cq_resp.
type CreateCQResp struct{ Handle, Entries uint32 }

// CreateCQExResp is ib_uverbs_ex_create_cq_resp.
type CreateCQExResp struct {
	CreateCQResp
	Extension
}

// ResizeCQ is ib_uverbs_resize_cq.
type ResizeCQ struct {
	_       uint64
	Handle  uint32
	Entries uint32
}

// ResizeCQResp is ib_uverbs_resize_cq_resp.
type ResizeCQResp struct{ Entries, _ uint32 }

// ReqNotifyCQ is ib_uverbs_req_notify_cq.
type ReqNotifyCQ struct{ Handle, SolicitedOnly uint32 }

// DestroyCQResp is ib_uverbs_destroy_cq_resp.
type DestroyCQResp struct{ CompEvents, AsyncEvents uint32 }

// AHAttr is ib_uverbs_ah_attr.
type AHAttr struct {
	DGID         [16]byte
	FlowLabel    uint32
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	_            uint8
	DLID         uint16
	SL           uint8
	_            uint8 // path bits
	StaticRate   uint8
	IsGlobal     uint8
	Port         uint8
	_            uint8
}

// CreateAH is ib_uverbs_create_ah.
type CreateAH struct {
	_    [2]uint64
	PD   uint32
	_    uint32
	Attr AHAttr
}

// QPCaps holds the sizes of a queue pair.
type QPCaps struct{ SendWR, RecvWR, SendSGE, RecvSGE, Inline uint32 }

// QPInit holds what both forms of CREATE_QP ask for.
type QPInit struct {
	UserHandle uint64
	PD         uint32
	SendCQ     uint32
	RecvCQ     uint32
	SRQ        uint32
	Caps       QPCaps
	SignalAll  uint8
	Type       uint8
	HasSRQ     uint8
	_          uint8
}

// CreateQP is ib_uverbs_create_qp.
type CreateQP struct {
	_ uint64
	QPInit
}

// CreateQPEx is ib_uverbs_ex_create_qp.
type CreateQPEx struct {
	QPInit
	CompMask uint32
	Flags    uint32
	_        [2]uint32
}

// CreateQPResp is ib_uverbs_create_qp_resp.
type CreateQPResp struct {
	Handle uint32
	QPN    uint32
	Caps   QPCaps
	_      uint32
}

// CreateQPExResp is ib_uverbs_ex_create_qp_resp.
type CreateQPExResp struct {
	CreateQPResp
	Extension
}

// QPDest is ib_uverbs_qp_dest: the fields of an AHAttr in another order.
type QPDest struct {
	DGID         [16]byte
	FlowLabel    uint32
	DLID         uint16
	_            uint16
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	SL           uint8
	_            uint8 // path bits
	StaticRate   uint8
	IsGlobal     uint8
	Port         uint8
}

// QPAttr holds the attributes that MODIFY_QP and QUERY_QP lay out alike.
type QPAttr struct {
	QKey              uint32
	RecvPSN           uint32
	SendPSN           uint32
	DestQPN           uint32
	Access            uint32
	PKeyIndex         uint16
	AltPKeyIndex      uint16
	State             uint8
	CurrentState      uint8
	PathMTU           uint8
	MigrationState    uint8
	Draining          uint8 // in MODIFY_QP, whether to report the end of draining
	MaxReadAtomic     uint8
	MaxDestReadAtomic uint8
	MinRNRTimer       uint8
	Port              uint8
	Timeout           uint8
	RetryCount        uint8
	RNRRetry          uint8
	AltPort           uint8
	AltTimeout        uint8
}

// ModifyQP is ib_uverbs_modify_qp.
type ModifyQP struct {
	Dest    QPDest
	AltDest QPDest
	Handle  uint32
	Mask    uint32
	QPAttr
	_ [2]byte
}

// QueryQPResp is ib_uverbs_query_qp_resp.
type QueryQPResp struct {
	Dest    QPDest
	AltDest QPDest
	Caps    QPCaps
	QPAttr
	SignalAll uint8
	_         [5]byte
}

// Multicast is ib_uverbs_attach_mcast and ib_uverbs_detach_mcast.
type Multicast struct {
	GID [16]byte
	QP  uint32
	_   uint32
}

// SRQInit holds what both forms of CREATE_SRQ ask for.
type SRQInit struct{ PD, MaxWR, MaxSGE, Limit uint32 }

// CreateSRQ is ib_uverbs_create_srq.
type CreateSRQ struct {
	_          uint64
	UserHandle uint64
	SRQInit
}

// CreateXSRQ is ib_uverbs_create_xsrq.
type CreateXSRQ struct {
	_          uint64
	UserHandle uint64
	Type       uint32 // 0 is the basic kind
	SRQInit
	_ [3]uint32
}

// CreateSRQResp is ib_uverbs_create_srq_resp.
type CreateSRQResp struct{ Handle, MaxWR, MaxSGE, _ uint32 }

// ModifySRQ is ib_uverbs_modify_srq.
type ModifySRQ struct{ Handle, Mask, MaxWR, Limit uint32 }

// Bits of ModifySRQ.Mask.
const (
	SRQMaxWR = 1 << 0
	SRQLimit = 1 << 1
)

// QuerySRQResp is ib_uverbs_query_srq_resp.
type QuerySRQResp struct{ MaxWR, MaxSGE, Limit, _ uint32 }

// AsyncEvent is ib_uverbs_async_event_desc.
type AsyncEvent struct {
	UserHandle uint64
	Type       uint32
	_          uint32
}

// PostSend is ib_uverbs_post_send. With no requests, it is the doorbell that the rxe
// provider rings after adding to a send queue.
type PostSend struct {
	Response uint64
	QP       uint32
	WRCount  uint32
	_        [2]uint32
}

// PostSendResp is ib_uverbs_post_send_resp.
type PostSendResp struct{ BadWR uint32 }

// Mapping is the rxe driver's mminfo: where to mmap a queue.
type Mapping struct {
	Offset uint64
	Size   uint32
	_      uint32
}

// QPMappings is rxe_create_qp_resp.
type QPMappings struct{ Recv, Send Mapping }
