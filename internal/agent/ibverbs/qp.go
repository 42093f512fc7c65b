//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

type queuePair struct {
	raw         *C.struct_ibv_qp
	atomicWrite bool
	groups      map[netip.Addr]bool // attached, and so in the way of destroying the QP
}

func (s *session) CreateQP(pdHandle agent.PD, spec agent.QPSpec) (agent.QP, error) {
	pd, errPD := s.pds.Get(pdHandle)
	sendCQ, errSend := s.cqs.Get(spec.SendCQ)
	recvCQ, errRecv := s.cqs.Get(spec.RecvCQ)
	srq, errSRQ := s.srqs.Optional(spec.SRQ)
	if err := errors.Join(errPD, errSend, errRecv, errSRQ); err != nil {
		return agent.QP{}, err
	}
	plain := C.struct_ibv_qp_init_attr_ex{
		comp_mask: C.IBV_QP_INIT_ATTR_PD, pd: pd, send_cq: sendCQ, recv_cq: recvCQ, srq: srq,
		qp_type: C.enum_ibv_qp_type(spec.Type), sq_sig_all: flag[C.int](spec.SignalAll),
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(spec.SendWRs), max_recv_wr: C.uint32_t(spec.RecvWRs),
			max_send_sge: C.uint32_t(spec.SendSGEs), max_recv_sge: C.uint32_t(spec.RecvSGEs),
			max_inline_data: C.uint32_t(spec.InlineLen),
		},
	}
	// Asking for ATOMIC WRITE is the only way to learn whether a device has it.
	extended := plain
	extended.comp_mask |= C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
	extended.send_ops_flags = C.IBV_QP_EX_WITH_ATOMIC_WRITE
	q := &queuePair{raw: C.ibv_create_qp_ex(s.context, &extended), groups: map[netip.Addr]bool{}}
	q.atomicWrite = q.raw != nil
	if !q.atomicWrite {
		raw, errno := C.ibv_create_qp_ex(s.context, &plain)
		if raw == nil {
			return agent.QP{}, failed("ibv_create_qp", errno)
		}
		q.raw = raw
	}
	return agent.QP{Handle: s.qps.Add(q), QPN: packet.QPN(q.raw.qp_num)}, nil
}

func (s *session) ModifyQP(handle agent.QPHandle, attr qp.Attr, mask qp.AttrMask) error {
	q, err := s.qps.Get(handle)
	if err != nil {
		return err
	}
	raw := C.struct_ibv_qp_attr{
		qp_state:            C.enum_ibv_qp_state(attr.State),
		en_sqd_async_notify: flag[C.uint8_t](attr.NotifyDrain),
		qp_access_flags:     C.uint(attr.Access),
		pkey_index:          C.uint16_t(attr.PKeyIndex),
		port_num:            s.port,
		qkey:                C.uint32_t(attr.QKey),
		path_mtu:            C.enum_ibv_mtu(mad.MTUOf(attr.PathMTU)),
		dest_qp_num:         C.uint32_t(attr.DestQPN),
		rq_psn:              C.uint32_t(attr.RecvPSN),
		sq_psn:              C.uint32_t(attr.SendPSN),
		max_rd_atomic:       C.uint8_t(attr.InitiatorDepth),
		max_dest_rd_atomic:  C.uint8_t(attr.ResponderDepth),
		min_rnr_timer:       C.uint8_t(attr.MinRNRTimer),
		timeout:             C.uint8_t(attr.Timeout),
		retry_cnt:           C.uint8_t(attr.RetryCount),
		rnr_retry:           C.uint8_t(attr.RNRRetry),
	}
	if mask&qp.AttrPathMTU != 0 && !slices.Contains(agent.MTUs, attr.PathMTU) {
		return fmt.Errorf("path MTU %d is not one of %v", attr.PathMTU, agent.MTUs)
	}
	if mask&qp.AttrPath != 0 {
		if raw.ah_attr, err = s.addressVector(attr.Path); err != nil {
			return err
		}
	}
	return check("ibv_modify_qp", C.ibv_modify_qp(q.raw, &raw, C.int(mask)))
}

func (s *session) QueryQP(handle agent.QPHandle) (qp.Attr, error) {
	const everyAttribute = C.IBV_QP_DEST_QPN<<1 - 1
	var raw C.struct_ibv_qp_attr
	err := s.qps.Use(handle, func(q *queuePair) error {
		return check("ibv_query_qp", C.ibv_query_qp(q.raw, &raw, everyAttribute, new(C.struct_ibv_qp_init_attr)))
	})
	return qp.Attr{
		State:          qp.State(raw.qp_state),
		NotifyDrain:    raw.en_sqd_async_notify != 0,
		Draining:       raw.sq_draining != 0,
		Access:         qp.Access(raw.qp_access_flags),
		PKeyIndex:      uint16(raw.pkey_index),
		QKey:           packet.QKey(raw.qkey),
		Path:           s.path(raw.ah_attr),
		PathMTU:        mad.MTU(raw.path_mtu).Bytes(),
		DestQPN:        packet.QPN(raw.dest_qp_num),
		RecvPSN:        packet.PSN(raw.rq_psn),
		SendPSN:        packet.PSN(raw.sq_psn),
		InitiatorDepth: uint8(raw.max_rd_atomic),
		ResponderDepth: uint8(raw.max_dest_rd_atomic),
		MinRNRTimer:    packet.RNRTimer(raw.min_rnr_timer),
		Timeout:        qp.Timeout(raw.timeout),
		RetryCount:     uint8(raw.retry_cnt),
		RNRRetry:       uint8(raw.rnr_retry),
	}, err
}

func (s *session) DestroyQP(handle agent.QPHandle) error {
	return s.qps.Remove(handle, (*queuePair).destroy)
}

func (q *queuePair) destroy() error { return check("ibv_destroy_qp", C.ibv_destroy_qp(q.raw)) }

func (q *queuePair) leaveAndDestroy() (err error) {
	for group := range q.groups {
		err = errors.Join(err, q.detach(group))
	}
	return errors.Join(err, q.destroy())
}
