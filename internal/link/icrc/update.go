package icrc

import (
	"encoding/binary"
	"hash/crc32"
)

// update is crc32.Update, tuned for packets. The library's vector code takes 64
// bytes or more, in blocks of 16, and does the rest a byte at a time. A packet is
// a whole number of words and nearly always has a rest, so that goes by words here.
func update(crc uint32, b []byte) uint32 {
	if len(b) >= 64 {
		blocks := len(b) &^ 15
		crc, b = crc32.Update(crc, crc32.IEEETable, b[:blocks]), b[blocks:]
	}
	crc = ^crc
	for ; len(b) >= 4; b = b[4:] {
		crc ^= binary.LittleEndian.Uint32(b)
		crc = shifted[3][byte(crc)] ^ shifted[2][byte(crc>>8)] ^ shifted[1][byte(crc>>16)] ^ shifted[0][crc>>24]
	}
	for _, next := range b {
		crc = shifted[0][byte(crc)^next] ^ crc>>8
	}
	return ^crc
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
