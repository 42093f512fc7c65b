package rsocket

import (
	"time"

	"github.com/gorxe/gorxe/rxe"
)

// staging is the ring that holds written data until it is acknowledged. A stream needs a large one to keep both ends
// busy, and an idle connection should be small. So it has the full size only from when a Write needs that, until a pause.
type staging struct {
	region          *rxe.MR // made when data is about to go in
	size            int
	head            int // where the next data goes
	bytes, messages int // unacknowledged

	shrink *time.Timer
	used   bool // since shrink was set
}

const (
	smallStaging = 64 << 10
	stagingPause = time.Second
)

// room returns how many bytes fit in one piece.
func (s *staging) room() int { return s.size - max(s.bytes, s.head) }

// reserve takes room for a message of n bytes, and returns its offset.
func (s *staging) reserve(n int) (offset int) {
	offset = s.head
	s.head = (s.head + n) % s.size
	s.bytes += n
	s.messages++
	s.used = true
	return offset
}

// release takes the acknowledgement of the oldest message.
func (s *staging) release(n int) {
	s.bytes -= n
	s.messages--
	if s.messages == 0 {
		s.head = 0 // so that light traffic touches little of the ring
	}
}

// growStaging gives the ring its full size. It must be empty.
func (c *Conn) growStaging() {
	c.out.size = c.config.WriteBuffer
	c.out.shrink = time.AfterFunc(stagingPause, c.shrinkStaging)
}

func (c *Conn) shrinkStaging() {
	var unused *rxe.MR
	out := &c.out
	c.mu.Lock()
	switch {
	case !c.usable():
	case out.used || out.busy || out.messages > 0:
		out.used = false
		out.shrink.Reset(stagingPause)
	default:
		unused = out.region
		out.region = nil
		out.size = smallStaging
	}
	c.mu.Unlock()
	if unused != nil {
		_ = unused.Close() // it fails only if the connection has just closed it
	}
}

// stage copies data into the ring. Only the Write under way calls it, without the mutex.
func (c *Conn) stage(data []byte, offset int) (_ rxe.SGE, err error) {
	s := &c.out.staging
	if s.region != nil && len(s.region.Bytes()) != s.size {
		_ = s.region.Close() // as above
		s.region = nil
	}
	if s.region == nil {
		s.region, err = c.link.RegMR(make([]byte, s.size), 0)
		if err != nil {
			return rxe.SGE{}, err
		}
	}
	copy(s.region.Bytes()[offset:], data)
	return s.region.SGE(offset, len(data)), nil
}
