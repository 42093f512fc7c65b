//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/memory"
)

// A NIC pins a region's pages, so its key never reaches what is later mapped at the same addresses. We copy by
// address. So the library tells us of what its process unmaps, and that leaves a hole in each region there.

// An Unmapping is memory that a process gives up.
type Unmapping struct {
	Site       check.Site
	Start, End uint64
	Newest     uint64 // the number of the process's latest region beforehand
	Done       bool   // otherwise the memory is still there
}

// A span is a range of a process's memory.
type span struct{ start, end uint64 }

func (s span) overlaps(other span) bool { return max(s.start, other.start) < min(s.end, other.end) }
func (s span) within(other span) span   { return span{max(s.start, other.start), min(s.end, other.end)} }

func (m *region) span() span { return span{m.given.Start, m.given.Start + m.given.Length} }

// A hole is a part of a region that has been unmapped.
type hole struct {
	span
	// shared is what was there of shared memory. Mapped again in the same place, it has the same pages.
	shared []process.Mapping
}

// Unmap returns once no key can reach the memory. The result is the number of regions that the process has.
func (h *Host) Unmap(pid int, u Unmapping) int {
	gone := hole{span: span{u.Start, u.End}}
	regions, all := h.pinned.find(pid, gone.span)
	if len(regions) > 0 && !u.Done {
		gone.shared = sharedIn(u.Site.Thread, gone.span)
	}
	for _, m := range regions {
		if m.number <= u.Newest {
			m.punch(u.Site, hole{gone.within(m.span()), gone.shared})
		}
	}
	return all
}

// Remap notes the shared memory that mremap may take away, since Unmap hears of that only once it has gone.
// The result is that of Unmap.
func (h *Host) Remap(pid int, u Unmapping) int {
	moving := span{u.Start, u.End}
	regions, all := h.pinned.find(pid, moving)
	if len(regions) == 0 {
		return all
	}
	shared := sharedIn(u.Site.Thread, moving)
	for _, m := range regions {
		m.context.mu.Lock()
		m.beforeRemap = shared
		m.context.mu.Unlock()
	}
	return all
}

// Discard tells the checker of pages that madvise has taken away: private ones, or with shared set, the others.
// The result is that of Unmap.
func (h *Host) Discard(pid int, u Unmapping, shared bool) int {
	gone := span{u.Start, u.End}
	regions, all := h.pinned.find(pid, gone)
	if len(regions) == 0 {
		return all
	}
	for mapping := range process.Mappings(int(u.Site.Thread)) {
		part := gone.within(span{mapping.Start, mapping.End})
		for _, m := range regions {
			if m.number <= u.Newest && m.span().overlaps(part) && shared == (mapping.Mode[3] == 's') {
				m.record.Discarded(u.Site, part.start, part.end)
			}
		}
	}
	return all
}

func sharedIn(thread process.Thread, s span) (shared []process.Mapping) {
	for m := range process.Mappings(int(thread)) {
		if m.Start >= s.end {
			break
		}
		if m.Mode[3] == 's' && m.End > s.start {
			shared = append(shared, m)
		}
	}
	return shared
}

// punch makes a hole. Each call to the engine waits for the copies that are under way, and fails only if the region has gone.
func (m *region) punch(site check.Site, h hole) {
	m.context.mu.Lock()
	defer m.context.mu.Unlock()
	e := m.context.device.engine
	extent, valid := m.Extent()
	if !valid {
		return
	}
	if m.guard == nil {
		m.addGuard(&extent)
		_ = e.Reregister(m.Object, &m.pd.Domain, extent)
	}
	m.record.Unmapped(site)
	if h.shared == nil {
		h.shared = m.beforeRemap
	}
	if parts := h.without(m.guard.holes); len(parts) > 0 {
		_ = e.Exclusive(func() error {
			m.guard.holes = append(m.guard.holes, parts...)
			return nil
		})
	}
}

// without returns the parts of h that are new. The first hole at an address is the one that knows the region's own pages.
func (h hole) without(earlier []hole) (parts []hole) {
	overlapping := slices.DeleteFunc(slices.Clone(earlier), func(old hole) bool { return !old.overlaps(h.span) })
	slices.SortFunc(overlapping, func(a, b hole) int { return cmp.Compare(a.start, b.start) })
	for _, old := range overlapping {
		if h.start < old.start {
			parts = append(parts, hole{span{h.start, old.start}, h.shared})
		}
		h.start = old.end
	}
	if h.start < h.end {
		parts = append(parts, h)
	}
	return parts
}

// A guard keeps copies out of a region's holes. Regions without one share their process's space, and so its batches.
type guard struct {
	memory.Space
	process process.Thread
	holes   []hole // changes only while the engine is held
}

func (m *region) addGuard(extent *memory.Extent) {
	m.guard = &guard{Space: extent.Space, process: process.Thread(m.space.pid)}
	extent.Space = m.guard
}

// Gather implements memory.Space.
func (g *guard) Gather(spans []memory.Span) int { return g.Space.Gather(g.allowed(spans)) }

// Scatter implements memory.Space.
func (g *guard) Scatter(spans []memory.Span) int { return g.Space.Scatter(g.allowed(spans)) }

// Update implements memory.Space.
func (g *guard) Update(addr uint64, op memory.Atomic) (original uint64, ok bool) {
	if !g.reaches(span{addr, addr + 8}) {
		return 0, false
	}
	return g.Space.Update(addr, op)
}

// allowed returns the copies before the first that may not be made.
func (g *guard) allowed(spans []memory.Span) []memory.Span {
	for i, s := range spans {
		if !g.reaches(span{s.Addr, s.Addr + uint64(len(s.Buf))}) {
			return spans[:i]
		}
	}
	return spans
}

func (g *guard) reaches(s span) bool {
	return !slices.ContainsFunc(g.holes, func(h hole) bool { return h.overlaps(s) && !h.hasSamePages(g.process, h.within(s)) })
}

func (h hole) hasSamePages(thread process.Thread, s span) bool {
	if len(h.shared) == 0 {
		return false
	}
	same := uint64(0)
	for _, now := range sharedIn(thread, s) {
		for _, old := range h.shared {
			both := s.within(span{now.Start, now.End}).within(span{old.Start, old.End})
			samePlaceInFile := now.Device == old.Device && now.Inode == old.Inode && now.Start-now.Offset == old.Start-old.Offset
			if both.start < both.end && samePlaceInFile {
				same += both.end - both.start
			}
		}
	}
	return same == s.end-s.start
}
