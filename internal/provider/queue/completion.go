//go:build linux && (amd64 || arm64)

package queue

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/qp"
)

// Offsets in struct ib_uverbs_wc.
const (
	wcID        = 0
	wcStatus    = 8
	wcOpcode    = 12
	wcLength    = 20
	wcImm       = 24 // or the invalidated key
	wcQPN       = 28
	wcSourceQPN = 32
	wcFlags     = 36
	wcSL        = 44
	wcPort      = 46
	wcLen       = 48
)

// Bits of ibv_wc_flags.
const (
	wcHasGRH         = 1 << 0
	wcHasImm         = 1 << 1
	wcHasInvalidated = 1 << 3
)

// wcOpcodes translates an operation into an ibv_wc_opcode.
var wcOpcodes = [256]uint8{
	qp.Send: 0, qp.SendImm: 0, qp.SendInvalidate: 0, qp.Write: 1, qp.WriteImm: 1, qp.Read: 2,
	qp.CompareSwap: 3, qp.FetchAdd: 4, qp.BindWindow: 5, qp.LocalInvalidate: 6, qp.Flush: 8, qp.AtomicWrite: 9,
	qp.Recv: 128, qp.RecvWriteImm: 129,
}

// Completions is a completion queue's ring. It implements work.Sink.
type Completions struct {
	mu sync.Mutex // the two tasks take turns as the one producer
	ring
	next  uint32
	grhSL uint8
}

// NewCompletions returns a queue of at least the given depth, for a device with one IP version.
func NewCompletions(arena *Arena, depth int, ipv4 bool) (*Completions, error) {
	r, err := newRing(arena, depth, wcLen)
	if err != nil {
		return nil, err
	}
	// On RoCE, Mellanox NICs put the kind of packet where InfiniBand has the
	// service level, and UCX drops IPv4 datagrams that do not say so.
	const slIPv6, slIPv4 = 1, 2
	q := &Completions{ring: r, grhSL: slIPv6}
	if ipv4 {
		q.grhSL = slIPv4
	}
	return q, nil
}

// Push implements work.Sink.
func (q *Completions) Push(c *qp.Completion) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.between(q.consumer.Load(), q.next) == q.Depth() {
		return false
	}
	q.encode(q.entry(q.next), c)
	q.next = (q.next + 1) & q.mask
	q.producer.Store(q.next)
	return true
}

// Len returns how many completions have not been polled.
func (q *Completions) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.between(q.consumer.Load(), q.next)
}

func (q *Completions) encode(wc []byte, c *qp.Completion) {
	clear(wc)
	native.PutUint64(wc[wcID:], c.ID)
	native.PutUint32(wc[wcStatus:], uint32(c.Status))
	native.PutUint32(wc[wcOpcode:], uint32(wcOpcodes[c.Op]))
	native.PutUint32(wc[wcLength:], c.Length)
	native.PutUint32(wc[wcQPN:], uint32(c.QPN))
	native.PutUint32(wc[wcSourceQPN:], uint32(c.SourceQPN))
	wc[wcPort] = abi.Port
	var flags uint32
	if c.HasGRH {
		flags |= wcHasGRH
		wc[wcSL] = q.grhSL
	}
	if c.HasImm {
		flags |= wcHasImm
		binary.BigEndian.PutUint32(wc[wcImm:], c.Imm)
	}
	if c.HasInvalidated {
		flags |= wcHasInvalidated
		native.PutUint32(wc[wcImm:], uint32(c.InvalidatedKey))
	}
	native.PutUint32(wc[wcFlags:], flags)
}

// Resize moves the queue to a new ring, which must hold what has not been polled.
func (q *Completions) Resize(depth int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	oldest := q.consumer.Load()
	waiting := q.between(oldest, q.next)
	if depth < waiting {
		return unix.EINVAL
	}
	err := q.resize(depth, oldest, waiting)
	if err == nil {
		q.next = uint32(waiting)
	}
	return err
}
