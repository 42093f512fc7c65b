package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// regionPackets is the size of a QP's region, in path MTUs.
const regionPackets = 16

// A region is memory of the device that the tester's requests aim at.
type region struct {
	agent.MR
	initial []byte
	model   []byte // what it holds if every WRITE that was built is carried out
	word    uint64 // the same for its first word and the atomics
	used    int
}

func (t *T) newModel(mr agent.MR) *region {
	initial := t.pattern(mr.Length)
	clear(initial[:wordLen])
	return &region{MR: mr, initial: initial, model: slices.Clone(initial), used: wordLen}
}

func (t *T) newRegion(pd agent.PD, length int, access qp.Access) *region {
	r := t.newModel(t.register(pd, length, access))
	t.must(t.verbs().WriteMemory(r.Handle, 0, r.initial))
	return r
}

func (t *T) register(pd agent.PD, length int, access qp.Access) agent.MR {
	mr, err := t.verbs().RegMR(pd, agent.MRSpec{Length: length, Access: access | qp.LocalWrite})
	t.must(err)
	return mr
}

// take returns the offset of length unused bytes, with a gap after them that shows an overrun.
func (r *region) take(t *T, length int) int {
	offset := r.used
	r.need(t, offset+length)
	r.used = (offset + length + 2*wordLen - 1) / wordLen * wordLen
	return offset
}

func (r *region) need(t *T, length int) {
	if length > r.Length {
		t.Skip(fmt.Sprintf("needs a region of more than %d bytes", r.Length))
	}
}

// applyAtomic returns what an atomic finds, as it travels.
func (r *region) applyAtomic(w Work) []byte {
	found := binary.BigEndian.AppendUint64(nil, r.word)
	if w.Op == packet.OpFetchAdd {
		r.word += w.SwapAdd
	} else if r.word == w.Compare {
		r.word = w.SwapAdd
	}
	return found
}

// ExpectMemory expects the device's region to hold the data of these WRITEs, and
// to be as it was everywhere else. Atomics that were carried out may be listed too.
// On a fixed QP that cannot be READ, the case is [Unchecked].
func (q *QP) ExpectMemory(done ...*Message) {
	got := q.readRegion()
	if got == nil {
		return
	}
	want := slices.Clone(q.region.initial)
	for _, m := range done {
		if m.work.isAtomic() {
			copy(want, got[:wordLen]) // its byte order is the device's choice
		} else {
			copy(want[m.offset:], m.data)
		}
	}
	q.t.equalBytes("the device's region", want, got)
}

// alsoExpectMemory is ExpectMemory where that is not the case's point.
func (q *QP) alsoExpectMemory(done ...*Message) { q.t.aside(func() { q.ExpectMemory(done...) }) }

// readRegion returns nil if the region cannot be seen.
func (q *QP) readRegion() []byte {
	f := q.t.tester.fixed
	if f == nil {
		return q.t.read(q.region.MR)
	}
	data, whyNot := f.readRegion(q)
	if data == nil {
		q.t.cannotSee("memory", whyNot)
	}
	return data
}

func (t *T) read(mr agent.MR) []byte {
	data, err := t.verbs().ReadMemory(mr.Handle, 0, mr.Length)
	t.must(err)
	return data
}

// A buffer is the memory of one work request of the device.
type buffer struct {
	agent.MR
	id      uint64
	length  int
	initial []byte // longer than length, to show an overrun
}

func (t *T) newBuffer(length int) *buffer {
	const guard = 64
	v := t.verbs()
	b := &buffer{MR: t.register(t.pd, length+guard, 0), id: t.newID(), length: length, initial: t.pattern(length + guard)}
	t.must(v.WriteMemory(b.Handle, 0, b.initial))
	return b
}

func (b *buffer) sges() []qp.SGE {
	if b.length == 0 {
		return nil // some devices take an entry of length 0 for one of 2 GiB
	}
	return []qp.SGE{b.SGE(0, b.length)}
}

// holding returns the buffer's bytes once data has been stored at its start.
func (b *buffer) holding(data []byte) []byte {
	return append(slices.Clone(data), b.initial[min(len(data), len(b.initial)):]...)
}

// pattern returns bytes that are like no others in the case, and the same in every run.
func (t *T) pattern(length int) []byte {
	t.patterns++
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(t.patterns), byte(t.patterns >> 8)}).Read(data)
	return data
}

func (t *T) equalBytes(what string, want, got []byte) {
	if bytes.Equal(want, got) {
		return
	}
	equal(t, "length of "+what, len(want), len(got))
	at := 0
	for want[at] == got[at] {
		at++
	}
	end := min(at+8, len(want))
	t.Fail(fmt.Sprintf("% x at byte %d of %s", want[at:end], at, what), fmt.Sprintf("% x", got[at:end]))
}
