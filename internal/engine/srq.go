package engine

import (
	"slices"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// An SRQ is a receive queue that several queue pairs draw from.
type SRQ struct {
	work.RecvQueue
	device    *Device
	domain    *protection.Domain
	onEvent   func(qp.EventKind)
	limit     atomic.Int64
	putBack   []work.Recv // taken before those still in the queue, the last first
	users     int
	destroyed bool
}

// CreateSRQ shares a receive queue. onEvent may be nil.
func (d *Device) CreateSRQ(domain *protection.Domain, queue work.RecvQueue, onEvent func(qp.EventKind)) (*SRQ, error) {
	if err := d.Exclusive(func() error { return use(domain) }); err != nil {
		return nil, err
	}
	return &SRQ{RecvQueue: queue, device: d, domain: domain, onEvent: onEvent}, nil
}

// SetLimit asks for one EventSRQLimit when a message leaves fewer than limit
// receives. 0 disarms it, as the event does. It is not a control verb.
func (s *SRQ) SetLimit(limit int) { s.limit.Store(int64(limit)) }

// Limit returns the limit that is armed, or 0.
func (s *SRQ) Limit() int { return int(s.limit.Load()) }

// Take implements work.RecvQueue.
func (s *SRQ) Take(r *work.Recv) bool {
	if last := len(s.putBack) - 1; last >= 0 {
		*r, s.putBack[last] = s.putBack[last], *r
		s.putBack = s.putBack[:last]
	} else if !s.RecvQueue.Take(r) {
		return false
	}
	limit := s.limit.Load()
	belowLimit := limit > 0 && int64(s.Len()+len(s.putBack)) < limit
	if belowLimit && s.limit.CompareAndSwap(limit, 0) && s.onEvent != nil {
		s.onEvent(qp.EventSRQLimit)
	}
	return true
}

// PutBack implements work.SharedRecvQueue. Here and in Take, receives are swapped
// and not copied, so that their SGE lists are reused.
func (s *SRQ) PutBack(r *work.Recv) {
	n := len(s.putBack)
	s.putBack = slices.Grow(s.putBack, 1)[:n+1]
	*r, s.putBack[n] = s.putBack[n], *r
}

// Destroy removes an SRQ that no queue pair uses.
func (s *SRQ) Destroy() error {
	return s.device.Exclusive(func() error {
		err := retire("SRQ", &s.destroyed, s.users, "QPs")
		if err == nil {
			s.domain.Users--
		}
		return err
	})
}
