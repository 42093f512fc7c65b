//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/transport/memory"
)

// After madvise has discarded pages, their addresses get new ones. This device follows the addresses,
// and a NIC stays with the pages that it pinned.

// A discard is a range whose pages have gone.
type discard struct {
	span
	at *stack.Stack
}

// Discarded is told that madvise has taken away the pages from start to end, some of which are the region's.
func (m *Region) Discarded(site Site, start, end uint64) {
	const most = 1024
	m.checker.mu.Lock()
	defer m.checker.mu.Unlock()
	known := slices.ContainsFunc(m.discards, func(d discard) bool { return d.start <= start && end <= d.end })
	if !known && len(m.discards) < most {
		m.discards = append(m.discards, discard{span{start, end}, m.checker.walk(site, false)})
		m.hasDiscards.Store(true)
	}
}

// checkPages comes before each copy to or from the region.
func (m *Region) checkPages(spans []memory.Span, outcome string) {
	if !m.hasDiscards.Load() {
		return
	}
	m.checker.mu.Lock()
	defer m.checker.mu.Unlock()
	for _, d := range m.discards {
		used := slices.ContainsFunc(spans, func(s memory.Span) bool { return len(s.Buf) > 0 && d.overlaps(spanOf(s)) })
		if used && !m.checker.log.Repeat(finding.RegionDiscarded, finding.Error, "", d.at) {
			m.checker.report(nil, nil, finding.Finding{
				Rule: finding.RegionDiscarded, Severity: finding.Error,
				What:   fmt.Sprintf("key %v is used after madvise discarded its pages at %#x..%#x", m.key, d.start, d.end),
				Why:    []string{"a NIC goes on using the old pages with no error, so " + outcome},
				Fix:    "call ibv_dereg_mr before madvise, which allocators call on freed memory, and register the memory anew",
				Places: []finding.Place{place("discarded at", d.at), place("registered at", m.registered)},
			})
		}
	}
}

const (
	sendsOldBytes = "the peer gets the old bytes"
	losesNewBytes = "the program never sees what arrives"
)
