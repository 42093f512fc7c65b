//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/internal/agent"
)

func (s *session) addressVector(path agent.Path) (C.struct_ibv_ah_attr, error) {
	for index, addr := range s.gids {
		if addr == path.Local.Unmap().WithZone("") {
			return C.struct_ibv_ah_attr{is_global: 1, port_num: s.port, grh: C.struct_ibv_global_route{
				dgid: path.Remote.As16(), sgid_index: C.uint8_t(index), flow_label: C.uint32_t(path.FlowLabel),
				hop_limit: C.uint8_t(path.HopLimit), traffic_class: C.uint8_t(path.TrafficClass),
			}}, nil
		}
	}
	return C.struct_ibv_ah_attr{}, fmt.Errorf("%v is not a RoCEv2 address of the device; `ibv_devinfo -v` lists them", path.Local)
}

func (s *session) path(vector C.struct_ibv_ah_attr) agent.Path {
	if vector.is_global == 0 {
		return agent.Path{}
	}
	route := vector.grh
	path := agent.Path{
		Remote: netip.AddrFrom16(route.dgid).Unmap(), FlowLabel: uint32(route.flow_label),
		HopLimit: uint8(route.hop_limit), TrafficClass: uint8(route.traffic_class),
	}
	for index, addr := range s.gids {
		if index == uint8(route.sgid_index) {
			path.Local = addr
			break
		}
	}
	return path
}

func (s *session) CreateAH(pdHandle agent.PD, path agent.Path) (agent.AH, error) {
	pd, errPD := s.pds.Get(pdHandle)
	vector, errPath := s.addressVector(path)
	if err := errors.Join(errPD, errPath); err != nil {
		return 0, err
	}
	ah, errno := C.ibv_create_ah(pd, &vector)
	if ah == nil {
		return 0, failed("ibv_create_ah", errno)
	}
	return s.ahs.Add(ah), nil
}

func (s *session) DestroyAH(handle agent.AH) error {
	return s.ahs.Remove(handle, func(ah *C.struct_ibv_ah) error { return check("ibv_destroy_ah", C.ibv_destroy_ah(ah)) })
}

func (s *session) AttachMulticast(handle agent.QPHandle, group netip.Addr) error {
	gid := group.As16()
	return s.qps.Use(handle, func(qp *queuePair) error {
		err := check("ibv_attach_mcast", C.ibv_attach_mcast(qp.raw, &gid, 0))
		if err == nil {
			qp.groups[group.Unmap()] = true
		}
		return err
	})
}

func (s *session) DetachMulticast(handle agent.QPHandle, group netip.Addr) error {
	gid := group.As16()
	return s.qps.Use(handle, func(qp *queuePair) error {
		err := check("ibv_detach_mcast", C.ibv_detach_mcast(qp.raw, &gid, 0))
		if err == nil {
			delete(qp.groups, group.Unmap())
		}
		return err
	})
}
