//go:build linux && (amd64 || arm64)

package uverbs

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/pipe"
	"github.com/gorxe/gorxe/qp"
)

// newPipe gives the caller a descriptor to read events from.
func (r *request) newPipe() (p *pipe.Pipe, fd uint32, err error) {
	p, err = pipe.New(func(readEnd int) error {
		number, err := r.caller.GiveFD(readEnd)
		fd = uint32(number)
		return err
	})
	return p, fd, err
}

// An eventSource is one object's share of a pipe. Each record starts with the
// program's name for the object.
type eventSource struct {
	pipe       *pipe.Pipe // nil for a CQ with no channel
	recordLen  int
	userHandle uint64
	written    atomic.Uint32
}

func (c *Context) asyncSource(userHandle uint64) *eventSource {
	return &eventSource{pipe: c.async.Load(), recordLen: abi.Size[abi.AsyncEvent](), userHandle: userHandle}
}

func (s *eventSource) raise(kind qp.EventKind) {
	s.write(abi.Encode(abi.AsyncEvent{UserHandle: s.userHandle, Type: uint32(kind)}))
}

func (s *eventSource) notify() { s.write(abi.Encode(s.userHandle)) }

func (s *eventSource) write(record []byte) {
	if s.pipe != nil && s.pipe.Write(record) {
		s.written.Add(1)
	}
}

// retire takes back the events of a destroyed object that the program has not
// read, and returns how many it has.
func (r *request) retire(s *eventSource, where check.Acknowledgement, handle uint32) uint32 {
	if s.written.Load() == 0 {
		return 0
	}
	taken := s.written.Load() - uint32(s.pipe.Withdraw(s.recordLen, abi.Encode(s.userHandle)))
	r.device.checker.CheckEvents(r.call, where, s.userHandle, handle, taken)
	return taken
}
