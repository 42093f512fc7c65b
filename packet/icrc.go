package packet

import (
	"encoding/binary"
	"hash/crc32"
)

// ICRCMaskedByte is the index of the one BTH byte that the ICRC counts as all
// ones, because switches may set its congestion bits.
const ICRCMaskedByte = 4

// AppendICRCPrefix appends what the ICRC covers ahead of a packet of n bytes:
// eight bytes of ones, where InfiniBand has its local route header, and then the
// IP and UDP headers with ones in every field that a router may change.
func (e *Envelope) AppendICRCPrefix(b []byte, n int) []byte {
	b = be.AppendUint64(b, ^uint64(0))
	masked := *e
	masked.TrafficClass = 0xff
	masked.HopLimit = 0xff
	masked.FlowLabel = 0xfffff
	ip := len(b)
	b = masked.AppendHeaders(b, n)
	if e.Dst.Is4() {
		be.PutUint16(b[ip+10:], 0xffff) // header checksum
	}
	be.PutUint16(b[len(b)-2:], 0xffff) // UDP checksum
	return b
}

// ICRC returns the invariant CRC that belongs on roce, a packet from BTH to
// ICRC, inside this envelope. It is Ethernet's CRC-32 over the prefix and the
// packet, padding included, and travels least significant byte first. A packet
// too short to hold an ICRC gives 0.
func (e *Envelope) ICRC(roce []byte) uint32 {
	if len(roce) < BTHLen+ICRCLen {
		return 0
	}
	head := e.AppendICRCPrefix(make([]byte, 0, 8+ipv6Len+udpLen+BTHLen), len(roce))
	head = append(append(head, roce[:ICRCMaskedByte]...), 0xff)
	return crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, roce[ICRCMaskedByte+1:len(roce)-ICRCLen])
}

// Seal writes the right ICRC to the last four bytes of roce.
func (e *Envelope) Seal(roce []byte) {
	if len(roce) >= BTHLen+ICRCLen {
		binary.LittleEndian.PutUint32(roce[len(roce)-ICRCLen:], e.ICRC(roce))
	}
}

// Verify reports whether roce ends in the right ICRC.
func (e *Envelope) Verify(roce []byte) bool {
	return len(roce) >= BTHLen+ICRCLen && binary.LittleEndian.Uint32(roce[len(roce)-ICRCLen:]) == e.ICRC(roce)
}
