//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"time"
	"unsafe"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// pollInterval leaves the processor to a software device between polls.
const pollInterval = 200 * time.Microsecond

func (s *session) CreateCQ(entries int) (agent.CQ, error) {
	channel, errno := C.ibv_create_comp_channel(s.context)
	if channel == nil {
		return 0, failed("ibv_create_comp_channel", errno)
	}
	cq, errno := C.ibv_create_cq(s.context, C.int(entries), nil, channel, 0)
	if cq == nil {
		C.ibv_destroy_comp_channel(channel)
		return 0, failed("ibv_create_cq", errno)
	}
	return s.cqs.Add(cq), nil
}

func destroyCQ(cq *C.struct_ibv_cq) error {
	channel := cq.channel
	err := check("ibv_destroy_cq", C.ibv_destroy_cq(cq))
	if err == nil {
		C.ibv_destroy_comp_channel(channel)
	}
	return err
}

func (s *session) PollCQ(handle agent.CQ, count int, wait time.Duration) ([]qp.Completion, error) {
	cq, err := s.cqs.Get(handle)
	if err != nil {
		return nil, err
	}
	var completions []qp.Completion
	for deadline := time.Now().Add(wait); len(completions) < count; {
		late := !time.Now().Before(deadline)
		var wc C.struct_ibv_wc
		switch polled := C.ibv_poll_cq(cq, 1, &wc); {
		case polled < 0 && len(completions) > 0:
			return completions, nil // they have left the CQ, so an error would lose them
		case polled < 0:
			return nil, errors.New("ibv_poll_cq failed")
		case polled > 0:
			completions = append(completions, completion(&wc))
		case late:
			return completions, nil
		default:
			time.Sleep(pollInterval)
		}
	}
	return completions, nil
}

// completedOps has the values of ibv_wc_opcode. Older headers lack the names of two.
var completedOps = map[uint32]qp.Op{
	C.IBV_WC_SEND: qp.Send, C.IBV_WC_RDMA_WRITE: qp.Write, C.IBV_WC_RDMA_READ: qp.Read, C.IBV_WC_COMP_SWAP: qp.CompareSwap,
	C.IBV_WC_FETCH_ADD: qp.FetchAdd, C.IBV_WC_BIND_MW: qp.BindWindow, C.IBV_WC_LOCAL_INV: qp.LocalInvalidate,
	8: qp.Flush, 9: qp.AtomicWrite, C.IBV_WC_RECV: qp.Recv, C.IBV_WC_RECV_RDMA_WITH_IMM: qp.RecvWriteImm,
}

func completion(wc *C.struct_ibv_wc) qp.Completion {
	c := qp.Completion{ID: uint64(wc.wr_id), Status: qp.Status(wc.status), QPN: packet.QPN(wc.qp_num)}
	if c.Status != qp.Success {
		return c
	}
	c.Op = completedOps[wc.opcode]
	c.Length = uint32(wc.byte_len)
	c.SourceQPN = packet.QPN(wc.src_qp)
	c.HasGRH = wc.wc_flags&C.IBV_WC_GRH != 0
	c.HasImm = wc.wc_flags&C.IBV_WC_WITH_IMM != 0
	// rxe passes on the kernel's own flag for an invalidation, which to libibverbs is IBV_WC_IP_CSUM_OK.
	c.HasInvalidated = wc.wc_flags&C.IBV_WC_WITH_INV != 0 || wc.wc_flags&C.IBV_WC_IP_CSUM_OK != 0 && !c.HasImm && C.completion_key(wc) != 0
	if c.HasImm {
		c.Imm = uint32(C.completion_imm(wc))
	}
	if c.HasInvalidated {
		c.InvalidatedKey = packet.Key(C.completion_key(wc))
	}
	return c
}

func (s *session) ReqNotifyCQ(handle agent.CQ, solicitedOnly bool) error {
	return s.cqs.Use(handle, func(cq *C.struct_ibv_cq) error {
		return check("ibv_req_notify_cq", C.ibv_req_notify_cq(cq, flag[C.int](solicitedOnly)))
	})
}

func (s *session) GetCQEvent(handle agent.CQ, wait time.Duration) (bool, error) {
	cq, err := s.cqs.Get(handle)
	if err != nil || !readable(cq.channel.fd, wait) {
		return false, err
	}
	var context unsafe.Pointer
	if code, errno := C.ibv_get_cq_event(cq.channel, &cq, &context); code != 0 {
		return false, failed("ibv_get_cq_event", errno)
	}
	C.ibv_ack_cq_events(cq, 1)
	return true, nil
}
