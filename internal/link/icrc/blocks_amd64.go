package icrc

import "github.com/klauspost/cpuid/v2"

// Package crc32 multiplies 16 bytes at a time, or 64 with AVX-512. Between the two are the many
// processors that can multiply 32, which takes a tenth off the whole cost of a WRITE.
var hasWideMultiply = cpuid.CPU.Supports(cpuid.AVX2, cpuid.VPCLMULQDQ) && !cpuid.CPU.Supports(cpuid.AVX512F)

// A CRC is the sum of its input's words, each times a power of x that depends only on how far the
// word is from the end. weights has those for the 8-byte words of the longest packet.
var weights = func() (all [MaxLen / 8]uint64) {
	const x31, x32 = 1, polynomial
	x64 := multiply(x32, x32)
	weight := uint32(x31) // the last word's is x^32, and the instruction itself adds one x
	for i := len(all) - 1; i >= 0; i-- {
		all[i] = uint64(weight)
		weight = multiply(weight, x64)
	}
	return all
}()

// addBlocks is addBytes for whole blocks.
func addBlocks(crc uint32, b []byte) uint32 {
	if !hasWideMultiply || len(b) == 0 || len(b) > MaxLen {
		return addBlocksPortably(crc, b)
	}
	high, low := sumOfProducts(crc, b, &weights[len(weights)-len(b)/8])
	return addWord(addWord(0, uint32(high)), uint32(high>>32)) ^ low
}

// sumOfProducts multiplies each word of b by its weight, with crc added to the first. The sum has 96 bits.
//
//go:noescape
func sumOfProducts(crc uint32, b []byte, weights *uint64) (high uint64, low uint32)
