package icrc

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/gorxe/gorxe/packet"
)

// These functions work on the CRC's register, which is the complement of the CRC so far.

// addPacketPortably adds a packet, from its BTH up to its ICRC, with the byte that switches may change masked.
// The library's vector code takes 64 bytes or more, in blocks of 16, and does the remainder a byte at a time.
// A packet is a whole number of words and nearly always has a remainder, so this function does that a word at a time.
func addPacketPortably(crc uint32, b []byte) uint32 {
	const masked = packet.ICRCMaskedByte // it starts the second word
	crc = addWord(crc, binary.LittleEndian.Uint32(b))
	crc = addWord(crc, binary.LittleEndian.Uint32(b[masked:])|0xff)
	b = b[masked+4:]
	if len(b) >= 64 {
		blocks := len(b) &^ 15
		crc = ^crc32.Update(^crc, crc32.IEEETable, b[:blocks])
		b = b[blocks:]
	}
	for ; len(b) >= 4; b = b[4:] {
		crc = addWord(crc, binary.LittleEndian.Uint32(b))
	}
	for _, next := range b {
		crc = shifted[0][byte(crc)^next] ^ crc>>8
	}
	return crc
}

func addWord(crc, word uint32) uint32 {
	crc ^= word
	return shifted[3][byte(crc)] ^ shifted[2][byte(crc>>8)] ^ shifted[1][byte(crc>>16)] ^ shifted[0][crc>>24]
}

// shifted[n] is the CRC of each byte followed by n zeros.
var shifted = func() (tables [4]crc32.Table) {
	tables[0] = *crc32.IEEETable
	for n := 1; n < len(tables); n++ {
		for b, crc := range tables[n-1] {
			tables[n][b] = tables[0][byte(crc)] ^ crc>>8
		}
	}
	return tables
}()

// Polynomials are held as the register holds them, with x^0 in the top bit.
const (
	one        = 1 << 31
	polynomial = crc32.IEEE
)

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ polynomial&-(b&1) // times x
	}
	return product
}

// overX divides by x.
func overX(p uint32) uint32 {
	if p&one != 0 {
		return (p^polynomial)<<1 | 1
	}
	return p << 1
}
