package memory

import (
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Copier collects copies between packets and registered memory, all in one
// direction, and makes them together. Nothing may be acknowledged, completed or
// sent on the strength of a copy until Commit has vouched for it.
type Copier struct {
	keys     *Table
	scatter  bool
	space    Space
	spans    []Span
	failed   bool
	failedAt packet.PSN
	gone     bool
}

// NewGatherer returns a Copier from memory to packets.
func NewGatherer(keys *Table) Copier { return Copier{keys: keys} }

// NewScatterer returns a Copier from packets to memory.
func NewScatterer(keys *Table) Copier { return Copier{keys: keys, scatter: true} }

// Add queues a copy between place and buf, which is part of the packet psn.
func (c *Copier) Add(place Place, buf []byte, psn packet.PSN) {
	if place.Space != c.space {
		c.run()
		c.space = place.Space
	}
	// Filling it in place spares a copy through the stack, which stalls the processor.
	c.spans = append(c.spans, Span{})
	span := &c.spans[len(c.spans)-1]
	span.Addr = place.Addr
	span.Buf = buf
	span.psn = psn
}

// AddList queues a copy between buf and the bytes of a scatter/gather list from
// offset on. The list must be long enough. It returns false if a key does not allow the copy.
func (c *Copier) AddList(domain *protection.Domain, list []qp.SGE, offset uint64, buf []byte, psn packet.PSN) bool {
	need := qp.Access(0)
	if c.scatter {
		need = qp.LocalWrite
	}
	for i := 0; len(buf) > 0; i++ {
		sge := &list[i]
		if offset >= uint64(sge.Length) {
			offset -= uint64(sge.Length)
			continue
		}
		place, ok := c.keys.Local(domain, sge, need)
		if !ok {
			return false
		}
		n := min(uint64(len(buf)), uint64(sge.Length)-offset)
		place.Addr += offset
		c.Add(place, buf[:n], psn)
		buf = buf[n:]
		offset = 0
	}
	return true
}

// Commit makes the queued copies. If one fails, it makes no later one, and
// returns false with the PSN of its packet.
func (c *Copier) Commit() (failedAt packet.PSN, ok bool) {
	c.run()
	ok = !c.failed
	c.failed = false
	c.space = nil
	return c.failedAt, ok
}

// Gone reports whether the last Commit that failed did so because the space had ended.
func (c *Copier) Gone() bool { return c.gone }

func (c *Copier) run() {
	if len(c.spans) > 0 && !c.failed {
		var done int
		if c.scatter {
			done = c.space.Scatter(c.spans)
		} else {
			done = c.space.Gather(c.spans)
		}
		if done < len(c.spans) {
			c.failed = true
			c.failedAt = c.spans[done].psn
			c.gone = c.space.Gone()
		}
	}
	c.spans = c.spans[:0]
}

// ListLen returns the number of bytes in a scatter/gather list.
func ListLen(list []qp.SGE) (n uint64) {
	for i := range list {
		n += uint64(list[i].Length)
	}
	return n
}
