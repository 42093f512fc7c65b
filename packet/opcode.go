package packet

import (
	"fmt"
	"strings"
)

// A Transport is the kind of service named by the top three bits of an opcode.
type Transport uint8

// The transports that RoCEv2 devices commonly offer.
const (
	RC Transport = 0 // reliable connection
	UC Transport = 1 // unreliable connection
	UD Transport = 3 // unreliable datagram
)

func (t Transport) String() string {
	return [...]string{"RC", "UC", "RD", "UD", "CNP", "XRC", "vendor", "vendor"}[t&7]
}

// An Operation is what a packet asks for or answers, whatever its transport
// and its place in the message.
type Operation uint8

// The operations. OpUnknown belongs to reserved and unsupported opcodes.
const (
	OpUnknown Operation = iota
	OpSend
	OpWrite
	OpRead
	OpCompareSwap
	OpFetchAdd
	OpFlush
	OpAtomicWrite
	OpReadResponse
	OpAck
	OpAtomicAck
	OpCNP
	operationCount
)

var operationNames = [operationCount]string{
	"unknown", "SEND", "WRITE", "READ", "CMP_SWAP", "FETCH_ADD", "FLUSH", "ATOMIC_WRITE",
	"READ_RESPONSE", "ACK", "ATOMIC_ACK", "CNP",
}

func (op Operation) String() string {
	if op >= operationCount {
		op = OpUnknown
	}
	return operationNames[op]
}

// A Position is a packet's place in its message.
type Position uint8

// The positions. Only is both First and Last.
const (
	Middle Position = 0
	First  Position = 1
	Last   Position = 2
	Only   Position = First | Last
)

// PositionOf returns the position of packet index, counted from 0, in a message of count packets.
func PositionOf(index, count int) Position {
	position := Middle
	if index == 0 {
		position |= First
	}
	if index == count-1 {
		position |= Last
	}
	return position
}

func (p Position) String() string { return [...]string{"Middle", "First", "Last", "Only"}[p&Only] }

// Parts is a set of the things that can follow a BTH.
type Parts uint16

// The parts, in their order on the wire.
const (
	HasDETH Parts = 1 << iota
	HasFETH
	HasRETH
	HasAtomicETH
	HasAETH
	HasAtomicAckETH
	HasImmDt
	HasIETH
	HasCNP
	HasPayload
)

// An Opcode is the first byte of a packet. It gives the transport, the
// operation, the packet's place in its message and the headers that follow.
type Opcode uint8

// The opcodes of RC, UC and UD, and the congestion notification.
const (
	RCSendFirst          Opcode = 0x00
	RCSendMiddle         Opcode = 0x01
	RCSendLast           Opcode = 0x02
	RCSendLastImm        Opcode = 0x03
	RCSendOnly           Opcode = 0x04
	RCSendOnlyImm        Opcode = 0x05
	RCWriteFirst         Opcode = 0x06
	RCWriteMiddle        Opcode = 0x07
	RCWriteLast          Opcode = 0x08
	RCWriteLastImm       Opcode = 0x09
	RCWriteOnly          Opcode = 0x0a
	RCWriteOnlyImm       Opcode = 0x0b
	RCReadRequest        Opcode = 0x0c
	RCReadResponseFirst  Opcode = 0x0d
	RCReadResponseMiddle Opcode = 0x0e
	RCReadResponseLast   Opcode = 0x0f
	RCReadResponseOnly   Opcode = 0x10
	RCAck                Opcode = 0x11
	RCAtomicAck          Opcode = 0x12
	RCCompareSwap        Opcode = 0x13
	RCFetchAdd           Opcode = 0x14
	RCSendLastInvalidate Opcode = 0x16
	RCSendOnlyInvalidate Opcode = 0x17
	RCFlush              Opcode = 0x1c
	RCAtomicWrite        Opcode = 0x1d

	UCSendFirst    Opcode = 0x20
	UCSendMiddle   Opcode = 0x21
	UCSendLast     Opcode = 0x22
	UCSendLastImm  Opcode = 0x23
	UCSendOnly     Opcode = 0x24
	UCSendOnlyImm  Opcode = 0x25
	UCWriteFirst   Opcode = 0x26
	UCWriteMiddle  Opcode = 0x27
	UCWriteLast    Opcode = 0x28
	UCWriteLastImm Opcode = 0x29
	UCWriteOnly    Opcode = 0x2a
	UCWriteOnlyImm Opcode = 0x2b

	UDSendOnly    Opcode = 0x64
	UDSendOnlyImm Opcode = 0x65

	CongestionNotification Opcode = 0x81
)

type opcodeInfo struct {
	operation Operation
	position  Position
	parts     Parts
}

// opcodes is the one table that says what each opcode means and carries.
var opcodes = func() [256]opcodeInfo {
	table := [256]opcodeInfo{
		RCSendFirst:          {OpSend, First, HasPayload},
		RCSendMiddle:         {OpSend, Middle, HasPayload},
		RCSendLast:           {OpSend, Last, HasPayload},
		RCSendLastImm:        {OpSend, Last, HasImmDt | HasPayload},
		RCSendOnly:           {OpSend, Only, HasPayload},
		RCSendOnlyImm:        {OpSend, Only, HasImmDt | HasPayload},
		RCWriteFirst:         {OpWrite, First, HasRETH | HasPayload},
		RCWriteMiddle:        {OpWrite, Middle, HasPayload},
		RCWriteLast:          {OpWrite, Last, HasPayload},
		RCWriteLastImm:       {OpWrite, Last, HasImmDt | HasPayload},
		RCWriteOnly:          {OpWrite, Only, HasRETH | HasPayload},
		RCWriteOnlyImm:       {OpWrite, Only, HasRETH | HasImmDt | HasPayload},
		RCReadRequest:        {OpRead, Only, HasRETH},
		RCReadResponseFirst:  {OpReadResponse, First, HasAETH | HasPayload},
		RCReadResponseMiddle: {OpReadResponse, Middle, HasPayload},
		RCReadResponseLast:   {OpReadResponse, Last, HasAETH | HasPayload},
		RCReadResponseOnly:   {OpReadResponse, Only, HasAETH | HasPayload},
		RCAck:                {OpAck, Only, HasAETH},
		RCAtomicAck:          {OpAtomicAck, Only, HasAETH | HasAtomicAckETH},
		RCCompareSwap:        {OpCompareSwap, Only, HasAtomicETH},
		RCFetchAdd:           {OpFetchAdd, Only, HasAtomicETH},
		RCSendLastInvalidate: {OpSend, Last, HasIETH | HasPayload},
		RCSendOnlyInvalidate: {OpSend, Only, HasIETH | HasPayload},
		RCFlush:              {OpFlush, Only, HasFETH | HasRETH},
		RCAtomicWrite:        {OpAtomicWrite, Only, HasRETH | HasPayload},

		UDSendOnly:    {OpSend, Only, HasDETH | HasPayload},
		UDSendOnlyImm: {OpSend, Only, HasDETH | HasImmDt | HasPayload},

		CongestionNotification: {OpCNP, Only, HasCNP},
	}
	// UC has RC's SENDs and WRITEs under its own prefix.
	copy(table[UCSendFirst:], table[RCSendFirst:RCWriteOnlyImm+1])
	return table
}()

// Transport returns the service that o belongs to.
func (o Opcode) Transport() Transport { return Transport(o >> 5) }

// Operation returns what o asks for or answers, or OpUnknown.
func (o Opcode) Operation() Operation { return opcodes[o].operation }

// Position returns the packet's place in its message.
func (o Opcode) Position() Position { return opcodes[o].position }

// StartsMessage reports whether o is a First or an Only.
func (o Opcode) StartsMessage() bool { return o.Position()&First != 0 }

// EndsMessage reports whether o is a Last or an Only.
func (o Opcode) EndsMessage() bool { return o.Position()&Last != 0 }

// Has reports whether o carries any of the parts.
func (o Opcode) Has(parts Parts) bool { return opcodes[o].parts&parts != 0 }

// IsRequest reports whether o travels from a requester to a responder.
func (o Opcode) IsRequest() bool { return o.Operation() >= OpSend && o.Operation() <= OpAtomicWrite }

// IsResponse reports whether o travels from a responder to a requester.
func (o Opcode) IsResponse() bool {
	return o.Operation() >= OpReadResponse && o.Operation() <= OpAtomicAck
}

// MayFollow reports whether o can be the next packet after previous: a message
// must be finished, by its own operation, before another starts.
func (o Opcode) MayFollow(previous Opcode) bool {
	if previous.EndsMessage() {
		return o.StartsMessage()
	}
	return !o.StartsMessage() && o.Operation() == previous.Operation()
}

// HeaderLen returns the length of the BTH and of the extension headers that o carries.
func (o Opcode) HeaderLen() int { return int(headerLens[o]) }

var headerLens = func() (lens [256]uint8) {
	var p Packet
	for o := range lens {
		lens[o] = BTHLen
		for parts := Opcode(o).extensions(); parts != 0; parts &= parts - 1 {
			lens[o] += uint8(p.extension(parts).length())
		}
	}
	return lens
}()

func (o Opcode) extensions() Parts { return opcodes[o].parts &^ HasPayload }

// String returns a name such as "RC WRITE Last+Imm".
func (o Opcode) String() string {
	op := o.Operation()
	switch op {
	case OpUnknown:
		return fmt.Sprintf("opcode 0x%02x", uint8(o))
	case OpCNP:
		return op.String()
	}
	var name strings.Builder
	fmt.Fprintf(&name, "%v %v", o.Transport(), op)
	if op == OpSend || op == OpWrite || op == OpReadResponse {
		fmt.Fprintf(&name, " %v", o.Position())
	}
	if o.Has(HasImmDt) {
		name.WriteString("+Imm")
	}
	if o.Has(HasIETH) {
		name.WriteString("+Inv")
	}
	return name.String()
}

// FindOpcode returns the opcode for one packet of a message, and whether the
// transport has one. extra is HasImmDt or HasIETH if the message ends with that
// header, and 0 otherwise; it has no effect before the last packet.
func FindOpcode(t Transport, op Operation, position Position, extra Parts) (Opcode, bool) {
	if t > UD || op >= operationCount || position > Only {
		return 0, false
	}
	if position&Last == 0 {
		extra = 0
	}
	found := opcodeIndex[t][op][position][extraIndex(extra)]
	return found.opcode, found.ok
}

func extraIndex(parts Parts) Parts { return parts & (HasImmDt | HasIETH) / HasImmDt }

var opcodeIndex = func() (index [UD + 1][operationCount][Only + 1][4]struct {
	opcode Opcode
	ok     bool
}) {
	for i, info := range opcodes {
		if o := Opcode(i); o.IsRequest() || o.IsResponse() {
			entry := &index[o.Transport()][info.operation][info.position][extraIndex(info.parts)]
			entry.opcode = o
			entry.ok = true
		}
	}
	return index
}()
