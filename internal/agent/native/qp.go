package native

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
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
		Type: rxe.QPType(spec.Type), SendCQ: sendCQ, RecvCQ: recvCQ, SRQ: srq, SignalAll: spec.SignalAll,
		Capacity: rxe.Capacity{
			SendWRs: spec.MaxSendWR, RecvWRs: spec.MaxRecvWR, SendSGEs: spec.MaxSendSGE, RecvSGEs: spec.MaxRecvSGE, InlineLen: spec.MaxInline,
		},
	})
	if err != nil {
		return agent.QP{}, err
	}
	return agent.QP{Handle: s.qps.Add(&queuePair{q, srq != nil, map[netip.Addr]bool{}}), QPN: q.QPN()}, nil
}

func (s *session) ModifyQP(handle agent.QPHandle, attr agent.QPAttr, mask agent.QPMask) error {
	path, err := s.path(attr.Path)
	if err != nil && mask&agent.QPMaskPath != 0 {
		return err
	}
	return s.qps.Use(handle, func(q *queuePair) error {
		return q.Modify(rxe.Attr{
			State: rxe.State(attr.State), NotifyDrain: attr.NotifyDrained, Access: rxe.Access(attr.Access),
			PKeyIndex: attr.PKeyIndex, Port: 1, QKey: attr.QKey, Path: path, PathMTU: attr.PathMTU,
			DestQPN: attr.DestQPN, SendPSN: attr.SQPSN, RecvPSN: attr.RQPSN,
			Timeout: qp.Timeout(attr.Timeout), RetryCount: attr.RetryCount, RNRRetry: attr.RNRRetry,
			MinRNRTimer: packet.RNRTimer(attr.MinRNRTimer), InitiatorDepth: attr.MaxRdAtomic, ResponderDepth: attr.MaxDestRdAtomic,
		}, rxe.AttrMask(mask))
	})
}

func (s *session) QueryQP(handle agent.QPHandle) (agent.QPAttr, error) {
	q, err := s.qps.Get(handle)
	if err != nil {
		return agent.QPAttr{}, err
	}
	a, err := q.Query()
	return agent.QPAttr{
		State: agent.QPState(a.State), NotifyDrained: a.NotifyDrain, Draining: a.Draining, Access: agent.Access(a.Access),
		PKeyIndex: a.PKeyIndex, QKey: a.QKey, PathMTU: a.PathMTU, DestQPN: a.DestQPN, SQPSN: a.SendPSN, RQPSN: a.RecvPSN,
		Timeout: uint8(a.Timeout), RetryCount: a.RetryCount, RNRRetry: a.RNRRetry,
		MinRNRTimer: uint8(a.MinRNRTimer), MaxRdAtomic: a.InitiatorDepth, MaxDestRdAtomic: a.ResponderDepth,
		Path: agent.Path{
			Local: s.device.Info().Addrs[a.Path.SourceIndex], Remote: a.Path.Dest,
			TrafficClass: a.Path.TrafficClass, HopLimit: a.Path.HopLimit, FlowLabel: a.Path.FlowLabel,
		},
	}, err
}

func (s *session) DestroyQP(handle agent.QPHandle) error {
	return s.qps.Remove(handle, (*queuePair).Close)
}

func (s *session) path(path agent.Path) (rxe.Path, error) {
	addrs := s.device.Info().Addrs
	index := slices.Index(addrs, path.Local.Unmap())
	if index < 0 {
		return rxe.Path{}, fmt.Errorf("%v is not one of the device's addresses, %v", path.Local, addrs)
	}
	return rxe.Path{Dest: path.Remote.Unmap(), SourceIndex: index, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit, FlowLabel: path.FlowLabel}, nil
}

func (s *session) CreateAH(pdHandle agent.PD, to agent.Path) (agent.AH, error) {
	pd, errPD := s.pds.Get(pdHandle)
	path, errPath := s.path(to)
	if err := errors.Join(errPD, errPath); err != nil {
		return 0, err
	}
	ah, err := pd.CreateAH(path)
	return keep(&s.ahs, ah, err)
}

func (s *session) DestroyAH(handle agent.AH) error {
	return s.ahs.Remove(handle, func(*rxe.AH) error { return nil })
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
