//go:build linux && (amd64 || arm64)

package queue

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// Offsets in struct rxe_recv_wqe.
const (
	recvID  = 0
	recvDMA = 16
)

// A Recv is a receive queue, shared or not. It implements work.RecvQueue.
type Recv struct {
	ring
	oldest uint32
}

// NewRecv returns a queue of at least the given sizes.
func NewRecv(arena *Arena, depth, sges int) (*Recv, error) {
	r, err := newRing(arena, depth, recvDMA+dmaData+sges*SGELen)
	if err != nil {
		return nil, err
	}
	return &Recv{ring: r}, nil
}

// Len implements work.RecvQueue.
func (q *Recv) Len() int { return q.between(q.oldest, q.producer.Load()) }

// Take implements work.RecvQueue.
func (q *Recv) Take(r *work.Recv) bool {
	if !q.Peek(0, r) {
		return false
	}
	q.oldest = (q.oldest + 1) & q.mask
	q.consumer.Store(q.oldest)
	return true
}

// Peek copies the n-th oldest receive into r, and reports whether there is one. It must not run beside Take.
func (q *Recv) Peek(n int, r *work.Recv) bool {
	if n >= q.Len() {
		return false
	}
	entry := q.entry(q.oldest + uint32(n))
	sges, ok := appendSGEs(r.SGEs[:0], entry[recvDMA:])
	*r = work.Recv{ID: native.Uint64(entry[recvID:]), SGEs: sges}
	if !ok {
		r.Defect = qp.LocalOperationError
	}
	return true
}

// Resize moves the queue to a new ring. The engine must be kept away meanwhile.
func (q *Recv) Resize(depth int) error {
	waiting := q.Len()
	if depth < waiting {
		return unix.EINVAL
	}
	err := q.resize(depth, q.oldest, waiting)
	if err == nil {
		q.oldest = 0
	}
	return err
}
