package rxetest

import (
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/packet"
)

// Foreign stands for a region in another process, which has unmapped a part of it.
type Foreign struct {
	*memory.Slices
	Bytes []byte
	Key   packet.Key
	Calls int  // to Gather and Scatter, each of which would cost system calls
	Ended bool // as if with its process
	hole  uint64
}

// HoleLen is the length of a Foreign's unmapped part.
const HoleLen = 256

// RegisterForeign registers 1 KiB at address 0, with a hole at the given address.
func (h *Host) RegisterForeign(hole uint64) *Foreign {
	f := &Foreign{Bytes: Fill(make([]byte, 1024), 1), hole: hole}
	f.Slices = memory.NewSlices(f.Bytes)
	extent := memory.Extent{Place: memory.Place{Space: f}, Length: uint64(len(f.Bytes)), Access: AllAccess}
	f.Key = Must(bridge.Engine(h.Device).Register(bridge.QP(h.QP).Domain(), extent)).Key
	return f
}

// Gather implements memory.Space.
func (f *Foreign) Gather(spans []memory.Span) int { return f.Slices.Gather(f.upToHole(spans)) }

// Scatter implements memory.Space.
func (f *Foreign) Scatter(spans []memory.Span) int { return f.Slices.Scatter(f.upToHole(spans)) }

// Update implements memory.Space.
func (f *Foreign) Update(addr uint64, op memory.Atomic) (uint64, bool) {
	if f.Ended {
		return 0, false
	}
	return f.Slices.Update(addr, op)
}

// Gone implements memory.Space.
func (f *Foreign) Gone() bool { return f.Ended }

func (f *Foreign) upToHole(spans []memory.Span) []memory.Span {
	f.Calls++
	for i, span := range spans {
		if f.Ended || span.Addr >= f.hole && span.Addr < f.hole+HoleLen {
			return spans[:i]
		}
	}
	return spans
}
