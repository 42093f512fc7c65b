// Package abi describes the structures that libibverbs, its rxe provider and
// librdmacm exchange with Linux, as laid out by the headers in <rdma/>.
//
// Padding is spelled out with blank fields, so a structure's encoding is its
// fields one after another, in the host's byte order.
package abi

import "encoding/binary"

// Decode fills a T from b. The structures grow at their ends from one release
// to the next, so missing bytes read as zero and extra bytes are ignored.
func Decode[T any](b []byte) T {
	var v T
	whole := make([]byte, binary.Size(&v))
	copy(whole, b)
	if _, err := binary.Decode(whole, binary.NativeEndian, &v); err != nil {
		panic(err) // T has no fixed size
	}
	return v
}

// Encode returns the bytes of v.
func Encode[T any](v T) []byte {
	b, err := binary.Append(nil, binary.NativeEndian, &v)
	if err != nil {
		panic(err) // T has no fixed size
	}
	return b
}

// Size returns the length of a T's encoding.
func Size[T any]() int { return binary.Size(new(T)) }

// Flag returns 1 for true and 0 for false.
func Flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

// Memory is a caller's.
type Memory interface {
	Read(addr uint64, b []byte) error
}

// Load reads a T from memory.
func Load[T any](m Memory, addr uint64) (T, error) {
	b := make([]byte, Size[T]())
	err := m.Read(addr, b)
	return Decode[T](b), err
}

// LoadAll reads an array of them.
func LoadAll[T any](m Memory, addr uint64, count int) ([]T, error) {
	all, b := make([]T, count), make([]byte, count*Size[T]())
	err := m.Read(addr, b)
	_, _ = binary.Decode(b, binary.NativeEndian, all) // b has their size
	return all, err
}
