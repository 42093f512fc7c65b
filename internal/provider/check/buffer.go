//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/qp"
)

// This file finds a send's buffer that the program changes too soon. It compares a hash from
// the post with a later one, and leaves out what the device has written there itself.

// A buffer is an SGE that lies in its region.
type buffer struct {
	region *Region
	span
}

func (d *Device) buffersOf(list []qp.SGE) (buffers []buffer) {
	for _, sge := range list {
		m, length := d.regions[sge.LKey], uint64(sge.Length)
		if m == nil || length == 0 {
			continue
		}
		if offset := sge.Addr - m.extent.IOVA; offset <= m.extent.Length && length <= m.extent.Length-offset {
			buffers = append(buffers, buffer{m, span{m.extent.Addr + offset, m.extent.Addr + offset + length}})
		}
	}
	return buffers
}

// contents is what a request's buffers held at some time.
type contents struct {
	known  bool
	hash   uint64
	writes uint64 // that the device had made by then
}

// hashedEnd is how much is read at each end of a long buffer.
const hashedEnd = 512 << 10

var hashSeed = maphash.MakeSeed()

func (c *Checker) readContents(buffers []buffer) contents {
	now := contents{known: len(buffers) > 0, writes: c.writes.count()}
	for _, b := range buffers {
		hash, ok := c.hash(b.region.pid, b.span)
		now.known = now.known && ok && !b.region.gone
		now.hash = now.hash*31 + hash
	}
	return now
}

func (c *Checker) hash(pid int, s span) (hash uint64, ok bool) {
	if c.scratch == nil {
		c.scratch = make([]byte, 2*hashedEnd)
	}
	bytes, thread := c.scratch[:min(s.end-s.start, 2*hashedEnd)], process.Thread(pid)
	head := min(len(bytes), hashedEnd)
	ok = thread.Read(s.start, bytes[:head]) == nil && thread.Read(s.end-uint64(len(bytes)-head), bytes[head:]) == nil
	return maphash.Bytes(hashSeed, bytes), ok
}

// sameContents reports whether another process may have the same bytes at a buffer's addresses.
func (c *Checker) sameContents(b buffer, pid int) bool {
	own, ownOK := c.hash(b.region.pid, b.span)
	other, otherOK := c.hash(pid, b.span)
	again, _ := c.hash(b.region.pid, b.span) // shared memory may be changing
	return own == other || own != again || !ownOK || !otherOK
}

// mayBeInUse reports whether the program must take a request that it has not polled to be unfinished.
// A request from the peer may be the reply that shows otherwise. On a QP that is its own peer, none is.
func (q *QP) mayBeInUse(p *post) bool {
	return !p.failed && (p.requestsArrived == q.requestsArrived || q.peer == q.self())
}

// checkContents must be called before the program can have acted on the completion of p.
func (q *QP) checkContents(p *post) {
	if p.known && q.mayBeInUse(p) {
		q.compare(p, q.checker.readContents(p.buffers))
	}
}

// checkReuse compares a new request with the last that had the same buffers.
func (q *QP) checkReuse(p *post) {
	if !p.known {
		return
	}
	if last := q.byBuffer[p.buffers[0]]; last != nil && last.known && q.mayBeInUse(last) && slices.Equal(last.buffers, p.buffers) {
		q.compare(last, p.contents)
	}
	q.byBuffer[p.buffers[0]] = p
}

func (q *QP) compare(p *post, now contents) {
	if !now.known || now.hash == p.hash {
		return
	}
	p.known = false
	if q.checker.writes.touchedSince(p.writes, p.buffers) || q.checker.log.Repeat(finding.BufferChanged, finding.Error, "", p.stack) {
		return
	}
	q.checker.report(q, p.step, finding.Finding{
		Rule: finding.BufferChanged, Severity: finding.Error,
		What:   fmt.Sprintf("ibv_post_send: the buffer of %v changed before its completion was polled", p),
		Why:    []string{fmt.Sprintf("a NIC reads %#x..%#x at any time until then, so the peer may get the new bytes", p.buffers[0].start, p.buffers[0].end)},
		Fix:    "poll the completion before the buffer is used again, or post it with IBV_SEND_INLINE",
		Places: []finding.Place{place("posted at", p.stack), place("registered at", p.buffers[0].region.registered)},
	})
}

// A writeLog holds the latest writes of the devices to the program's memory.
type writeLog struct {
	mu     sync.Mutex
	latest []write
	total  uint64
}

type write struct {
	pid int
	span
}

const keptWrites = 1 << 14

// record makes a write and logs it in one step, so that no count falls between the two.
func (l *writeLog) record(pid int, spans []memory.Span, store func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil {
		l.latest = make([]write, keptWrites)
	}
	for _, s := range spans {
		l.latest[l.total%keptWrites] = write{pid, spanOf(s)}
		l.total++
	}
	store()
}

func (l *writeLog) count() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.total
}

// touchedSince reports whether a write after the first count may have touched the buffers.
func (l *writeLog) touchedSince(count uint64, buffers []buffer) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total-count > keptWrites {
		return true
	}
	for ; count < l.total; count++ {
		w := l.latest[count%keptWrites]
		if slices.ContainsFunc(buffers, func(b buffer) bool { return b.region.pid == w.pid && b.overlaps(w.span) }) {
			return true
		}
	}
	return false
}
