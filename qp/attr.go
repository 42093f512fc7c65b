package qp

import (
	"math/bits"
	"net/netip"
	"strings"
	"time"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
)

// Type is a queue pair's transport service.
type Type uint8

// The types.
const (
	GSI Type = 1 // QP1: the UD queue pair that carries connection management
	RC  Type = 2 // reliable connection
	UC  Type = 3 // unreliable connection
	UD  Type = 4 // unreliable datagram
)

var typeNames = map[Type]string{GSI: "GSI", RC: "RC", UC: "UC", UD: "UD"}

func (t Type) String() string { return nameOf(typeNames, t) }

// Transport returns the family of opcodes that the type uses.
func (t Type) Transport() packet.Transport {
	switch t {
	case RC:
		return packet.RC
	case UC:
		return packet.UC
	}
	return packet.UD
}

// Connected reports whether the type has one fixed peer.
func (t Type) Connected() bool { return t == RC || t == UC }

// Access is a set of rights, to a region, to a window or through a queue pair.
// Local reading needs none.
type Access uint32

// The rights.
const (
	LocalWrite      Access = 1 << 0
	RemoteWrite     Access = 1 << 1
	RemoteRead      Access = 1 << 2
	RemoteAtomic    Access = 1 << 3
	BindWindows     Access = 1 << 4 // windows may be bound to the region
	ZeroBased       Access = 1 << 5 // addresses are offsets from the start
	FlushGlobal     Access = 1 << 8
	FlushPersistent Access = 1 << 9 // a queue pair can have it, but no region: ordinary memory is not persistent

	// RemoteAccess is every right that a peer can have to a region.
	RemoteAccess = RemoteWrite | RemoteRead | RemoteAtomic | FlushGlobal
)

// Timeout is the 5-bit code for the local ACK timeout: 4.096 µs × 2^code, so
// that 14 is about 67 ms. Code 0 waits for ever. A live device waits at least 4 ms.
type Timeout uint8

// Duration returns the time that the code stands for, or 0 for code 0.
func (t Timeout) Duration() time.Duration {
	if t == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << t
}

// RNRRetryForever is the RNRRetry count that never runs out. RetryCount has no such value.
const RNRRetryForever = 7

// A Path says where packets go and how they are marked: ibv_ah_attr, for RoCEv2.
type Path struct {
	Dest         netip.Addr // the peer's GID
	SourceIndex  int        // which of the device's addresses to send from
	TrafficClass uint8      // the DSCP in the top six bits; the device sets the ECN bits
	HopLimit     uint8      // 0 means 64
	FlowLabel    uint32     // 20 bits
	ServiceLevel uint8      // the socket priority of its packets, up to 6; a VLAN interface maps that to an Ethernet priority
	StaticRate   uint8      // kept for Query
}

// Capacity is the size of a queue pair's queues.
type Capacity struct {
	SendWRs, RecvWRs   int
	SendSGEs, RecvSGEs int
	InlineLen          int
}

// MigrationState is the state of path migration. It is kept, but no path ever migrates.
type MigrationState uint8

// The migration states.
const (
	Migrated MigrationState = iota
	Rearm
	Armed
)

// Attr holds the attributes of a queue pair, field for field as ibv_qp_attr
// does. An AttrMask says which of them a call to Modify sets.
type Attr struct {
	State        State
	CurrentState State // what the caller believes the state to be
	NotifyDrain  bool  // on entering SQD: raise EventSQDrained when it is done
	Draining     bool  // from Query: in SQD, with requests still outstanding
	Access       Access
	PKeyIndex    uint16 // always 0
	Port         uint8  // always 1
	QKey         packet.QKey
	Capacity     Capacity // from Query

	Path    Path
	PathMTU int // bytes: 256, 512, 1024, 2048 or 4096, and the same at both ends
	DestQPN packet.QPN
	SendPSN packet.PSN // the next to be sent
	RecvPSN packet.PSN // the next expected

	Timeout     Timeout
	RetryCount  uint8           // resends after a timeout or a sequence error
	RNRRetry    uint8           // 0 to 6 resends after an RNR NAK, or RNRRetryForever
	MinRNRTimer packet.RNRTimer // how long the peer must wait when no receive is posted

	InitiatorDepth uint8 // READs and atomics that may be outstanding towards the peer
	ResponderDepth uint8 // READs and atomics that the peer may have outstanding here

	// RoCE has no path migration. As on Linux, a change with AttrAltPath is refused.
	AltPath        Path
	AltPKeyIndex   uint16
	AltPort        uint8
	AltTimeout     Timeout
	MigrationState MigrationState

	RateLimit uint32 // always 0: there is no pacing
}

// AttrMask is a set of the fields of Attr.
type AttrMask uint32

// Each bit is named after its field. AttrAltPath covers the four Alt fields.
const (
	AttrState AttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrain
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrPath
	AttrPathMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRecvPSN
	AttrInitiatorDepth
	AttrAltPath
	AttrMinRNRTimer
	AttrSendPSN
	AttrResponderDepth
	AttrMigrationState
	AttrCapacity
	AttrDestQPN
)

var attrNames = strings.Fields(`State CurrentState NotifyDrain Access PKeyIndex Port QKey Path PathMTU Timeout
	RetryCount RNRRetry RecvPSN InitiatorDepth AltPath MinRNRTimer SendPSN ResponderDepth MigrationState Capacity DestQPN`)

var verbsAttrNames = strings.Fields(`STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU TIMEOUT RETRY_CNT
	RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC PATH_MIG_STATE CAP DEST_QPN`)

func (m AttrMask) String() string { return m.list("", attrNames) }

func (m AttrMask) term() errs.Term { return errs.Named(m.String(), m.list("IBV_QP_", verbsAttrNames)) }

func (m AttrMask) list(prefix string, known []string) string {
	var names []string
	for ; m != 0; m &= m - 1 {
		name := "an unknown attribute"
		if bit := bits.TrailingZeros32(uint32(m)); bit < len(known) {
			name = prefix + known[bit]
		}
		names = append(names, name)
	}
	if names == nil {
		return "nothing"
	}
	return strings.Join(names, ", ")
}
