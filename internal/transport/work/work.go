// Package work is where the protocol meets the application's queues. Work
// requests are pulled from them, since posting may make no call, and completions
// are pushed. Each queue has one consumer at a time.
package work

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A SendQueue holds send work requests until they complete.
type SendQueue interface {
	// At returns the n-th oldest incomplete request, or nil if there is none yet.
	// It must return the same Send, untouched, until that is popped.
	At(n int) *Send
	// Pop frees the oldest request, before its completion is pushed.
	Pop()
}

// A RecvQueue holds receive work requests until a message needs one.
type RecvQueue interface {
	// Take moves the oldest receive into r, reusing r.SGEs, and reports whether there was one.
	Take(r *Recv) bool
	// Len returns how many receives are waiting.
	Len() int
}

// A SharedRecvQueue is a RecvQueue that several queue pairs draw from.
type SharedRecvQueue interface {
	RecvQueue
	// PutBack moves a receive that was taken in vain out of r, to be the next one taken.
	PutBack(r *Recv)
}

// A Sink takes completions. Both tasks may push at once.
type Sink interface {
	// Push copies the completion, or returns false if it is full. It must not block.
	Push(*qp.Completion) bool
}

// A Recv is a receive work request.
type Recv struct {
	ID   uint64
	SGEs []qp.SGE
	// Defect, if not Success, is a defect that the queue found. The receive fails with it when used.
	Defect qp.Status
}

// A Send is a send work request. Only the fields that its Op needs are read.
type Send struct {
	ID    uint64
	Op    qp.Op
	Flags qp.SendFlags
	// Defect, if not Success, is a defect found in the request. It fails with
	// that status once everything before it has completed.
	Defect qp.Status

	// The payload is Inline if IsInline, and otherwise the SGEs' memory.
	IsInline bool
	Imm      uint32
	Inline   []byte
	SGEs     []qp.SGE

	RemoteAddr uint64
	Key        packet.Key // the rkey, or the key to invalidate

	FlushLength      uint32
	FlushPlacement   packet.FlushPlacement
	FlushSelectivity packet.FlushSelectivity

	Operand uint64 // what an atomic adds or swaps in; ATOMIC WRITE sends its 8-byte payload instead
	Compare uint64

	// The destination of a datagram. Route comes from the device's Route method.
	Route   *packet.Envelope
	DestQPN packet.QPN
	QKey    packet.QKey

	Binding *memory.Binding // for BindWindow and FastRegister

	Sink Sink // if not nil, it takes the completion in place of the CQ

	Progress // the requester's
}

// Progress is the requester's bookkeeping for a request that it has begun.
type Progress struct {
	First   Seq // of its first packet
	Packets int32
	Length  uint32

	Injected bool // its Defect comes from a fault
	MetRNR   bool // it has drawn an RNR NAK
	Began    clock.Time
}

// End returns the Seq after the request's last packet.
func (p *Progress) End() Seq { return p.First + Seq(p.Packets) }

// A Seq is a PSN that does not wrap, so it can be compared with <. A 2 GiB
// message at the smallest MTU spans half of all PSNs, too far for PSN.Sub.
type Seq int64

// PSN returns the PSN that stands for s on the wire.
func (s Seq) PSN() packet.PSN { return packet.PSN(s) & packet.MaxPSN }
