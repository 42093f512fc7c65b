package icrc

import (
	"github.com/klauspost/cpuid/v2"

	"github.com/gorxe/gorxe/packet"
)

// Package crc32 multiplies 16 bytes at a time, or 64 with AVX-512. Between the two are the many
// processors that can multiply 32. On those, this file halves the cost of the ICRC.
var hasWideMultiply = cpuid.CPU.Supports(cpuid.AVX2, cpuid.VPCLMULQDQ) && !cpuid.CPU.Supports(cpuid.AVX512F)

func addPacket(crc uint32, b []byte) uint32 {
	if !hasWideMultiply || len(b)%4 != 0 || len(b) < packet.BTHLen || len(b) > MaxLen {
		return addPacketPortably(crc, b)
	}
	high, low := sumOfProducts(crc, b, &weights[len(b)/4%2][(MaxLen-len(b))/8])
	return addWord(addWord(0, uint32(high)), uint32(high>>32)) ^ low
}

// A CRC is the sum of its input's pieces, each times a power of x that depends only on how far the piece is from
// the end. weights has those for pieces of 8 bytes. The second row is for a packet that ends in half a piece,
// which is filled up with zeros. Both rows have room for the rest of a last block of 32 bytes.
var weights = func() (rows [2][MaxLen/8 + 3]uint64) {
	const x32 = polynomial
	weight := overX(one) // the instruction itself multiplies by x
	for i := MaxLen/8 - 1; i >= 0; i-- {
		rows[1][i] = uint64(weight)
		weight = multiply(weight, x32)
		rows[0][i] = uint64(weight)
		weight = multiply(weight, x32)
	}
	return rows
}()

// sumOfProducts multiplies each piece of b by its weight. It adds crc to the first word, and masks the byte
// after that. The sum has 96 bits. b must be one or more whole words, and weights must have four entries for each
// block of 32 bytes that b starts.
//
//go:noescape
func sumOfProducts(crc uint32, b []byte, weights *uint64) (high uint64, low uint32)
