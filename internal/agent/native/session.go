// Package native implements agent.Verbs with gorxe's own Go API.
package native

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/rxe"
)

type session struct {
	device *rxe.Device

	pds  agent.Table[agent.PD, *rxe.PD]
	mrs  agent.Table[agent.MRHandle, *rxe.MR]
	mws  agent.Table[agent.MWHandle, *rxe.MW]
	cqs  agent.Table[agent.CQ, *rxe.CQ]
	srqs agent.Table[agent.SRQ, *rxe.SRQ]
	ahs  agent.Table[agent.AH, *rxe.AH]
	qps  agent.Table[agent.QPHandle, *queuePair]
	manager
}

// Open starts a session on a live device. Closing the session leaves the device
// open. A device has one queue of asynchronous events, so a session that reads
// them discards those of any other.
func Open(device *rxe.Device) agent.Verbs { return &session{device: device} }

// Close destroys users before what they use.
func (s *session) Close() error {
	return errors.Join(
		s.cmIDs.DestroyAll(s.closeConnection),
		s.mws.DestroyAll((*rxe.MW).Close),
		s.qps.DestroyAll((*queuePair).leaveAndClose),
		s.mrs.DestroyAll(func(mr *rxe.MR) error {
			if err := mr.Close(); !errors.Is(err, rxe.ErrClosed) { // some have been deregistered
				return err
			}
			return nil
		}),
		s.srqs.DestroyAll((*rxe.SRQ).Close),
		s.cqs.DestroyAll((*rxe.CQ).Close),
		s.pds.DestroyAll((*rxe.PD).Close))
}

func (s *session) QueryDevice() (agent.Device, error) {
	info := s.device.Info()
	return agent.Device{
		Name: "gorxe", Addrs: info.Addrs, ActiveMTU: info.MTU,
		MaxSGE:            rxe.MaxSGEs,
		MaxInitiatorDepth: rxe.MaxReadDepth, MaxResponderDepth: rxe.MaxReadDepth,
		MaxSRQ:  math.MaxInt32,
		Atomics: true, WindowsType1: true, WindowsType2: true,
	}, nil
}

func (s *session) GetAsyncEvents(wait time.Duration) (events []agent.Event, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	for {
		raw, ok := s.device.PollEvent()
		if !ok && len(events) > 0 {
			return events, nil
		}
		if !ok {
			if raw, err = s.device.WaitEvent(ctx); err != nil {
				return nil, unlessTimeout(err)
			}
		}
		event := agent.Event{
			Kind: raw.Kind,
			QP:   s.qps.Find(func(q *queuePair) bool { return q.QP == raw.QP }),
			CQ:   s.cqs.Find(func(cq *rxe.CQ) bool { return cq == raw.CQ }),
			SRQ:  s.srqs.Find(func(srq *rxe.SRQ) bool { return srq == raw.SRQ }),
		}
		if ours, aboutPort := event != (agent.Event{Kind: event.Kind}), raw == (rxe.Event{Kind: raw.Kind}); ours || aboutPort {
			events = append(events, event)
		}
	}
}

// unlessTimeout drops the error of a wait that simply ran out.
func unlessTimeout(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

// keep gives a handle to an object, if making it succeeded.
func keep[H ~uint32, T any](table *agent.Table[H, T], object T, err error) (H, error) {
	if err != nil {
		return 0, err
	}
	return table.Add(object), nil
}
