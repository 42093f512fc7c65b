// Package memory is registered memory: the keys that guard it and the copying in and out of it.
package memory

import "github.com/gorxe/gorxe/packet"

// A Space is memory that regions lie in: a Go slice, a list of pages, or another
// process. It copies in batches, since each call may cost a system call. It must
// be comparable, and both tasks may use it at once.
type Space interface {
	// Gather fills each span's Buf from the space, and Scatter writes each to
	// it. Both work in order and return how many spans they did in full.
	Gather([]Span) int
	Scatter([]Span) int
	// Update applies op to the 64-bit word at addr, which is in host byte order,
	// and returns what it held. Calls come one at a time.
	Update(addr uint64, op Atomic) (original uint64, ok bool)
	// Gone is asked after a failure. It reports whether the whole space has ended, as with its process.
	Gone() bool
}

// A Span pairs an address in a Space with bytes of a packet.
type Span struct {
	Addr uint64
	Buf  []byte
	psn  packet.PSN
}

// An Atomic is an operation on one word.
type Atomic struct {
	Kind             AtomicKind
	Operand, Compare uint64
}

// AtomicKind tells the atomic operations apart.
type AtomicKind uint8

// The atomic operations.
const (
	FetchAdd AtomicKind = iota
	CompareSwap
	Store
)

// Apply returns what a word that holds original becomes.
func (a Atomic) Apply(original uint64) uint64 {
	switch {
	case a.Kind == FetchAdd:
		return original + a.Operand
	case a.Kind == Store || original == a.Compare:
		return a.Operand
	}
	return original
}

// A Place is a checked address in a Space.
type Place struct {
	Space Space
	Addr  uint64
}
