package memory

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func TestListIsCopiedAcrossSGEsAndSlices(t *testing.T) {
	f := newFixture()
	first, second := []byte("...."), []byte("......")
	key := f.region(NewSlices(first, nil, second), 10, qp.LocalWrite).Key
	list := []qp.SGE{{Addr: iova + 7, Length: 3, LKey: key}, {}, {Addr: iova + 2, Length: 4, LKey: key}}

	scatter := NewScatterer(f.Table)
	require.True(t, scatter.AddList(f.qp.Domain, list, 1, []byte("abcdef"), 0))
	_, ok := scatter.Commit()
	require.True(t, ok)
	require.Equal(t, "..cdef..ab", string(first)+string(second))

	gather, got := NewGatherer(f.Table), make([]byte, 4)
	require.True(t, gather.AddList(f.qp.Domain, list, 2, got, 0))
	_, ok = gather.Commit()
	require.True(t, ok)
	require.Equal(t, "bcde", string(got))
}

func TestOnlyScatteringNeedsLocalWrite(t *testing.T) {
	f := newFixture()
	list := []qp.SGE{{Addr: iova, Length: 1, LKey: f.region(NewSlices([]byte{0}), 1, 0).Key}}
	gather, scatter := NewGatherer(f.Table), NewScatterer(f.Table)
	require.True(t, gather.AddList(f.qp.Domain, list, 0, []byte{1}, 0))
	require.False(t, scatter.AddList(f.qp.Domain, list, 0, []byte{1}, 0))
}

// onlyOne is a space in which every span but the first of a batch is unmapped.
type onlyOne struct{ *Slices }

func (o onlyOne) Scatter(spans []Span) int { return o.Slices.Scatter(spans[:1]) }

func TestCommitStopsAtTheFirstCopyThatFails(t *testing.T) {
	before, after := []byte(".."), []byte(".")
	holed, whole := onlyOne{NewSlices(before)}, NewSlices(after)
	c := NewScatterer(NewTable())
	c.Add(Place{holed, 0}, []byte("a"), 7)
	c.Add(Place{holed, 1}, []byte("b"), 8)
	c.Add(Place{whole, 0}, []byte("c"), 9)
	failedAt, ok := c.Commit()
	require.False(t, ok)
	require.Equal(t, packet.PSN(8), failedAt)
	require.Equal(t, "a..", string(before)+string(after))

	c.Add(Place{whole, 0}, []byte("d"), 10)
	_, ok = c.Commit()
	require.True(t, ok, "a failure is reported once")
	require.Equal(t, "d", string(after))
}

func TestAtomicsOnWholeAndSplitWords(t *testing.T) {
	for _, cut := range []int{8, 3} {
		word := make([]byte, 8)
		parts := [][]byte{word[:cut], slices.Clone(word[cut:])}
		space, held := NewSlices(parts...), uint64(0)
		for _, step := range []struct {
			op   Atomic
			want uint64
		}{
			{Atomic{Kind: Store, Operand: 1<<64 - 1, Compare: 1}, 1<<64 - 1},
			{Atomic{Kind: FetchAdd, Operand: 6}, 5},
			{Atomic{Kind: CompareSwap, Compare: 4, Operand: 9}, 5},
			{Atomic{Kind: CompareSwap, Compare: 5, Operand: 1 << 40}, 1 << 40},
		} {
			original, ok := space.Update(0, step.op)
			require.True(t, ok)
			require.Equal(t, held, original)
			held = binary.NativeEndian.Uint64(slices.Concat(parts...))
			require.Equal(t, step.want, held)
		}
	}
}
