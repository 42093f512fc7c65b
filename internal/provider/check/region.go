//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Region is the record of an ibv_mr.
type Region struct {
	checker *Checker
	device  *Device
	context *Context
	key     packet.Key
	pid     int
	extent  memory.Extent
	pinned  uint64 // bytes, on a NIC

	registered, deregisteredAt, unmappedAt *stack.Stack
	gone                                   bool

	discards    []discard
	hasDiscards atomic.Bool // for the engine, which holds no lock
}

// A span is a range of a process's memory.
type span struct{ start, end uint64 }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// pages rounds a range outwards.
func pages(start, length uint64) span {
	mask := uint64(os.Getpagesize() - 1)
	return span{start &^ mask, (start + length + mask) &^ mask}
}

// NewRegion begins the record of a region of process pid.
func (c *Context) NewRegion(call Call, pid int, in abi.RegMR, extent memory.Extent) *Region {
	m := &Region{checker: c.checker, device: c.device, context: c, pid: pid, extent: extent, registered: call.stack}
	if covered := pages(in.Start, in.Length); in.Access&abi.AccessOnDemand == 0 && in.Length > 0 {
		m.pinned = covered.end - covered.start
	}
	return m
}

// Space returns the way that the engine is to reach the region's memory.
func (m *Region) Space() memory.Space {
	if !m.checker.Watching() {
		return m.extent.Space
	}
	return (*regionSpace)(m)
}

// orphaned reports whether the region's process has exited, or has run another program.
func (m *Region) orphaned() bool { return m.extent.Space.Gone() }

// Registered is told the region's key.
func (m *Region) Registered(key packet.Key) {
	m.checker.mu.Lock()
	defer m.checker.mu.Unlock()
	m.key = key
	m.device.regions[key] = m
	if !m.checker.Watching() {
		return
	}
	m.checkLength()
	if m.pinned == 0 {
		return
	}
	m.checker.locked[m.pid] += m.pinned
	var limit unix.Rlimit
	if unix.Prlimit(m.pid, unix.RLIMIT_MEMLOCK, nil, &limit) == nil && m.checker.locked[m.pid] > limit.Cur {
		m.checker.report(nil, nil, finding.Finding{
			Rule: finding.Memlock, Severity: finding.Warning,
			What:   "ibv_reg_mr would fail with ENOMEM on a NIC, unless the process has CAP_IPC_LOCK",
			Why:    []string{fmt.Sprintf("its regions now cover %d KiB of pages, and `ulimit -l` is %d", m.checker.locked[m.pid]>>10, limit.Cur>>10)},
			Fix:    "raise `ulimit -l` where the program is to run, or register less at once",
			Places: []finding.Place{place("called at", m.registered)},
		})
	}
}

// Deregistered is told that the region has gone. With its process, call is the zero Call.
func (m *Region) Deregistered(call Call) {
	m.checker.mu.Lock()
	defer m.checker.mu.Unlock()
	if call.verb != "" && m.checker.Watching() {
		m.checkUnused(call)
	}
	m.gone = true
	m.deregisteredAt = call.stack
	delete(m.device.regions, m.key)
	m.device.deregistered.put(m.key, m)
	m.checker.locked[m.pid] -= min(m.pinned, m.checker.locked[m.pid])
	if m.checker.locked[m.pid] == 0 {
		delete(m.checker.locked, m.pid)
	}
}

// checkUnused looks for requests that still need the region, on queue pairs that are working.
func (m *Region) checkUnused(call Call) {
	uses := func(p *post) bool {
		return slices.ContainsFunc(p.buffers, func(b buffer) bool { return b.region == m })
	}
	found := func(q *QP, p *post, severity finding.Severity, why, fix string) {
		m.checker.report(q, p.step, finding.Finding{
			Rule: finding.RegionDeregistered, Severity: severity, Why: []string{why}, Fix: fix,
			What:   fmt.Sprintf("ibv_dereg_mr: %v still uses lkey %v", p, m.key),
			Places: []finding.Place{place("deregistered at", call.stack), place("posted at", p.stack), place("registered at", m.registered)},
		})
	}
	for q := range m.context.ownQPs {
		if state := q.engine.State(); state == qp.Reset || state == qp.Error {
			continue
		}
		q.sendCQ.catchUp(false)
		if i := slices.IndexFunc(q.unpolled, func(p *post) bool { return uses(p) && q.mayBeInUse(p) }); i >= 0 {
			severity := finding.Error
			if !slices.ContainsFunc(q.unpolled[i:], func(p *post) bool { return p.signaled }) {
				severity = finding.Warning // with no completion to wait for, the program must know by other means
			}
			found(q, q.unpolled[i], severity, "its completion has not been polled, so a NIC may not have finished with the buffer",
				"poll its completion, or that of a later request, first")
		}
		q.receives.catchUp(nil)
		if i := slices.IndexFunc(q.receives.waiting, uses); i >= 0 {
			found(q, q.receives.waiting[i], finding.Warning, "it is still posted, and a message that comes for it makes the QP fail",
				"destroy the QP first, or move it to ERR")
		}
	}
}

// Unmapped is told that a thread takes away some of the region's memory.
func (m *Region) Unmapped(site Site) {
	m.checker.mu.Lock()
	defer m.checker.mu.Unlock()
	if m.checker.Watching() && m.unmappedAt == nil {
		m.unmappedAt = m.checker.walk(site, false)
	}
}

func spanOf(s memory.Span) span { return span{s.Addr, s.Addr + uint64(len(s.Buf))} }

type regionSpace Region

// Gather implements memory.Space.
func (s *regionSpace) Gather(spans []memory.Span) int {
	(*Region)(s).checkPages(spans, sendsOldBytes)
	return s.extent.Space.Gather(spans)
}

// Scatter implements memory.Space.
func (s *regionSpace) Scatter(spans []memory.Span) (done int) {
	(*Region)(s).checkPages(spans, losesNewBytes)
	s.checker.writes.record(s.pid, spans, func() { done = s.extent.Space.Scatter(spans) })
	return done
}

// Gone implements memory.Space.
func (s *regionSpace) Gone() bool { return s.extent.Space.Gone() }

// Update implements memory.Space.
func (s *regionSpace) Update(addr uint64, op memory.Atomic) (original uint64, ok bool) {
	word := []memory.Span{{Addr: addr, Buf: make([]byte, 8)}}
	(*Region)(s).checkPages(word, losesNewBytes)
	s.checker.writes.record(s.pid, word, func() { original, ok = s.extent.Space.Update(addr, op) })
	return original, ok
}
