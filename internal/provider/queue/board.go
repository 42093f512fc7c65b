//go:build linux && (amd64 || arm64)

package queue

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A queue pair's handle is FirstQPHandle plus its slot on the board.
const (
	BoardSlots    = 1 << 14
	FirstQPHandle = 0x40000000
)

// A Board is memory that the preloaded library of every process shares with us.
// Through it, ringing a doorbell takes no system call while we are awake.
type Board struct {
	fd int
	*boardMemory
}

// boardMemory is struct board of intercept/preload/c/protocol.h.
type boardMemory struct {
	rung    atomic.Uint32
	_       [60]byte
	asleep  atomic.Uint32
	_       [60]byte
	yields  atomic.Uint32
	_       [60]byte
	work    atomic.Uint32
	_       [60]byte
	posted  [BoardSlots / 64]atomic.Uint64
	accepts [BoardSlots]atomic.Uint32
}

// NewBoard returns a board on which no queue pair accepts posts. It lasts as long as the process.
func NewBoard() (*Board, error) {
	const size = int(unsafe.Sizeof(boardMemory{}))
	fd, err := newSharedFile("gorxe-doorbells")
	if err != nil {
		return nil, err
	}
	var mem []byte
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		mem, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &Board{fd, (*boardMemory)(unsafe.Pointer(&mem[0]))}, nil
}

// FD returns the descriptor that programs map the board from.
func (b *Board) FD() int { return b.fd }

// Accept says whether a slot's queue pair may be posted to. If not, the library asks us, and hears why.
func (b *Board) Accept(slot int, accept bool) {
	if accept {
		b.accepts[slot].Store(1)
	} else {
		b.accepts[slot].Store(0)
	}
}

// Answer reports whether any doorbell has rung since the last call.
func (b *Board) Answer() bool { return b.rung.Load() != 0 && b.rung.Swap(0) != 0 }

// TakePosted yields each slot below end whose doorbell has rung, and clears it.
func (b *Board) TakePosted(end int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range (end + 63) / 64 {
			if b.posted[i].Load() == 0 {
				continue
			}
			for word := b.posted[i].Swap(0); word != 0; word &= word - 1 {
				if slot := 64*i + bits.TrailingZeros64(word); slot < end && !yield(slot) {
					return
				}
			}
		}
	}
}

// Yields counts the times that a program has found a CQ empty and offered its processor.
func (b *Board) Yields() uint32 { return b.yields.Load() }

// NoteWork tells programs that we are busy for one of them, so that it is worth offering their processors.
func (b *Board) NoteWork() { b.work.Add(1) }

// Sleep waits until a doorbell rings or Wake is called. It may return sooner.
func (b *Board) Sleep() {
	const futexWait = 0
	b.asleep.Store(1)
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&b.rung)), futexWait, 0, 0, 0, 0)
	b.asleep.Store(0)
}

// Wake ends the current Sleep, or else the next.
func (b *Board) Wake() {
	const futexWake = 1
	b.rung.Store(1)
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&b.rung)), futexWake, 1, 0, 0, 0)
}
