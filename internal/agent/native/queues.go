package native

import (
	"context"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

func (s *session) CreateCQ(entries int) (agent.CQ, error) {
	cq, err := s.device.CreateCQ(entries)
	return keep(&s.cqs, cq, err)
}

func (s *session) PollCQ(handle agent.CQ, count int, wait time.Duration) ([]qp.Completion, error) {
	cq, err := s.cqs.Get(handle)
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var completions []qp.Completion
	for err == nil && len(completions) < count {
		var c rxe.Completion
		c, err = cq.Wait(ctx)
		if err == nil || c.Status != rxe.StatusSuccess {
			completions = append(completions, completion(c))
			err = nil
		}
	}
	if len(completions) > 0 {
		return completions, nil // a CQ that has failed says so again at the next poll
	}
	return nil, unlessTimeout(err)
}

// completion leaves out what ibv_wc does not say.
func completion(c qp.Completion) qp.Completion {
	switch c.Op {
	case qp.SendImm, qp.SendInvalidate:
		c.Op = qp.Send
	case qp.WriteImm:
		c.Op = qp.Write
	}
	c.Solicited = false
	return c
}

func (s *session) ReqNotifyCQ(handle agent.CQ, solicitedOnly bool) error {
	return s.cqs.Use(handle, func(cq *rxe.CQ) error { cq.RequestNotify(solicitedOnly); return nil })
}

func (s *session) GetCQEvent(handle agent.CQ, wait time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	err := s.cqs.Use(handle, func(cq *rxe.CQ) error { return cq.WaitNotify(ctx) })
	return err == nil, unlessTimeout(err)
}

func (s *session) CreateSRQ(pdHandle agent.PD, attr agent.SRQAttr) (agent.SRQ, error) {
	pd, err := s.pds.Get(pdHandle)
	if err != nil {
		return 0, err
	}
	srq, err := pd.CreateSRQ(attr.MaxWR)
	return keep(&s.srqs, srq, err)
}

func (s *session) ModifySRQ(handle agent.SRQ, attr agent.SRQAttr, mask agent.SRQMask) error {
	return s.srqs.Use(handle, func(srq *rxe.SRQ) (err error) {
		if mask&agent.SRQMaxWR != 0 {
			err = srq.Resize(attr.MaxWR)
		}
		if mask&agent.SRQLimit != 0 && err == nil {
			err = srq.SetLimit(attr.Limit)
		}
		return err
	})
}
