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
	"github.com/gorxe/gorxe/qp"
)

func (s *session) addressVector(path qp.Path) (C.struct_ibv_ah_attr, error) {
	indexes, _ := s.gids()
	if path.SourceIndex < 0 || path.SourceIndex >= len(indexes) {
		return C.struct_ibv_ah_attr{}, fmt.Errorf("the device has no RoCEv2 address number %d; `ibv_devinfo -v` lists them", path.SourceIndex)
	}
	return C.struct_ibv_ah_attr{is_global: 1, port_num: s.port, grh: C.struct_ibv_global_route{
		dgid: path.Dest.As16(), sgid_index: indexes[path.SourceIndex], flow_label: C.uint32_t(path.FlowLabel),
		hop_limit: C.uint8_t(path.HopLimit), traffic_class: C.uint8_t(path.TrafficClass),
	}}, nil
}

func (s *session) path(vector C.struct_ibv_ah_attr) qp.Path {
	if vector.is_global == 0 {
		return qp.Path{}
	}
	route := vector.grh
	indexes, _ := s.gids()
	return qp.Path{
		Dest: netip.AddrFrom16(route.dgid).Unmap(), SourceIndex: slices.Index(indexes, route.sgid_index),
		FlowLabel: uint32(route.flow_label), HopLimit: uint8(route.hop_limit), TrafficClass: uint8(route.traffic_class),
	}
}

func (s *session) CreateAH(pdHandle agent.PD, path qp.Path) (agent.AH, error) {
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

func (s *session) AttachMulticast(handle agent.QPHandle, group netip.Addr) error {
	gid := group.As16()
	return s.qps.Use(handle, func(q *queuePair) error {
		err := check("ibv_attach_mcast", C.ibv_attach_mcast(q.raw, &gid, 0))
		if err == nil {
			q.groups[group.Unmap()] = true
		}
		return err
	})
}

func (s *session) DetachMulticast(handle agent.QPHandle, group netip.Addr) error {
	return s.qps.Use(handle, func(q *queuePair) error { return q.detach(group) })
}

func (q *queuePair) detach(group netip.Addr) error {
	gid := group.As16()
	err := check("ibv_detach_mcast", C.ibv_detach_mcast(q.raw, &gid, 0))
	if err == nil {
		delete(q.groups, group.Unmap())
	}
	return err
}
