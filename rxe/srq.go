package rxe

import (
	"fmt"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/work"
)

// An SRQ is a shared receive queue: one pool of receives for many queue pairs.
type SRQ struct {
	device *Device
	engine *engine.SRQ
	recvs  *work.Recvs
	closed atomic.Bool
}

// CreateSRQ makes a shared receive queue that holds depth receives.
func (pd *PD) CreateSRQ(depth int) (*SRQ, error) {
	if err := errs.Within("the SRQ depth", depth, 1, MaxWRs); err != nil {
		return nil, err
	}
	d := pd.device
	s := &SRQ{device: d, recvs: work.NewRecvs(depth)}
	var err error
	s.engine, err = d.engine.CreateSRQ(pd.domain, s.recvs, func(kind EventKind) { d.events.add(Event{Kind: kind, SRQ: s}) })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *SRQ) check() error {
	if s.closed.Load() {
		return fmt.Errorf("%w: the SRQ has been closed", ErrClosed)
	}
	return s.device.engine.CheckOpen()
}

// PostRecv posts all of the receives, or none.
func (s *SRQ) PostRecv(wrs ...RecvWR) error {
	if err := s.check(); err != nil {
		return err
	}
	return postRecvs(s.recvs, MaxSGEs, wrs)
}

// SetLimit asks for one EventSRQLimit, when a message leaves fewer than limit receives. 0 withdraws the request.
func (s *SRQ) SetLimit(limit int) error {
	if err := s.check(); err != nil {
		return err
	}
	if limit < 0 || limit > s.Cap() {
		return errs.Invalidf("the SRQ limit is %d; it must be from 0 to the depth, %d", limit, s.Cap())
	}
	s.engine.SetLimit(limit)
	return nil
}

// Limit returns the limit that is set. It goes back to 0 with the event.
func (s *SRQ) Limit() int { return s.engine.Limit() }

// Cap returns the depth.
func (s *SRQ) Cap() int { return s.recvs.Cap() }

// Resize changes the depth, and keeps the receives that are posted.
func (s *SRQ) Resize(depth int) error {
	if err := errs.Within("the SRQ depth", depth, 1, MaxWRs); err != nil {
		return err
	}
	return s.device.engine.Exclusive(func() error {
		if err := s.check(); err != nil {
			return err
		}
		if depth < s.Limit() || !s.recvs.Resize(depth) {
			return errs.Invalidf("the SRQ depth is %d; it must cover the %d posted receives and the limit, %d", depth, s.recvs.Len(), s.Limit())
		}
		return nil
	})
}

// Close frees the SRQ, or returns ErrBusy if a queue pair still uses it.
func (s *SRQ) Close() error {
	if err := s.engine.Destroy(); err != nil {
		return err
	}
	s.closed.Store(true)
	s.device.events.forget(Event{SRQ: s})
	return nil
}
