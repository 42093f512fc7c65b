package rxe

import (
	"cmp"
	"io"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// RemoteMemory is a part of a peer's region, as an io.ReaderAt and an io.WriterAt. Each call is an RDMA READ
// or WRITE straight to or from the caller's slice, and returns once that has completed. Any number of
// goroutines may use it. It needs no closing.
//
// Its completions never reach a CQ, so the queue pair can carry other work too. It takes at most half of
// the send queue. A call has no deadline: it ends when the retries run out, or the queue pair is stopped or closed.
// As with any request, a wrong key or a range that the peer has not registered fails the queue pair.
type RemoteMemory struct {
	qp    *QP
	start Remote
	size  int64
	slots chan struct{} // holds one for each request under way
}

// RemoteMemory returns the size bytes of the peer's memory from start on. The queue pair must be RC.
func (q *QP) RemoteMemory(start Remote, size int64) *RemoteMemory {
	return &RemoteMemory{qp: q, start: start, size: size, slots: make(chan struct{}, max(1, q.capacity.SendWRs/2))}
}

// Size returns the number of bytes.
func (m *RemoteMemory) Size() int64 { return m.size }

// ReadAt implements io.ReaderAt. If p goes past the end, it reads what there is and returns io.EOF.
func (m *RemoteMemory) ReadAt(p []byte, offset int64) (int, error) {
	if err := m.check(offset); err != nil {
		return 0, err
	}
	if offset >= m.size {
		return 0, io.EOF
	}
	n, err := m.transfer(OpRead, p[:min(int64(len(p)), m.size-offset)], offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt implements io.WriterAt. If p goes past the end, it writes nothing and returns ErrInvalid.
func (m *RemoteMemory) WriteAt(p []byte, offset int64) (int, error) {
	if err := m.check(offset); err != nil {
		return 0, err
	}
	if int64(len(p)) > m.size-offset {
		return 0, errs.Invalidf("%d bytes at offset %d go past the end of the remote memory, which has %d", len(p), offset, m.size)
	}
	return m.transfer(OpWrite, p, offset)
}

func (m *RemoteMemory) check(offset int64) error {
	switch {
	case m.qp.Type() != RC:
		return errs.Invalidf("QP %v is %v; remote memory needs RC, since no other type confirms a transfer", m.qp.QPN(), m.qp.Type())
	case offset < 0 || m.size < 0:
		return errs.Invalidf("the offset is %d and the size of the remote memory is %d; neither can be negative", offset, m.size)
	}
	return nil
}

func (m *RemoteMemory) transfer(op Op, p []byte, offset int64) (n int, err error) {
	m.slots <- struct{}{}
	defer func() { <-m.slots }()
	for n < len(p) {
		const longest = MaxMessageLen / 2 // which fits an int on any system
		part := p[n:][:min(len(p)-n, longest)]
		if err := m.transferPart(op, part, Remote{m.start.Addr + uint64(offset) + uint64(n), m.start.Key}); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (m *RemoteMemory) transferPart(op Op, part []byte, at Remote) error {
	q := m.qp
	if op == OpWrite && len(part) <= q.capacity.InlineLen {
		return q.do(SendWR{Op: op, Inline: part, Remote: at})
	}
	// Registering copies nothing, and closing the region is what keeps the device off the caller's slice afterwards.
	mr, err := q.pd.RegMR(part, LocalWrite)
	if err != nil {
		return err
	}
	err = q.do(SendWR{Op: op, SGEs: []SGE{mr.SGE(0, len(part))}, Remote: at})
	return cmp.Or(err, mr.Close())
}
