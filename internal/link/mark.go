package link

import (
	"encoding/binary"
	"net/netip"

	"github.com/gorxe/gorxe/packet"
)

// A Mark is how a gorxe device identifies itself to its peers: by its UDP source port. RoCE leaves that port to the
// sender, so a mark needs no extra packet and no reserved bit, and other makers' devices ignore it. Each address has
// two
// marked ports, which are computed from a hash of it. Every release must compute the same ones.
type Mark uint8

// The marks.
const (
	Unmarked     Mark = iota
	ClassicGorxe      // gorxe with classic recovery
	FastGorxe         // gorxe with fast recovery
)

// firstPort starts the range that RoCE devices send from.
const firstPort = 0xc000

// markedPorts returns the lower of addr's two marked ports.
func markedPorts(addr netip.Addr) uint16 {
	const golden = 0x9e3779b97f4a7c15
	bytes := addr.As16()
	hash := (binary.BigEndian.Uint64(bytes[:8])*golden + binary.BigEndian.Uint64(bytes[8:])) * golden
	return firstPort | uint16(hash>>50)&^1
}

// Port returns the source port that carries the mark from addr. For Unmarked, it is one that carries none.
func (m Mark) Port(addr netip.Addr) uint16 {
	switch m {
	case ClassicGorxe:
		return markedPorts(addr)
	case FastGorxe:
		return markedPorts(addr) + 1
	}
	return markedPorts(addr) ^ 2
}

// MarkOf returns the mark on a packet. One flow in 8,192 from another maker's device has one by chance.
func MarkOf(e *packet.Envelope) Mark {
	switch e.SrcPort - markedPorts(e.Src) {
	case 0:
		return ClassicGorxe
	case 1:
		return FastGorxe
	}
	return Unmarked
}

// FlowPort folds a flow's identity into an unmarked source port for src. Switches hash the port to spread flows over paths.
func FlowPort(src netip.Addr, flow uint32) uint16 {
	e := packet.Envelope{Src: src, SrcPort: firstPort | uint16(flow^flow>>14)}
	if MarkOf(&e) != Unmarked {
		return Unmarked.Port(src)
	}
	return e.SrcPort
}
