//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import "github.com/gorxe/gorxe/internal/agent"

func srqAttr(attr agent.SRQAttr) C.struct_ibv_srq_attr {
	return C.struct_ibv_srq_attr{max_wr: C.uint32_t(attr.MaxWR), max_sge: C.uint32_t(attr.MaxSGE), srq_limit: C.uint32_t(attr.Limit)}
}

func (s *session) CreateSRQ(pdHandle agent.PD, attr agent.SRQAttr) (agent.SRQ, error) {
	pd, err := s.pds.Get(pdHandle)
	if err != nil {
		return 0, err
	}
	srq, errno := C.ibv_create_srq(pd, &C.struct_ibv_srq_init_attr{attr: srqAttr(attr)})
	if srq == nil {
		return 0, failed("ibv_create_srq", errno)
	}
	return s.srqs.Add(srq), nil
}

func (s *session) ModifySRQ(handle agent.SRQ, attr agent.SRQAttr, mask agent.SRQMask) error {
	raw := srqAttr(attr)
	return s.srqs.Use(handle, func(srq *C.struct_ibv_srq) error {
		return check("ibv_modify_srq", C.ibv_modify_srq(srq, &raw, C.int(mask)))
	})
}
