package icrc

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync"

	"github.com/gorxe/gorxe/packet"
)

// MaxLen is the longest packet that Recover can check: a jumbo frame's worth.
const MaxLen = 9216

// Recover checks a packet from a UDP socket, which hides the IPv4 ID and flags.
// It reports whether some ID makes the ICRC right, and stores that ID in e, whose
// own ID is tried first. A clear DF bit may explain it too.
//
// A CRC is the remainder of a polynomial division. If only the four bytes of ID
// and flags were guessed wrong, the two ICRCs differ by that error times x^(8n),
// where n bytes run from the ID to the ICRC. Dividing gives the error back.
// Real damage gives a random word instead, whose flags fit once in 2^16 times.
func (s *Summer) Recover(e *packet.Envelope, roce []byte) bool {
	difference := s.difference(e, roce)
	if difference == 0 {
		return true
	}
	if !e.Dst.Is4() || len(roce) > MaxLen {
		return false
	}
	wrong := bits.ReverseBytes32(multiply(difference, divisors()[idToBTH+len(roce)-packet.ICRCLen]))
	switch flags := header(wrong) % oneID; {
	case flags == dontFragment:
		e.MayFragment = !e.MayFragment
	case flags != 0:
		return false
	}
	e.ID ^= uint16(wrong >> 16)
	return true
}

// UndoRxeFlush returns a copy of a FLUSH with the ICRC that it should have had,
// if it came from Linux's rxe. That (as of 6.12) takes a FLUSH's headers for its
// payload too, and so runs the CRC over them a second time.
func (s *Summer) UndoRxeFlush(roce []byte) []byte {
	if len(roce) > len(s.flush) {
		return roce
	}
	headers, sent := roce[:len(roce)-packet.ICRCLen], binary.LittleEndian.Uint32(roce[len(roce)-packet.ICRCLen:])
	right := multiply(sent^crc32.ChecksumIEEE(headers), divisors()[len(headers)])
	return binary.LittleEndian.AppendUint32(append(s.flush[:0], headers...), right)
}

// idToBTH is the distance from the IPv4 ID to the end of the UDP header.
const idToBTH = 16 + 8

// divisors holds x^(-8n) at index n.
var divisors = sync.OnceValue(func() *[idToBTH + MaxLen]uint32 {
	var table [idToBTH + MaxLen]uint32
	p := uint32(one)
	for n := range table {
		table[n] = p
		for range 8 {
			p = overX(p)
		}
	}
	return &table
})
