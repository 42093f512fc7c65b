package rxe

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// This file repeats the vocabulary of packages packet and qp, so that a program
// needs only one import. go doc shows no field of an alias, so the comments list them.

// QPN is a queue pair's number, of 24 bits. See [packet.QPN].
type QPN = packet.QPN

// PSN is a packet sequence number, of 24 bits. See [packet.PSN].
type PSN = packet.PSN

// Key is an lkey or an rkey. See [packet.Key].
type Key = packet.Key

// QKey admits datagrams to a UD queue pair. See [packet.QKey].
type QKey = packet.QKey

// PKey names a partition. See [packet.PKey].
type PKey = packet.PKey

// RNRTimer is the code for the wait after an RNR NAK. See [packet.RNRTimer].
type RNRTimer = packet.RNRTimer

// QPType is [RC], [UC] or [UD]. See [qp.Type].
type QPType = qp.Type

// State is a queue pair's state, from [StateReset] to [StateError]. See [qp.State].
type State = qp.State

// Attr holds a queue pair's attributes, as ibv_qp_attr does. See [qp.Attr].
//
//	State           State
//	CurrentState    State           what the caller believes the state to be
//	NotifyDrain     bool            on entering SQD: raise EventSQDrained when it is done
//	Draining        bool            from Query: in SQD, with requests still outstanding
//	Access          Access          what the peer may do through this queue pair
//	PKeyIndex       uint16          always 0
//	Port            uint8           always 1
//	QKey            QKey
//	Capacity        Capacity        from Query
//	Path            Path
//	PathMTU         int             256, 512, 1024, 2048 or 4096 bytes, the same at both ends
//	DestQPN         QPN
//	SendPSN         PSN             the next to be sent
//	RecvPSN         PSN             the next expected
//	Timeout         Timeout
//	RetryCount      uint8           resends after a timeout or a sequence error
//	RNRRetry        uint8           0 to 6 resends after an RNR NAK, or RNRRetryForever
//	MinRNRTimer     RNRTimer        how long the peer must wait when no receive is posted
//	InitiatorDepth  uint8           READs and atomics that may be outstanding towards the peer
//	ResponderDepth  uint8           those that the peer may have outstanding here
//	AltPath         Path            RoCE has no path migration, so setting this or the next three is refused
//	AltPKeyIndex    uint16
//	AltPort         uint8
//	AltTimeout      Timeout
//	MigrationState  MigrationState  only kept
//	RateLimit       uint32          always 0
type Attr = qp.Attr

// AttrMask is a set of the fields of Attr, such as [AttrState]. See [qp.AttrMask].
type AttrMask = qp.AttrMask

// Path says where packets go, as ibv_ah_attr does. See [qp.Path].
//
//	Dest          netip.Addr  the peer's GID
//	SourceIndex   int         which of the device's addresses to send from
//	TrafficClass  uint8       the DSCP in the top six bits
//	HopLimit      uint8       64 if 0
//	FlowLabel     uint32      20 bits
//	ServiceLevel  uint8       the socket priority of its packets, up to 6
//	StaticRate    uint8       only kept
type Path = qp.Path

// Capacity is the size of a queue pair's queues. See [qp.Capacity].
//
//	SendWRs    int  requests in the send queue
//	RecvWRs    int  requests in the receive queue
//	SendSGEs   int  SGEs in one send
//	RecvSGEs   int  SGEs in one receive
//	InlineLen  int  bytes of SendWR.Inline
type Capacity = qp.Capacity

// MigrationState is kept in Attr, though no path ever migrates. See [qp.MigrationState].
type MigrationState = qp.MigrationState

// Timeout is the code for an ACK timeout of 4.096 µs × 2^code, or for none if 0. See [qp.Timeout].
type Timeout = qp.Timeout

// Access is a set of rights to memory, such as [LocalWrite]. See [qp.Access].
type Access = qp.Access

// Op is what a work request does, such as [OpWrite]. See [qp.Op].
type Op = qp.Op

// SendFlags are a set of [Fence], [Signaled] and [Solicited]. See [qp.SendFlags].
type SendFlags = qp.SendFlags

// SGE is a piece of a registered region, as [MR.SGE] makes it. See [qp.SGE].
//
//	Addr    uint64
//	Length  uint32
//	LKey    Key
type SGE = qp.SGE

// Completion reports the end of a work request, as ibv_wc does. Its method Err
// returns nil on success. See [qp.Completion].
//
//	ID              uint64  of the work request
//	Op              Op
//	Status          Status
//	QPN             QPN
//	Length          uint32  bytes moved; on a UD receive, the GRH area counts
//	Imm             uint32  this and the rest concern receives
//	HasImm          bool
//	InvalidatedKey  Key
//	HasInvalidated  bool
//	SourceQPN       QPN     the sender of a datagram
//	HasGRH          bool    the buffer starts with the GRH area
//	Solicited       bool
type Completion = qp.Completion

// Status is how a work request ended, such as [StatusFlushed]. It is an error, for errors.Is. See [qp.Status].
type Status = qp.Status

// EventKind is a kind of asynchronous event, such as [EventPortError]. See [qp.EventKind].
type EventKind = qp.EventKind

// Limits.
const (
	MaxMessageLen = qp.MaxMessageLen
	MaxSGEs       = qp.MaxSGEs
	MaxInlineLen  = qp.MaxInlineLen
	MaxReadDepth  = qp.MaxReadDepth
	MaxWRs        = engine.MaxWRs // in one queue
	MaxCQEntries  = engine.MaxCQEntries
)

// GRHLen is the size of the area for the sender's IP header, at the start of every UD receive.
const GRHLen = packet.GRHLen

// RNRRetryForever is the Attr.RNRRetry count that never runs out.
const RNRRetryForever = qp.RNRRetryForever

// MulticastQPN is the destination QPN of a datagram to a group.
const MulticastQPN = packet.MulticastQPN

// The migration states.
const (
	MigrationMigrated = qp.Migrated
	MigrationRearm    = qp.Rearm
	MigrationArmed    = qp.Armed
)

// The types of queue pair.
const (
	RC = qp.RC // reliable connection
	UC = qp.UC // unreliable connection
	UD = qp.UD // unreliable datagram
)

// The states of a queue pair.
const (
	StateReset = qp.Reset
	StateInit  = qp.Init  // receives can be posted
	StateRTR   = qp.RTR   // ready to receive
	StateRTS   = qp.RTS   // ready to send
	StateSQD   = qp.SQD   // send queue drain: begun requests finish, and no new one starts
	StateSQE   = qp.SQE   // send queue error: sends are flushed, but receiving goes on
	StateError = qp.Error // everything is flushed
)

// The rights to memory.
const (
	LocalWrite      = qp.LocalWrite
	RemoteWrite     = qp.RemoteWrite
	RemoteRead      = qp.RemoteRead
	RemoteAtomic    = qp.RemoteAtomic
	BindWindows     = qp.BindWindows // windows may be bound to the region
	ZeroBased       = qp.ZeroBased   // addresses are offsets from the start
	FlushGlobal     = qp.FlushGlobal
	FlushPersistent = qp.FlushPersistent
	RemoteAccess    = qp.RemoteAccess
)

// The operations.
const (
	OpWrite           = qp.Write
	OpWriteImm        = qp.WriteImm // also consumes a receive at the peer, to deliver Imm
	OpSend            = qp.Send
	OpSendImm         = qp.SendImm
	OpRead            = qp.Read
	OpCompareSwap     = qp.CompareSwap
	OpFetchAdd        = qp.FetchAdd
	OpLocalInvalidate = qp.LocalInvalidate
	OpBindWindow      = qp.BindWindow
	OpSendInvalidate  = qp.SendInvalidate
	OpFlush           = qp.Flush
	OpAtomicWrite     = qp.AtomicWrite
	OpFastRegister    = qp.FastRegister
	OpRecv            = qp.Recv         // a SEND arrived
	OpRecvWriteImm    = qp.RecvWriteImm // a WRITE with immediate arrived
)

// The flags of a send work request.
const (
	Fence     = qp.Fence     // start only when earlier READs and atomics have completed
	Signaled  = qp.Signaled  // complete visibly even on success
	Solicited = qp.Solicited // wake a receiver that waits for solicited messages only
)

// The statuses of a completion.
const (
	StatusSuccess              = qp.Success
	StatusLocalLengthError     = qp.LocalLengthError
	StatusLocalOperationError  = qp.LocalOperationError
	StatusLocalProtectionError = qp.LocalProtectionError
	StatusFlushed              = qp.Flushed
	StatusBindError            = qp.BindError
	StatusBadResponse          = qp.BadResponse
	StatusRemoteInvalidRequest = qp.RemoteInvalidRequest
	StatusRemoteAccessError    = qp.RemoteAccessError
	StatusRemoteOperationError = qp.RemoteOperationError
	StatusRetryExceeded        = qp.RetryExceeded
	StatusRNRRetryExceeded     = qp.RNRRetryExceeded
)

// The asynchronous events.
const (
	EventCQOverflow     = qp.EventCQOverflow     // a completion found its CQ full
	EventFatal          = qp.EventFatal          // the QP went to Error because its CQ overflowed
	EventRequestError   = qp.EventRequestError   // the QP went to Error on an invalid request from its peer
	EventAccessError    = qp.EventAccessError    // the QP went to Error on a request that broke memory protection
	EventEstablished    = qp.EventEstablished    // the first packet reached a QP in RTR
	EventSQDrained      = qp.EventSQDrained      // a QP in SQD has nothing outstanding
	EventDeviceFatal    = qp.EventDeviceFatal    // the device has been removed, and its QPs are in Error
	EventPortActive     = qp.EventPortActive     // packets can be sent again
	EventPortError      = qp.EventPortError      // the port has gone down
	EventSRQLimit       = qp.EventSRQLimit       // an SRQ holds fewer receives than its limit
	EventLastWQEReached = qp.EventLastWQEReached // a failed QP will take no more receives from its SRQ
	EventGIDChange      = qp.EventGIDChange      // the device's address has left its interface, or returned
)

// The fields of Attr.
const (
	AttrState          = qp.AttrState
	AttrCurrentState   = qp.AttrCurrentState
	AttrNotifyDrain    = qp.AttrNotifyDrain
	AttrAccess         = qp.AttrAccess
	AttrPKeyIndex      = qp.AttrPKeyIndex
	AttrPort           = qp.AttrPort
	AttrQKey           = qp.AttrQKey
	AttrPath           = qp.AttrPath
	AttrPathMTU        = qp.AttrPathMTU
	AttrTimeout        = qp.AttrTimeout
	AttrRetryCount     = qp.AttrRetryCount
	AttrRNRRetry       = qp.AttrRNRRetry
	AttrRecvPSN        = qp.AttrRecvPSN
	AttrInitiatorDepth = qp.AttrInitiatorDepth
	AttrAltPath        = qp.AttrAltPath
	AttrMinRNRTimer    = qp.AttrMinRNRTimer
	AttrSendPSN        = qp.AttrSendPSN
	AttrResponderDepth = qp.AttrResponderDepth
	AttrMigrationState = qp.AttrMigrationState
	AttrCapacity       = qp.AttrCapacity
	AttrDestQPN        = qp.AttrDestQPN
)
