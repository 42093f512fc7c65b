//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/qp"
)

func scatterList(a *arena, sges []qp.SGE) []C.struct_ibv_sge {
	list := allocate[C.struct_ibv_sge](a, len(sges))
	for i, sge := range sges {
		list[i] = C.struct_ibv_sge{addr: C.uint64_t(sge.Addr), length: C.uint32_t(sge.Length), lkey: C.uint32_t(sge.LKey)}
	}
	return list
}

// recvChain links the requests into a list, which is nil if there are none.
func recvChain(a *arena, wrs []agent.RecvWR) (first *C.struct_ibv_recv_wr) {
	chain := allocate[C.struct_ibv_recv_wr](a, len(wrs))
	for i, wr := range slices.Backward(wrs) {
		chain[i] = C.struct_ibv_recv_wr{
			wr_id: C.uint64_t(wr.ID), next: first, sg_list: unsafe.SliceData(scatterList(a, wr.SGEs)), num_sge: C.int(len(wr.SGEs)),
		}
		first = &chain[i]
	}
	return first
}

func (s *session) PostRecv(handle agent.QPHandle, wrs []agent.RecvWR) error {
	return s.qps.Use(handle, func(q *queuePair) error {
		if len(wrs) == 0 {
			return nil
		}
		if q.raw.srq != nil {
			return errors.New("this QP takes its receives from an SRQ")
		}
		var a arena
		defer a.free()
		var bad *C.struct_ibv_recv_wr
		return check("ibv_post_recv", C.ibv_post_recv(q.raw, recvChain(&a, wrs), &bad))
	})
}

func (s *session) PostSRQRecv(handle agent.SRQ, wrs []agent.RecvWR) error {
	return s.srqs.Use(handle, func(srq *C.struct_ibv_srq) error {
		var a arena
		defer a.free()
		var bad *C.struct_ibv_recv_wr
		return check("ibv_post_srq_recv", C.ibv_post_srq_recv(srq, recvChain(&a, wrs), &bad))
	})
}

// PostSend posts the requests as one chain, broken only by ATOMIC WRITEs, which a chain cannot hold.
func (s *session) PostSend(handle agent.QPHandle, wrs []agent.SendWR) error {
	q, err := s.qps.Get(handle)
	for err == nil && len(wrs) > 0 {
		count := slices.IndexFunc(wrs, func(wr agent.SendWR) bool { return wr.Opcode == qp.AtomicWrite })
		switch count {
		case 0:
			count = 1
			err = q.postAtomicWrite(wrs[0])
		case -1:
			count = len(wrs)
			fallthrough
		default:
			err = s.postChain(q, wrs[:count])
		}
		wrs = wrs[count:]
	}
	return err
}

func (q *queuePair) postAtomicWrite(wr agent.SendWR) error {
	if !q.atomicWrite {
		return fmt.Errorf("%w: this QP cannot post %v", errors.ErrUnsupported, wr.Opcode)
	}
	data := wr.AtomicWrite
	return check("ibv_wr_atomic_write", C.post_atomic_write(q.raw, C.uint64_t(wr.ID), C.uint(wr.Flags),
		C.uint32_t(wr.RKey), C.uint64_t(wr.RemoteAddr), (*C.uint8_t)(&data[0])))
}

func (s *session) postChain(q *queuePair, wrs []agent.SendWR) error {
	var a arena
	defer a.free()
	chain := allocate[C.struct_ibv_send_wr](&a, len(wrs))
	for i, wr := range wrs {
		flat, err := s.flatten(&a, q, wr)
		if err != nil {
			return fmt.Errorf("work request %d: %w", wr.ID, err)
		}
		C.unflatten(&chain[i], &flat)
		if i > 0 {
			chain[i-1].next = &chain[i]
		}
	}
	var bad *C.struct_ibv_send_wr
	return check("ibv_post_send", C.ibv_post_send(q.raw, &chain[0], &bad))
}

func (s *session) flatten(a *arena, q *queuePair, wr agent.SendWR) (flat C.struct_flat_wr, err error) {
	if wr.Opcode > qp.SendInvalidate {
		return flat, fmt.Errorf("%w: the agent keeps to rdma-core 44, which cannot post %v", errors.ErrUnsupported, wr.Opcode)
	}
	if wr.Flags&agent.SendInline != 0 {
		wr.SGEs = slices.Clone(wr.SGEs)
		for i := range wr.SGEs {
			if wr.SGEs[i].Addr, err = s.inlineAddr(wr.SGEs[i]); err != nil {
				return flat, err
			}
		}
	}
	flat = C.struct_flat_wr{
		id: C.uint64_t(wr.ID), opcode: C.uint32_t(wr.Opcode), flags: C.uint32_t(wr.Flags),
		sges: unsafe.SliceData(scatterList(a, wr.SGEs)), sge_count: C.int(len(wr.SGEs)),
		remote_addr: C.uint64_t(wr.RemoteAddr), rkey: C.uint32_t(wr.RKey),
		imm: C.uint32_t(wr.Imm), invalidate_key: C.uint32_t(wr.InvalidateKey),
		compare_add: C.uint64_t(wr.CompareAdd), swap: C.uint64_t(wr.Swap),
		remote_qpn: C.uint32_t(wr.RemoteQPN), remote_qkey: C.uint32_t(wr.RemoteQKey),
		bind_key: C.uint32_t(wr.Bind.RKey),
	}
	if q.raw.qp_type == C.IBV_QPT_UD {
		flat.ah, err = s.ahs.Get(wr.AH)
	}
	if err == nil && wr.Opcode == qp.BindWindow {
		flat.mw, flat.bind, err = s.bindInfo(wr.Bind)
	}
	return flat, err
}
