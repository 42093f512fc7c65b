// Package icrc computes the same ICRC as packet.Envelope, at the speed that the
// hot path needs, and checks it when the IPv4 ID that it covers is unknown.
package icrc

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	"github.com/gorxe/gorxe/packet"
)

// A Summer computes ICRCs. Packets come in runs of one flow and a few lengths, so
// it remembers the CRCs of the last IP and UDP headers that it saw.
type Summer struct {
	recent  [8]headers // by length
	scratch [64]byte
	flush   [64]byte // for UndoRxeFlush
}

type headers struct {
	src, dst    netip.Addr
	length      int
	srcPort     uint16
	mayFragment bool
	crc         uint32 // the register after them, with ID 0
}

// Sum returns the ICRC of roce, a packet from BTH to ICRC, as sent in e with the given IPv4 ID.
func (s *Summer) Sum(e *packet.Envelope, id uint16, roce []byte) uint32 {
	h := &s.recent[len(roce)/4%len(s.recent)]
	if h.length != len(roce) || h.dst != e.Dst || h.src != e.Src || h.srcPort != e.SrcPort || h.mayFragment != e.MayFragment {
		s.remember(h, *e, len(roce))
	}
	crc := h.crc
	if e.Dst.Is4() {
		crc ^= idEffect[0][id>>8] ^ idEffect[1][id&0xff]
	}
	return ^addPacket(crc, roce[:len(roce)-packet.ICRCLen])
}

func (s *Summer) remember(h *headers, e packet.Envelope, length int) {
	e.ID = 0
	crc := ^crc32.ChecksumIEEE(e.AppendICRCPrefix(s.scratch[:0], length))
	*h = headers{e.Src, e.Dst, length, e.SrcPort, e.MayFragment, crc}
}

// Seal writes the ICRC to the end of roce. A runt with no room for one is left alone.
func (s *Summer) Seal(e *packet.Envelope, id uint16, roce []byte) {
	if len(roce) >= packet.BTHLen+packet.ICRCLen {
		binary.LittleEndian.PutUint32(roce[len(roce)-packet.ICRCLen:], s.Sum(e, id, roce))
	}
}

// Verify reports whether roce has the right ICRC for exactly this envelope.
func (s *Summer) Verify(e *packet.Envelope, roce []byte) bool { return s.difference(e, roce) == 0 }

func (s *Summer) difference(e *packet.Envelope, roce []byte) uint32 {
	return s.Sum(e, e.ID, roce) ^ binary.LittleEndian.Uint32(roce[len(roce)-packet.ICRCLen:])
}

// idEffect is how each byte of the IPv4 ID changes the CRC of the headers. A CRC
// is linear, so the change does not depend on what else they hold.
var idEffect = func() (effect [2][256]uint32) {
	sum := func(id uint16) uint32 {
		e := packet.Envelope{Src: netip.IPv4Unspecified(), Dst: netip.IPv4Unspecified(), ID: id}
		return crc32.ChecksumIEEE(e.AppendICRCPrefix(nil, 0))
	}
	for b := range uint16(256) {
		effect[0][b] = sum(b<<8) ^ sum(0)
		effect[1][b] = sum(b) ^ sum(0)
	}
	return effect
}()
