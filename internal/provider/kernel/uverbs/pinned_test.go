//go:build linux && (amd64 || arm64)

package uverbs

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

func TestIndexFindsWhatALinearSearchDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p pinned
		draw := func() span {
			start := rapid.Uint64Range(0, 1<<24).Draw(t, "start")
			return span{start, start + rapid.Uint64Range(1, 1<<24).Draw(t, "length")}
		}
		var held []*region
		for range 40 {
			s := draw()
			m := &region{space: &space{pid: 1}, given: abi.RegMR{Start: s.start, Length: s.end - s.start}}
			p.add(m)
			held = append(held, m)
			if rapid.Bool().Draw(t, "remove") {
				p.remove(held[0])
				held = held[1:]
			}
			s = draw()
			found, all := p.find(1, s)
			require.Len(t, held, all)
			slices.SortFunc(found, func(a, b *region) int { return int(a.number) - int(b.number) })
			want := slices.DeleteFunc(slices.Clone(held), func(m *region) bool { return !m.span().overlaps(s) })
			require.True(t, slices.Equal(want, found))
		}
	})
}
