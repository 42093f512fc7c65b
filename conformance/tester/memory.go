package tester

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// RegionPackets is the size of a QP's region, in path MTUs.
const RegionPackets = 16

// A Region is memory of the device that the tester's requests aim at.
type Region struct {
	agent.MR
	Initial []byte
	Model   []byte // what it holds if every WRITE that was built is carried out
	word    uint64 // the same for its first word and the atomics
	used    int
}

func (t *T) newModel(mr agent.MR) *Region {
	initial := t.Pattern(mr.Length)
	clear(initial[:WordLen])
	return &Region{MR: mr, Initial: initial, Model: slices.Clone(initial), used: WordLen}
}

// NewRegion registers memory on the device, and fills it.
func (t *T) NewRegion(pd agent.PD, length int, access qp.Access) *Region {
	r := t.newModel(t.register(pd, length, access))
	t.Must(t.Verbs().WriteMemory(r.Handle, 0, r.Initial))
	return r
}

func (t *T) register(pd agent.PD, length int, access qp.Access) agent.MR {
	mr, err := t.Verbs().RegMR(pd, agent.MRSpec{Length: length, Access: access | qp.LocalWrite})
	t.Must(err)
	return mr
}

// take returns the offset of length unused bytes, with a gap after them that shows an overrun.
func (r *Region) take(t *T, length int) int {
	offset := r.used
	r.Need(t, offset+length)
	r.used = (offset + length + 2*WordLen - 1) / WordLen * WordLen
	return offset
}

// Need skips the case if the region is shorter than length.
func (r *Region) Need(t *T, length int) {
	if length > r.Length {
		t.Skip(fmt.Sprintf("needs a region of more than %d bytes", r.Length))
	}
}

// result returns what an atomic leaves in a word.
func (w Work) result(word uint64) uint64 {
	switch {
	case w.Op == packet.OpFetchAdd:
		return word + w.SwapAdd
	case word == w.Compare:
		return w.SwapAdd
	}
	return word
}

// ExpectMemory expects the device's region to hold the data of these WRITEs, and
// to be as it was everywhere else. Atomics that were carried out may be listed too.
// On a fixed QP that cannot be READ, the case is [Unchecked].
func (q *QP) ExpectMemory(done ...*Message) {
	got := q.ReadRegion()
	if got == nil {
		return
	}
	want := slices.Clone(q.Region.Initial)
	for _, m := range done {
		if m.work.IsAtomic() && q.ByteOrder == nil {
			copy(want, got[:WordLen]) // its byte order is the device's choice
		} else {
			copy(want[m.Offset:], m.stored)
		}
	}
	q.T.EqualBytes("the device's region", want, got)
}

// AlsoExpectMemory is ExpectMemory where that is not the case's point.
func (q *QP) AlsoExpectMemory(done ...*Message) { q.T.Aside(func() { q.ExpectMemory(done...) }) }

// ReadRegion returns nil if the region cannot be seen.
func (q *QP) ReadRegion() []byte {
	if q.T.Fixed == nil {
		return q.T.ReadMemory(q.Region.MR)
	}
	data, whyNot := q.T.Tester.driver.ReadRegion(q, q.T.asides > 0)
	if data == nil {
		q.T.CannotSee("memory", whyNot)
	}
	return data
}

// ReadMemory returns what the device's host sees in a region.
func (t *T) ReadMemory(mr agent.MR) []byte {
	data, err := t.Verbs().ReadMemory(mr.Handle, 0, mr.Length)
	t.Must(err)
	return data
}

// A Buffer is the memory of one work request of the device.
type Buffer struct {
	agent.MR
	ID      uint64
	Length  int
	Initial []byte // longer than length, to show an overrun
}

// NewBuffer registers and fills the memory for a work request.
func (t *T) NewBuffer(length int) *Buffer {
	const guard = 64
	v := t.Verbs()
	b := &Buffer{MR: t.register(t.PD, length+guard, 0), ID: t.NewID(), Length: length, Initial: t.Pattern(length + guard)}
	t.Must(v.WriteMemory(b.Handle, 0, b.Initial))
	return b
}

// SGEs lists the whole buffer.
func (b *Buffer) SGEs() []qp.SGE {
	if b.Length == 0 {
		return nil // some devices take an entry of length 0 for one of 2 GiB
	}
	return []qp.SGE{b.SGE(0, b.Length)}
}

// Holding returns the buffer's bytes once data has been stored at its start.
func (b *Buffer) Holding(data []byte) []byte {
	return append(slices.Clone(data), b.Initial[min(len(data), len(b.Initial)):]...)
}

// Pattern returns bytes that are like no others in the case, and the same in every run.
func (t *T) Pattern(length int) []byte {
	t.patterns++
	return nthPattern(t.patterns, length)
}

func nthPattern(n, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data)
	return data
}

// EqualBytes is Equal for bytes. It shows the first that differ.
func (t *T) EqualBytes(what string, want, got []byte) {
	if bytes.Equal(want, got) {
		return
	}
	Equal(t, "length of "+what, len(want), len(got))
	at := 0
	for want[at] == got[at] {
		at++
	}
	end := min(at+8, len(want))
	t.Fail(fmt.Sprintf("% x at byte %d of %s", want[at:end], at, what), fmt.Sprintf("% x", got[at:end]))
}

// End returns the address after the last byte.
func (r *Region) End() uint64 { return r.Addr + uint64(r.Length) }
