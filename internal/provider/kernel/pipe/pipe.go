//go:build linux && (amd64 || arm64)

// Package pipe stands in for the kernel's event descriptors. The program
// holds a pipe's read end, so read, poll and O_NONBLOCK need no supervision.
package pipe

import (
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Pipe is the write end. Its methods never block, except WaitAbandoned, and
// do nothing once it is closed.
type Pipe struct {
	ID process.FileID

	file *os.File
	conn syscall.RawConn

	mu       sync.Mutex // keeps writes out of a withdrawal
	backlog  []byte     // the records that did not fit; Linux loses none
	draining bool       // a goroutine waits to write them
}

// New makes a pipe and lends its read end to give, which must copy it.
func New(give func(readEnd int) error) (*Pipe, error) {
	if err := process.TakeDescriptors(1); err != nil {
		return nil, err
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		process.ReturnDescriptors(1)
		return nil, err
	}
	defer unix.Close(ends[0])
	err := unix.SetNonblock(ends[1], true)
	p := &Pipe{file: os.NewFile(uintptr(ends[1]), "events")}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	if err == nil {
		p.ID, err = process.IDOf(ends[1])
	}
	if err == nil {
		err = give(ends[0])
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Write queues one record, whose size must be a power of two. It reports false if the pipe is abandoned or closed.
func (p *Pipe) Write(record []byte) (queued bool) {
	p.locked(func(fd int) {
		p.backlog = append(p.backlog, record...)
		queued = p.draining || p.flush(fd)
	})
	return queued
}

// flush writes the backlog, or leaves to a goroutine what does not fit. It reports false if nobody will read.
func (p *Pipe) flush(fd int) bool {
	const whole = 4096 // PIPE_BUF: a write of that much is all or nothing
	for len(p.backlog) > 0 {
		n, err := unix.Write(fd, p.backlog[:min(whole, len(p.backlog))])
		switch {
		case err == nil:
			p.backlog = p.backlog[n:]
		case !errors.Is(err, unix.EAGAIN):
			p.backlog = nil
			return false
		case !grow(fd):
			if !p.draining {
				p.draining = true
				go p.drain()
			}
			return true
		}
	}
	return true
}

// grow doubles a pipe as far as any user may, so that a reader seldom finds it empty while there is a backlog.
func grow(fd int) bool {
	const most = 1 << 20
	size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err == nil && size < most {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 2*size)
	}
	return err == nil && size < most
}

func (p *Pipe) drain() {
	_ = p.conn.Write(func(fd uintptr) (done bool) { // fails only when closed
		p.mu.Lock()
		defer p.mu.Unlock()
		p.flush(int(fd))
		p.draining = len(p.backlog) > 0
		return !p.draining
	})
}

// Withdraw takes back the unread records, each of size bytes, that start with
// prefix, and returns how many there were.
func (p *Pipe) Withdraw(size int, prefix []byte) (withdrawn int) {
	p.locked(func(fd int) {
		queued := queuedIn(fd)
		if queued+len(p.backlog) == 0 {
			return
		}
		// A read end kept open would hide the program's closing its own.
		readEnd, err := process.Reopen(fd, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			return
		}
		defer unix.Close(readEnd)
		unread := make([]byte, queued)
		n, _ := unix.Read(readEnd, unread)
		var kept []byte
		for record := range slices.Chunk(append(unread[:max(n, 0)], p.backlog...), size) {
			if len(record) == size && slices.Equal(record[:len(prefix)], prefix) {
				withdrawn++
			} else {
				kept = append(kept, record...)
			}
		}
		p.backlog = kept
		p.flush(fd)
	})
	return withdrawn
}

// Empty reports whether nothing is waiting to be read.
func (p *Pipe) Empty() (empty bool) {
	p.locked(func(fd int) { empty = queuedIn(fd) == 0 })
	return empty
}

func queuedIn(fd int) int {
	queued, _ := unix.IoctlGetInt(fd, unix.TIOCINQ) // FIONREAD, which a pipe always has
	return queued
}

// Abandoned reports whether every process has closed the read end.
func (p *Pipe) Abandoned() bool {
	abandoned := true
	p.locked(func(fd int) { abandoned = hasNoReader(uintptr(fd)) })
	return abandoned
}

// WaitAbandoned returns once the pipe is abandoned or closed.
func (p *Pipe) WaitAbandoned() {
	// A write end never becomes readable, but an error wakes readers too.
	_ = p.conn.Read(hasNoReader)
}

func hasNoReader(fd uintptr) bool {
	state := []unix.PollFd{{Fd: int32(fd)}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents&unix.POLLERR != 0
}

// Close closes the write end.
func (p *Pipe) Close() {
	if p.file.Close() == nil {
		process.ReturnDescriptors(1)
	}
}

func (p *Pipe) locked(use func(fd int)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.conn.Control(func(fd uintptr) { use(int(fd)) }) // fails only when closed
}
