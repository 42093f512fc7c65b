package icrc

import (
	"encoding/binary"
	"hash/crc32"
)

// These functions work on the CRC's register, which is the complement of the CRC so far.

const (
	polynomial = crc32.IEEE
	blockLen   = 32
)

// addBytes is crc32.Update, tuned for packets. The library's vector code does whole blocks, and
// the rest a byte at a time. A packet is a whole number of words, so here the rest goes by words.
func addBytes(crc uint32, b []byte) uint32 {
	for ; len(b)%4 != 0; b = b[1:] {
		crc = shifted[0][byte(crc)^b[0]] ^ crc>>8
	}
	rest := len(b) % blockLen
	return addBlocks(addWords(crc, b[:rest]), b[rest:])
}

func addBlocksPortably(crc uint32, b []byte) uint32 {
	if len(b) < 64 { // the least that the library's vector code takes
		return addWords(crc, b)
	}
	return ^crc32.Update(^crc, crc32.IEEETable, b)
}

func addWords(crc uint32, b []byte) uint32 {
	for ; len(b) >= 4; b = b[4:] {
		crc = addWord(crc, binary.LittleEndian.Uint32(b))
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
