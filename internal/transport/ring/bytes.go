package ring

import (
	"encoding/binary"
	"sync/atomic"
)

// Bytes is a queue of byte strings of any length, for one producer and one consumer.
type Bytes struct {
	buf  []byte
	tail atomic.Uint64 // bytes written
	_    [56]byte
	head atomic.Uint64 // bytes released
	read uint64        // bytes returned by Next
}

const (
	lengthLen = 4
	// wrapMark, in place of a length, says that the next record is at the start of the buffer.
	wrapMark = 1<<32 - 1
)

// NewBytes returns a queue with a buffer of about size bytes.
func NewBytes(size int) *Bytes { return &Bytes{buf: make([]byte, recordLen(size))} }

// recordLen keeps records aligned, so that a length always fits before the buffer's end.
func recordLen(n int) uint64 { return uint64(lengthLen+n+lengthLen-1) &^ (lengthLen - 1) }

// Push appends a copy of b, and reports whether there was room.
func (r *Bytes) Push(b []byte) bool {
	size, tail, need := uint64(len(r.buf)), r.tail.Load(), recordLen(len(b))
	at, skipped := tail%size, uint64(0)
	if at+need > size {
		skipped = size - at
	}
	if tail+skipped+need-r.head.Load() > size {
		return false
	}
	if skipped > 0 {
		binary.NativeEndian.PutUint32(r.buf[at:], wrapMark)
		at = 0
	}
	binary.NativeEndian.PutUint32(r.buf[at:], uint32(len(b)))
	copy(r.buf[at+lengthLen:], b)
	r.tail.Store(tail + skipped + need)
	return true
}

// Next returns the next string, or nil. It stays valid until Release.
func (r *Bytes) Next() []byte {
	if r.read == r.tail.Load() {
		return nil
	}
	size := uint64(len(r.buf))
	at := r.read % size
	if binary.NativeEndian.Uint32(r.buf[at:]) == wrapMark {
		r.read += size - at
		at = 0
	}
	n := int(binary.NativeEndian.Uint32(r.buf[at:]))
	r.read += recordLen(n)
	return r.buf[at+lengthLen:][:n]
}

// Release frees every string that Next has returned.
func (r *Bytes) Release() { r.head.Store(r.read) }
