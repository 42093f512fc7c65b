//go:build linux && (amd64 || arm64)

package uverbs

import (
	"math/bits"
	"sync"
)

// pinned finds the regions that a NIC would pin, by process and address.
type pinned struct {
	mu        sync.Mutex
	last      uint64 // the number of the newest
	processes map[int]*regionIndex
}

// A regionIndex files each region by its size and its start, so a search does not grow with the regions that it misses.
type regionIndex struct {
	count  int
	scales uint64 // a bit for each that has been used
	cells  map[cell]map[*region]bool
}

// A cell holds the regions of up to 1<<scale bytes that start in one aligned block of that size.
type cell struct {
	scale int
	block uint64
}

func cellOf(m *region) cell {
	const smallest = 12
	scale := max(smallest, bits.Len64(m.given.Length-1))
	return cell{scale, m.given.Start >> scale}
}

func (p *pinned) add(m *region) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.processes == nil {
		p.processes = map[int]*regionIndex{}
	}
	index, at := p.processes[m.space.pid], cellOf(m)
	if index == nil {
		index = &regionIndex{cells: map[cell]map[*region]bool{}}
		p.processes[m.space.pid] = index
	}
	if index.cells[at] == nil {
		index.cells[at] = map[*region]bool{}
	}
	p.last++
	m.number = p.last
	index.cells[at][m] = true
	index.scales |= 1 << at.scale
	index.count++
}

func (p *pinned) remove(m *region) {
	if m.number == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	index, at := p.processes[m.space.pid], cellOf(m)
	delete(index.cells[at], m)
	if len(index.cells[at]) == 0 {
		delete(index.cells, at)
	}
	index.count--
	if index.count == 0 {
		delete(p.processes, m.space.pid)
	}
}

// find returns the regions of a process that overlap a range, and how many it has in all.
func (p *pinned) find(pid int, within span) (found []*region, all int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	index := p.processes[pid]
	if index == nil {
		return nil, 0
	}
	look := func(at cell) {
		for m := range index.cells[at] {
			if m.span().overlaps(within) {
				found = append(found, m)
			}
		}
	}
	for scales := index.scales; scales != 0 && within.start < within.end; scales &= scales - 1 {
		scale := bits.TrailingZeros64(scales)
		first, last := max(within.start>>scale, 1)-1, (within.end-1)>>scale
		if last-first <= uint64(len(index.cells)) {
			for block := first; block <= last; block++ {
				look(cell{scale, block})
			}
			continue
		}
		for at := range index.cells {
			if at.scale == scale {
				look(at)
			}
		}
	}
	return found, index.count
}
