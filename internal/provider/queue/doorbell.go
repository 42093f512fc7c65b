//go:build linux && (amd64 || arm64)

package queue

import (
	"iter"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A queue pair's handle is FirstQPHandle plus its slot on the doorbell page.
const (
	DoorbellSlots = 1 << 14
	FirstQPHandle = 0x40000000
)

// A DoorbellPage is memory that the preloaded library of every process shares with us.
// Through it, ringing a doorbell takes no system call while we are awake.
type DoorbellPage struct {
	fd int
	*doorbellMemory
}

// doorbellMemory is struct doorbell_page of intercept/preload/c/protocol.h.
type doorbellMemory struct {
	rung    atomic.Uint32
	_       [60]byte
	asleep  atomic.Uint32
	_       [60]byte
	yields  atomic.Uint32
	_       [60]byte
	work    atomic.Uint32
	_       [60]byte
	posted  [DoorbellSlots / 64]atomic.Uint64
	accepts [DoorbellSlots]atomic.Uint32
}

// NewDoorbellPage returns a doorbell page on which no queue pair accepts posts. It lasts as long as the process.
func NewDoorbellPage() (*DoorbellPage, error) {
	const size = int(unsafe.Sizeof(doorbellMemory{}))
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
	return &DoorbellPage{fd, (*doorbellMemory)(unsafe.Pointer(&mem[0]))}, nil
}

// FD returns the descriptor that programs map the doorbell page from.
func (p *DoorbellPage) FD() int { return p.fd }

// Accept says whether a slot's queue pair may be posted to. If not, the library asks us, and hears why.
func (p *DoorbellPage) Accept(slot int, accept bool) {
	if accept {
		p.accepts[slot].Store(1)
	} else {
		p.accepts[slot].Store(0)
	}
}

// Answer reports whether any doorbell has rung since the last call.
func (p *DoorbellPage) Answer() bool { return p.rung.Load() != 0 && p.rung.Swap(0) != 0 }

// TakePosted yields each slot below end whose doorbell has rung, and clears it.
func (p *DoorbellPage) TakePosted(end int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range (end + 63) / 64 {
			if p.posted[i].Load() == 0 {
				continue
			}
			for word := p.posted[i].Swap(0); word != 0; word &= word - 1 {
				if slot := 64*i + bits.TrailingZeros64(word); slot < end && !yield(slot) {
					return
				}
			}
		}
	}
}

// Yields counts the times that a program has found a CQ empty and yielded the CPU.
func (p *DoorbellPage) Yields() uint32 { return p.yields.Load() }

// NoteWork tells programs that we are busy for one of them, so that it is worth their while to yield the CPU.
func (p *DoorbellPage) NoteWork() { p.work.Add(1) }

// Sleep waits until a doorbell rings or Wake is called. It may return sooner.
func (p *DoorbellPage) Sleep() {
	const futexWait = 0
	p.asleep.Store(1)
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&p.rung)), futexWait, 0, 0, 0, 0)
	p.asleep.Store(0)
}

// Wake ends the current Sleep, or else the next.
func (p *DoorbellPage) Wake() {
	const futexWake = 1
	p.rung.Store(1)
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&p.rung)), futexWake, 1, 0, 0, 0)
}
