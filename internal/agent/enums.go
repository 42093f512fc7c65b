package agent

import (
	"fmt"

	"github.com/gorxe/gorxe/qp"
)

// The numbers are libibverbs', and come from package qp wherever gorxe has the
// same thing. The types are the agent's own: they print libibverbs' names, and
// take in values that only other devices produce.

// Access is a set of ibv_access_flags.
type Access uint32

// Access flags.
const (
	AccessLocalWrite   = Access(qp.LocalWrite)
	AccessRemoteWrite  = Access(qp.RemoteWrite)
	AccessRemoteRead   = Access(qp.RemoteRead)
	AccessRemoteAtomic = Access(qp.RemoteAtomic)
	AccessBindMW       = Access(qp.BindWindows)
	AccessZeroBased    = Access(qp.ZeroBased)
	AccessFlushGlobal  = Access(qp.FlushGlobal)

	AccessRemote = AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic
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

// QPType is ibv_qp_type.
type QPType uint8

// Transports.
const (
	RC = QPType(qp.RC)
	UC = QPType(qp.UC)
	UD = QPType(qp.UD)
)

func (t QPType) String() string { return name(t, RC, "RC", "UC", "UD") }

// QPState is ibv_qp_state.
type QPState uint8

// Queue pair states.
const (
	StateReset = QPState(qp.Reset)
	StateInit  = QPState(qp.Init)
	StateRTR   = QPState(qp.RTR)
	StateRTS   = QPState(qp.RTS)
	StateSQD   = QPState(qp.SQD)
	StateSQE   = QPState(qp.SQE)
	StateError = QPState(qp.Error)
)

func (s QPState) String() string {
	return name(s, StateReset, "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR")
}

// QPMask is a set of ibv_qp_attr_mask.
type QPMask uint32

// Each bit selects a field of QPAttr.
const (
	QPMaskState           = QPMask(qp.AttrState)
	QPMaskNotifyDrained   = QPMask(qp.AttrNotifyDrain)
	QPMaskAccess          = QPMask(qp.AttrAccess)
	QPMaskPKeyIndex       = QPMask(qp.AttrPKeyIndex)
	QPMaskPort            = QPMask(qp.AttrPort)
	QPMaskQKey            = QPMask(qp.AttrQKey)
	QPMaskPath            = QPMask(qp.AttrPath)
	QPMaskPathMTU         = QPMask(qp.AttrPathMTU)
	QPMaskTimeout         = QPMask(qp.AttrTimeout)
	QPMaskRetryCount      = QPMask(qp.AttrRetryCount)
	QPMaskRNRRetry        = QPMask(qp.AttrRNRRetry)
	QPMaskRQPSN           = QPMask(qp.AttrRecvPSN)
	QPMaskMaxRdAtomic     = QPMask(qp.AttrInitiatorDepth)
	QPMaskMinRNRTimer     = QPMask(qp.AttrMinRNRTimer)
	QPMaskSQPSN           = QPMask(qp.AttrSendPSN)
	QPMaskMaxDestRdAtomic = QPMask(qp.AttrResponderDepth)
	QPMaskDestQPN         = QPMask(qp.AttrDestQPN)
)

// Opcode is ibv_wr_opcode.
type Opcode uint8

// Send work requests.
const (
	OpWrite           = Opcode(qp.Write)
	OpWriteImm        = Opcode(qp.WriteImm)
	OpSend            = Opcode(qp.Send)
	OpSendImm         = Opcode(qp.SendImm)
	OpRead            = Opcode(qp.Read)
	OpCompareSwap     = Opcode(qp.CompareSwap)
	OpFetchAdd        = Opcode(qp.FetchAdd)
	OpLocalInvalidate = Opcode(qp.LocalInvalidate)
	OpBindMW          = Opcode(qp.BindWindow)
	OpSendInvalidate  = Opcode(qp.SendInvalidate)
	OpFlush           = Opcode(qp.Flush)
	OpAtomicWrite     = Opcode(qp.AtomicWrite)
)

func (o Opcode) String() string {
	if o >= OpFlush {
		return name(o, OpFlush, "FLUSH", "ATOMIC_WRITE")
	}
	return name(o, OpWrite, "RDMA_WRITE", "RDMA_WRITE_WITH_IMM", "SEND", "SEND_WITH_IMM", "RDMA_READ",
		"ATOMIC_CMP_AND_SWP", "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW", "SEND_WITH_INV")
}

// SendFlags is a set of ibv_send_flags.
type SendFlags uint8

// Send flags.
const (
	SendFence               = SendFlags(qp.Fence)
	SendSignaled            = SendFlags(qp.Signaled)
	SendSolicited           = SendFlags(qp.Solicited)
	SendInline    SendFlags = 1 << 3
)

// Status is ibv_wc_status.
type Status uint8

// Completion statuses.
const (
	StatusSuccess                 = Status(qp.Success)
	StatusLocalLength             = Status(qp.LocalLengthError)
	StatusLocalQPOperation        = Status(qp.LocalOperationError)
	StatusLocalProtection         = Status(qp.LocalProtectionError)
	StatusFlushed                 = Status(qp.Flushed)
	StatusBindError               = Status(qp.BindError)
	StatusBadResponse             = Status(qp.BadResponse)
	StatusLocalAccess      Status = 8
	StatusRemoteInvalid           = Status(qp.RemoteInvalidRequest)
	StatusRemoteAccess            = Status(qp.RemoteAccessError)
	StatusRemoteOperation         = Status(qp.RemoteOperationError)
	StatusRetryExceeded           = Status(qp.RetryExceeded)
	StatusRNRRetryExceeded        = Status(qp.RNRRetryExceeded)
	StatusFatal            Status = 19
	StatusGeneral          Status = 21
)

func (s Status) String() string {
	return name(s, StatusSuccess, "SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR",
		"WR_FLUSH_ERR", "MW_BIND_ERR", "BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR",
		"REM_OP_ERR", "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR",
		"REM_ABORT_ERR", "INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR")
}

// CompletionOpcode is ibv_wc_opcode.
type CompletionOpcode uint8

// What a completion reports.
const (
	CompletedSend CompletionOpcode = iota
	CompletedWrite
	CompletedRead
	CompletedCompareSwap
	CompletedFetchAdd
	CompletedBindMW
	CompletedLocalInvalidate
	_
	CompletedFlush
	CompletedAtomicWrite
	CompletedRecv         CompletionOpcode = 128
	CompletedRecvWriteImm CompletionOpcode = 129
)

func (o CompletionOpcode) String() string {
	if o >= CompletedRecv {
		return name(o, CompletedRecv, "RECV", "RECV_RDMA_WITH_IMM")
	}
	return name(o, CompletedSend, "SEND", "RDMA_WRITE", "RDMA_READ", "COMP_SWAP", "FETCH_ADD", "BIND_MW",
		"LOCAL_INV", "TSO", "FLUSH", "ATOMIC_WRITE")
}

// CompletionFlags is a set of ibv_wc_flags.
type CompletionFlags uint8

// What came with a message.
const (
	WithGRH        CompletionFlags = 1 << 0
	WithImm        CompletionFlags = 1 << 1
	WithInvalidate CompletionFlags = 1 << 3
)

// EventKind is ibv_event_type.
type EventKind uint8

// Asynchronous events.
const (
	EventCQError                   = EventKind(qp.EventCQOverflow)
	EventQPFatal                   = EventKind(qp.EventFatal)
	EventQPRequestError            = EventKind(qp.EventRequestError)
	EventQPAccessError             = EventKind(qp.EventAccessError)
	EventCommEstablished           = EventKind(qp.EventEstablished)
	EventSQDrained                 = EventKind(qp.EventSQDrained)
	EventPortActive                = EventKind(qp.EventPortActive)
	EventPortError                 = EventKind(qp.EventPortError)
	EventSRQError        EventKind = 14
	EventSRQLimit                  = EventKind(qp.EventSRQLimit)
	EventLastWQEReached            = EventKind(qp.EventLastWQEReached)
)

func (k EventKind) String() string {
	return name(k, EventCQError, "CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED",
		"PATH_MIG", "PATH_MIG_ERR", "DEVICE_FATAL", "PORT_ACTIVE", "PORT_ERR", "LID_CHANGE", "PKEY_CHANGE",
		"SM_CHANGE", "SRQ_ERR", "SRQ_LIMIT_REACHED", "QP_LAST_WQE_REACHED", "CLIENT_REREGISTER", "GID_CHANGE")
}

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
	return name(k, CMNone, "no event", "CONNECT_REQUEST", "ESTABLISHED", "REJECTED", "UNREACHABLE",
		"DISCONNECTED", "CONNECT_ERROR")
}

// name looks value up in names, which start at first.
func name[T ~uint8](value, first T, names ...string) string {
	if value >= first && int(value-first) < len(names) {
		return names[value-first]
	}
	return fmt.Sprint(uint8(value))
}
