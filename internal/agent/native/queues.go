package native

import (
	"context"
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/rxe"
)

func (s *session) CreateCQ(entries int) (agent.CQ, error) {
	cq, err := s.device.CreateCQ(entries)
	return keep(&s.cqs, cq, err)
}

func (s *session) ResizeCQ(handle agent.CQ, entries int) error {
	return s.cqs.Use(handle, func(cq *rxe.CQ) error { return cq.Resize(entries) })
}

func (s *session) DestroyCQ(handle agent.CQ) error { return s.cqs.Remove(handle, (*rxe.CQ).Close) }

func (s *session) PollCQ(handle agent.CQ, count int, wait time.Duration) ([]agent.Completion, error) {
	cq, err := s.cqs.Get(handle)
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var completions []agent.Completion
	for err == nil && len(completions) < count {
		var c rxe.Completion
		c, err = cq.Wait(ctx)
		if err == nil || c.Status != rxe.StatusSuccess {
			completions, err = append(completions, completion(c)), nil
		}
	}
	if len(completions) > 0 {
		return completions, nil // a CQ that has failed says so again at the next poll
	}
	return nil, unlessTimeout(err)
}

var completionOpcodes = map[rxe.Op]agent.CompletionOpcode{
	rxe.OpSend: agent.CompletedSend, rxe.OpSendImm: agent.CompletedSend, rxe.OpSendInvalidate: agent.CompletedSend,
	rxe.OpWrite: agent.CompletedWrite, rxe.OpWriteImm: agent.CompletedWrite, rxe.OpRead: agent.CompletedRead,
	rxe.OpCompareSwap: agent.CompletedCompareSwap, rxe.OpFetchAdd: agent.CompletedFetchAdd,
	rxe.OpBindWindow: agent.CompletedBindMW, rxe.OpLocalInvalidate: agent.CompletedLocalInvalidate,
	rxe.OpFlush: agent.CompletedFlush, rxe.OpAtomicWrite: agent.CompletedAtomicWrite,
	rxe.OpRecv: agent.CompletedRecv, rxe.OpRecvWriteImm: agent.CompletedRecvWriteImm,
}

func completion(raw rxe.Completion) agent.Completion {
	c := agent.Completion{ID: raw.ID, Status: agent.Status(raw.Status), QPN: raw.QPN}
	if c.Status != agent.StatusSuccess {
		return c
	}
	c.Opcode, c.Length, c.SourceQPN = completionOpcodes[raw.Op], raw.Length, raw.SourceQPN
	if raw.HasGRH {
		c.Flags |= agent.WithGRH
	}
	if raw.HasImm {
		c.Flags, c.Imm = c.Flags|agent.WithImm, raw.Imm
	}
	if raw.HasInvalidated {
		c.Flags, c.InvalidatedKey = c.Flags|agent.WithInvalidate, raw.InvalidatedKey
	}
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
		resize, setLimit := mask&agent.SRQMaxWR != 0, mask&agent.SRQLimit != 0
		if resize && setLimit && (attr.Limit < 0 || attr.Limit > attr.MaxWR) { // before either has changed
			return fmt.Errorf("%w: a limit of %d does not fit an SRQ of %d receives", rxe.ErrInvalid, attr.Limit, attr.MaxWR)
		}
		if resize {
			err = srq.Resize(attr.MaxWR)
		}
		if setLimit && err == nil {
			err = srq.SetLimit(attr.Limit)
		}
		return err
	})
}

func (s *session) QuerySRQ(handle agent.SRQ) (agent.SRQAttr, error) {
	srq, err := s.srqs.Get(handle)
	if err != nil {
		return agent.SRQAttr{}, err
	}
	return agent.SRQAttr{MaxWR: srq.Cap(), MaxSGE: rxe.MaxSGEs, Limit: srq.Limit()}, nil
}

func (s *session) DestroySRQ(handle agent.SRQ) error { return s.srqs.Remove(handle, (*rxe.SRQ).Close) }
