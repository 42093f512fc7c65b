//go:build linux && (amd64 || arm64)

package queue

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

var native = binary.NativeEndian

// Offsets in struct rxe_queue_buf.
const (
	offsetLog2EntrySize = 0
	offsetIndexMask     = 4
	offsetProducer      = 128
	offsetConsumer      = 256
	offsetEntries       = 384
)

// A ring has one producer and one consumer, of which we are one. Its indexes
// stay below the number of slots, and one slot is always empty.
type ring struct {
	arena   *Arena
	mem     []byte
	mapping abi.Mapping

	log2EntrySize int
	mask          uint32
	producer      *atomic.Uint32
	consumer      *atomic.Uint32
}

// newRing returns a ring for at least depth entries of at least entrySize bytes.
func newRing(arena *Arena, depth, entrySize int) (ring, error) {
	r := ring{arena: arena, log2EntrySize: bits.Len(uint(entrySize - 1)), mask: 1<<bits.Len(uint(depth)) - 1}
	var err error
	if r.mem, r.mapping, err = arena.allocate(offsetEntries + (int(r.mask)+1)<<r.log2EntrySize); err != nil {
		return ring{}, err
	}
	clear(r.mem[:offsetEntries])
	native.PutUint32(r.mem[offsetLog2EntrySize:], uint32(r.log2EntrySize))
	native.PutUint32(r.mem[offsetIndexMask:], r.mask)
	r.producer = (*atomic.Uint32)(unsafe.Pointer(&r.mem[offsetProducer]))
	r.consumer = (*atomic.Uint32)(unsafe.Pointer(&r.mem[offsetConsumer]))
	return r, nil
}

// Depth returns how many entries the ring holds.
func (r *ring) Depth() int { return int(r.mask) }

// Waiting returns how many entries the consumer has still to finish with. Any goroutine may call it.
func (r *ring) Waiting() int { return r.between(r.Consumed(), r.producer.Load()) }

// Consumed returns the consumer's index.
func (r *ring) Consumed() uint32 { return r.consumer.Load() }

// Mapping tells the program where to find the ring.
func (r *ring) Mapping() abi.Mapping { return r.mapping }

// Free unmaps the ring, which the engine must have let go of.
func (r *ring) Free() { r.arena.release(r.mem, r.mapping) }

func (r *ring) entry(index uint32) []byte {
	start := offsetEntries + int(index&r.mask)<<r.log2EntrySize
	return r.mem[start : start+1<<r.log2EntrySize]
}

// between returns how many entries lie from one index up to another.
func (r *ring) between(from, to uint32) int { return int((to - from) & r.mask) }

// resize moves count entries, from index first on, to the start of a new ring
// that takes this one's place. Neither side may be using the ring.
func (r *ring) resize(depth int, first uint32, count int) error {
	next, err := newRing(r.arena, depth, 1<<r.log2EntrySize)
	if err != nil {
		return err
	}
	for i := range uint32(count) {
		copy(next.entry(i), r.entry(first+i))
	}
	next.producer.Store(uint32(count))
	r.Free()
	*r = next
	return nil
}
