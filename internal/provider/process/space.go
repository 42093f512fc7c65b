//go:build linux && (amd64 || arm64)

package process

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/transport/memory"
)

// A Space is the address space of another process, as a home for registered
// memory. Nothing is pinned: a region follows its addresses, not their pages.
type Space struct {
	pid int
	// mem is /proc/PID/mem. It is too slow to copy through, but it stays tied
	// to one address space, whereas after exec or exit the PID names another.
	mem int
}

// OpenSpace returns the thread's address space.
func (t Thread) OpenSpace() (*Space, error) {
	if err := TakeDescriptors(1); err != nil {
		return nil, err
	}
	mem, err := unix.Open(t.path("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		ReturnDescriptors(1)
		return nil, err
	}
	return &Space{t.PID(), mem}, nil
}

// Close lets go of the space, in which no region may be left.
func (s *Space) Close() {
	unix.Close(s.mem)
	ReturnDescriptors(1)
}

// Alive reports whether the address space still exists.
func (s *Space) Alive() bool {
	// Address 0 gives EIO while it does, and end of file afterwards.
	var b [1]byte
	n, _ := unix.Pread(s.mem, b[:], 0)
	return n != 0
}

// Gone implements memory.Space. A process that is ending lets go of its space a moment before that ends.
func (s *Space) Gone() bool {
	var b [1]byte
	_, err := s.move(appendLocal(nil, b[:], false), []unix.RemoteIovec{{Len: len(b)}}, false)
	return errors.Is(err, unix.ESRCH) || !s.Alive()
}

// Gather implements memory.Space.
func (s *Space) Gather(spans []memory.Span) int { return s.copy(spans, false) }

// Scatter implements memory.Space.
func (s *Space) Scatter(spans []memory.Span) int { return s.copy(spans, true) }

// spansPerCall bounds the vectors of one system call, so that they fit the stack.
const spansPerCall = 64

func (s *Space) copy(spans []memory.Span, write bool) (done int) {
	for done < len(spans) && s.Alive() {
		batch := spans[done:min(done+spansPerCall, len(spans))]
		local, remote := make([]unix.Iovec, 0, 2*spansPerCall), make([]unix.RemoteIovec, 0, spansPerCall)
		for _, span := range batch {
			if len(span.Buf) == 0 {
				continue
			}
			local = appendLocal(local, span.Buf, write)
			// The kernel looks up each remote range's pages separately, so join neighbours.
			if last := len(remote) - 1; last >= 0 && remote[last].Base+uintptr(remote[last].Len) == uintptr(span.Addr) {
				remote[last].Len += len(span.Buf)
			} else {
				remote = append(remote, unix.RemoteIovec{Base: uintptr(span.Addr), Len: len(span.Buf)})
			}
		}
		moved, _ := s.move(local, remote, write)
		for _, span := range batch {
			moved -= len(span.Buf)
			if moved < 0 {
				return done
			}
			done++
		}
	}
	return done
}

// appendLocal adds buf to a vector. One copy may store its bytes in any order, but
// programs poll the last byte of a WRITE, so on its way to them that is copied by itself.
func appendLocal(local []unix.Iovec, buf []byte, write bool) []unix.Iovec {
	if last := len(buf) - 1; write && last > 0 {
		return append(local, unix.Iovec{Base: &buf[0], Len: uint64(last)}, unix.Iovec{Base: &buf[last], Len: 1})
	}
	return append(local, unix.Iovec{Base: &buf[0], Len: uint64(len(buf))})
}

// move returns how many bytes it copied. A fault shows as a short count.
func (s *Space) move(local []unix.Iovec, remote []unix.RemoteIovec, write bool) (int, error) {
	through := func(thread int) (int, error) {
		if write {
			return unix.ProcessVMWritev(thread, local, remote, 0)
		}
		return unix.ProcessVMReadv(thread, local, remote, 0)
	}
	moved, err := through(s.pid)
	if !errors.Is(err, unix.ESRCH) {
		return moved, err
	}
	// The main thread has exited, but any other leads to the same memory. None
	// is remembered, for its ID could pass to another process.
	for _, thread := range Thread(s.pid).siblings() {
		moved, err = through(int(thread))
		if !errors.Is(err, unix.ESRCH) {
			break
		}
	}
	return moved, err
}

// Update implements memory.Space. It reads and then writes, so it is not atomic
// against the process's own instructions.
func (s *Space) Update(addr uint64, op memory.Atomic) (original uint64, ok bool) {
	word := []memory.Span{{Addr: addr, Buf: make([]byte, 8)}}
	if s.Gather(word) == 0 {
		return 0, false
	}
	original = binary.NativeEndian.Uint64(word[0].Buf)
	updated := op.Apply(original)
	if updated == original {
		return original, true // a failed compare must not undo a store made meanwhile
	}
	binary.NativeEndian.PutUint64(word[0].Buf, updated)
	return original, s.Scatter(word) == 1
}
