package memory

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"
)

// Slices is a Space made of Go slices laid end to end, with addresses from 0.
// An ordinary region has one; a fast registration may have many.
type Slices struct {
	parts [][]byte
	ends  []uint64 // the address just past each part
}

// NewSlices returns the space of the given parts.
func NewSlices(parts ...[]byte) *Slices {
	s := new(Slices)
	for _, part := range parts {
		if len(part) > 0 {
			s.ends = append(s.ends, s.Len()+uint64(len(part)))
			s.parts = append(s.parts, part)
		}
	}
	return s
}

// Len returns the size of the space.
func (s *Slices) Len() uint64 {
	if len(s.ends) == 0 {
		return 0
	}
	return s.ends[len(s.ends)-1]
}

// from returns the bytes from addr to the end of its part. Keys are checked
// before any copy, so addr is always inside the space.
func (s *Slices) from(addr uint64) []byte {
	if addr < s.ends[0] {
		return s.parts[0][addr:]
	}
	i, _ := slices.BinarySearch(s.ends, addr+1)
	return s.parts[i][addr-s.ends[i-1]:]
}

// Gather implements Space.
func (s *Slices) Gather(spans []Span) int {
	for i := range spans {
		for span, done := &spans[i], 0; done < len(span.Buf); {
			done += copy(span.Buf[done:], s.from(span.Addr+uint64(done)))
		}
	}
	return len(spans)
}

// Scatter implements Space.
func (s *Slices) Scatter(spans []Span) int {
	for i := range spans {
		for span, done := &spans[i], 0; done < len(span.Buf); {
			done += copy(s.from(span.Addr+uint64(done)), span.Buf[done:])
		}
	}
	return len(spans)
}

// Gone implements Space.
func (*Slices) Gone() bool { return false }

// Update implements Space. On an aligned word it is also atomic against the program's own sync/atomic calls.
func (s *Slices) Update(addr uint64, op Atomic) (uint64, bool) {
	if b := s.from(addr); len(b) >= 8 && uintptr(unsafe.Pointer(&b[0]))%8 == 0 {
		word := (*atomic.Uint64)(unsafe.Pointer(&b[0]))
		for {
			if original := word.Load(); word.CompareAndSwap(original, op.Apply(original)) {
				return original, true
			}
		}
	}
	var word [8]byte
	span := []Span{{Addr: addr, Buf: word[:]}}
	s.Gather(span)
	original := binary.NativeEndian.Uint64(word[:])
	binary.NativeEndian.PutUint64(word[:], op.Apply(original))
	s.Scatter(span)
	return original, true
}
