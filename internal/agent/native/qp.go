package native

import (
	"errors"
	"net/netip"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

type queuePair struct {
	*rxe.QP
	hasSRQ bool
	groups map[netip.Addr]bool // attached, and so in the way of closing the QP
}

func (s *session) CreateQP(pdHandle agent.PD, spec agent.QPSpec) (agent.QP, error) {
	pd, errPD := s.pds.Get(pdHandle)
	sendCQ, errSend := s.cqs.Get(spec.SendCQ)
	recvCQ, errRecv := s.cqs.Get(spec.RecvCQ)
	srq, errSRQ := s.srqs.Optional(spec.SRQ)
	if err := errors.Join(errPD, errSend, errRecv, errSRQ); err != nil {
		return agent.QP{}, err
	}
	q, err := pd.CreateQP(rxe.QPConfig{
		Type: spec.Type, SendCQ: sendCQ, RecvCQ: recvCQ, SRQ: srq, SignalAll: spec.SignalAll,
		Capacity: spec.Capacity,
	})
	if err != nil {
		return agent.QP{}, err
	}
	return agent.QP{Handle: s.qps.Add(&queuePair{q, srq != nil, map[netip.Addr]bool{}}), QPN: q.QPN()}, nil
}

func (s *session) ModifyQP(handle agent.QPHandle, attr qp.Attr, mask qp.AttrMask) error {
	attr.Port = 1
	return s.qps.Use(handle, func(q *queuePair) error { return q.Modify(attr, mask) })
}

func (s *session) QueryQP(handle agent.QPHandle) (qp.Attr, error) {
	q, err := s.qps.Get(handle)
	if err != nil {
		return qp.Attr{}, err
	}
	return q.Query()
}

func (s *session) DestroyQP(handle agent.QPHandle) error {
	return s.qps.Remove(handle, (*queuePair).Close)
}

func (q *queuePair) leaveAndClose() (err error) {
	for group := range q.groups {
		err = errors.Join(err, q.DetachMulticast(group))
	}
	return errors.Join(err, q.Close())
}

func (s *session) CreateAH(pdHandle agent.PD, path qp.Path) (agent.AH, error) {
	pd, err := s.pds.Get(pdHandle)
	if err != nil {
		return 0, err
	}
	ah, err := pd.CreateAH(path)
	return keep(&s.ahs, ah, err)
}

func (s *session) AttachMulticast(handle agent.QPHandle, group netip.Addr) error {
	return s.qps.Use(handle, func(q *queuePair) error {
		err := q.AttachMulticast(group)
		if err == nil {
			q.groups[group.Unmap()] = true
		}
		return err
	})
}

func (s *session) DetachMulticast(handle agent.QPHandle, group netip.Addr) error {
	return s.qps.Use(handle, func(q *queuePair) error {
		err := q.DetachMulticast(group)
		if err == nil {
			delete(q.groups, group.Unmap())
		}
		return err
	})
}
