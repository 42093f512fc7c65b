package private

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/link"
)

const (
	pageBytes   = 256 << 10
	pagePackets = 512
)

// A page is what one Receive returns.
type page struct {
	data      []byte
	datagrams []link.Datagram
}

// An inbox holds what has been sent to a port. Like a socket's buffer, it loses what does not fit.
type inbox struct {
	waiting atomic.Int32 // len(queue), so that polling an empty inbox takes no lock
	wakeup  chan struct{}
	lent    *page // to the last caller of Receive

	mu          sync.Mutex
	queue, free []*page
	maxPages    int
	overflowed  int
}

// newInbox leaves room for twice the buffer that was asked for, as Linux does, and for pages that are part full.
func newInbox(buffer int) *inbox {
	return &inbox{wakeup: make(chan struct{}, 1), maxPages: 2*(buffer/pageBytes) + 2}
}

func (in *inbox) put(packets []link.Packet) {
	in.mu.Lock()
	for i := range packets {
		roce := packets[i].Data
		p := in.pageFor(len(roce))
		if p == nil {
			in.overflowed++
			continue
		}
		start := len(p.data)
		p.data = append(p.data, roce...)
		p.datagrams = append(p.datagrams, link.Datagram{
			Envelope: packets[i].Envelope(), Data: p.data[start:], SegmentLen: len(roce), Overflowed: in.overflowed,
		})
		in.overflowed = 0
	}
	in.waiting.Store(int32(len(in.queue)))
	in.mu.Unlock()
	in.Interrupt()
}

// pageFor returns the last page of the queue, with room for a packet of n bytes, or nil if the inbox is full.
func (in *inbox) pageFor(n int) *page {
	if len(in.queue) > 0 {
		if p := in.queue[len(in.queue)-1]; len(p.data)+n <= pageBytes && len(p.datagrams) < pagePackets {
			return p
		}
	}
	if len(in.queue) == in.maxPages {
		return nil
	}
	if len(in.free) == 0 {
		in.free = append(in.free, &page{make([]byte, 0, pageBytes), make([]link.Datagram, 0, pagePackets)})
	}
	last := len(in.free) - 1
	p := in.free[last]
	in.queue = append(in.queue, p)
	in.free = in.free[:last]
	p.data = p.data[:0]
	p.datagrams = p.datagrams[:0]
	return p
}

// Receive implements link.Link.
func (in *inbox) Receive() []link.Datagram {
	if in.waiting.Load() == 0 {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.lent != nil {
		in.free = append(in.free, in.lent)
	}
	in.lent = in.queue[0]
	in.queue = append(in.queue[:0], in.queue[1:]...)
	in.waiting.Store(int32(len(in.queue)))
	return in.lent.datagrams
}

// Wait implements link.Link.
func (in *inbox) Wait(deadline time.Time) {
	if in.waiting.Load() > 0 {
		return
	}
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-in.wakeup:
	case <-timeout:
	}
}

// Interrupt implements link.Link.
func (in *inbox) Interrupt() {
	select {
	case in.wakeup <- struct{}{}:
	default:
	}
}
