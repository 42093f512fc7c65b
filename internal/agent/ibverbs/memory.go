//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

type region struct {
	raw    *C.struct_ibv_mr // nil once deregistered
	memory []byte
	iova   uint64
}

func (r *region) describe(handle agent.MRHandle) agent.MR {
	return agent.MR{Handle: handle, Addr: r.iova, Length: len(r.memory), LKey: packet.Key(r.raw.lkey), RKey: packet.Key(r.raw.rkey)}
}

func (s *session) AllocPD() (agent.PD, error) {
	pd, errno := C.ibv_alloc_pd(s.context)
	if pd == nil {
		return 0, failed("ibv_alloc_pd", errno)
	}
	return s.pds.Add(pd), nil
}

func (s *session) RegMR(pdHandle agent.PD, spec agent.MRSpec) (agent.MR, error) {
	pd, err := s.pds.Get(pdHandle)
	if err := errors.Join(err, agent.CheckRegionLength(spec.Length)); err != nil {
		return agent.MR{}, err
	}
	memory, err := unix.Mmap(-1, 0, spec.Length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return agent.MR{}, fmt.Errorf("allocating %d bytes: %w", spec.Length, err)
	}
	start := unsafe.Pointer(&memory[0])
	if !spec.HasIOVA {
		spec.IOVA = uint64(uintptr(start))
	}
	raw, errno := C.ibv_reg_mr_iova2(pd, start, C.size_t(spec.Length), C.uint64_t(spec.IOVA), C.uint(spec.Access))
	if raw == nil {
		return agent.MR{}, errors.Join(failed("ibv_reg_mr", errno), unix.Munmap(memory))
	}
	r := &region{raw, memory, spec.IOVA}
	return r.describe(s.mrs.Add(r)), nil
}

func (s *session) registered(handle agent.MRHandle) (*region, error) {
	r, err := s.mrs.Get(handle)
	if err == nil && r.raw == nil {
		err = fmt.Errorf("region %d is deregistered", handle)
	}
	return r, err
}

func (s *session) ReregMR(handle agent.MRHandle, pdHandle agent.PD, access qp.Access) (agent.MR, error) {
	r, errMR := s.registered(handle)
	pd, errPD := s.pds.Get(pdHandle)
	if err := errors.Join(errMR, errPD); err != nil {
		return agent.MR{}, err
	}
	if code, errno := C.ibv_rereg_mr(r.raw, C.IBV_REREG_MR_CHANGE_PD|C.IBV_REREG_MR_CHANGE_ACCESS, pd, nil, 0, C.int(access)); code != 0 {
		return agent.MR{}, failed("ibv_rereg_mr", errno)
	}
	return r.describe(handle), nil
}

func (s *session) DeregMR(handle agent.MRHandle) error {
	r, err := s.registered(handle)
	if err != nil {
		return err
	}
	return r.deregister()
}

func (r *region) deregister() error {
	err := check("ibv_dereg_mr", C.ibv_dereg_mr(r.raw))
	if err == nil {
		r.raw = nil
	}
	return err
}

func (r *region) free() error {
	if r.raw != nil {
		if err := r.deregister(); err != nil {
			return err
		}
	}
	return unix.Munmap(r.memory)
}

func (s *session) span(handle agent.MRHandle, offset, length int) ([]byte, error) {
	r, err := s.mrs.Get(handle)
	if err != nil {
		return nil, err
	}
	return agent.Span(r.memory, offset, length)
}

func (s *session) WriteMemory(handle agent.MRHandle, offset int, data []byte) error {
	memory, err := s.span(handle, offset, len(data))
	copy(memory, data)
	return err
}

func (s *session) ReadMemory(handle agent.MRHandle, offset, length int) ([]byte, error) {
	memory, err := s.span(handle, offset, length)
	return bytes.Clone(memory), err
}

// inlineAddr finds an inline SGE in this process. The library copies from that
// address unchecked, so it must lie in one of the session's regions.
func (s *session) inlineAddr(sge qp.SGE) (uint64, error) {
	memory, err := agent.InlineData(&s.mrs, sge, func(r *region) (agent.MR, []byte) {
		if r.raw == nil {
			return agent.MR{Addr: r.iova}, r.memory
		}
		return r.describe(0), r.memory
	})
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), err
}

func (s *session) AllocMW(pdHandle agent.PD, kind agent.MWType) (agent.MW, error) {
	pd, err := s.pds.Get(pdHandle)
	if err != nil {
		return agent.MW{}, err
	}
	mw, errno := C.ibv_alloc_mw(pd, C.enum_ibv_mw_type(kind))
	if mw == nil {
		return agent.MW{}, failed("ibv_alloc_mw", errno)
	}
	return agent.MW{Handle: s.mws.Add(mw), RKey: packet.Key(mw.rkey)}, nil
}

func (s *session) bindInfo(bind agent.Bind) (*C.struct_ibv_mw, C.struct_ibv_mw_bind_info, error) {
	mw, errMW := s.mws.Get(bind.MW)
	r, errMR := s.registered(bind.MR)
	if err := errors.Join(errMW, errMR); err != nil {
		return nil, C.struct_ibv_mw_bind_info{}, err
	}
	return mw, C.struct_ibv_mw_bind_info{
		mr: r.raw, addr: C.uint64_t(bind.Addr), length: C.uint64_t(bind.Length), mw_access_flags: C.uint(bind.Access),
	}, nil
}

func (s *session) BindMW(handle agent.QPHandle, wr agent.SendWR) (packet.Key, error) {
	q, errQP := s.qps.Get(handle)
	mw, info, errBind := s.bindInfo(wr.Bind)
	if err := errors.Join(errQP, errBind); err != nil {
		return 0, err
	}
	bind := C.struct_ibv_mw_bind{wr_id: C.uint64_t(wr.ID), send_flags: C.uint(wr.Flags), bind_info: info}
	err := check("ibv_bind_mw", C.ibv_bind_mw(q.raw, mw, &bind))
	return packet.Key(mw.rkey), err
}
