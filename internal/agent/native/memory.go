package native

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

func (s *session) AllocPD() (agent.PD, error) {
	pd, err := s.device.AllocPD()
	return keep(&s.pds, pd, err)
}

func describe(handle agent.MRHandle, mr *rxe.MR) agent.MR {
	return agent.MR{Handle: handle, Addr: mr.Addr(), Length: len(mr.Bytes()), LKey: mr.Key(), RKey: mr.Key()}
}

func (s *session) RegMR(pdHandle agent.PD, spec agent.MRSpec) (agent.MR, error) {
	pd, err := s.pds.Get(pdHandle)
	if err := errors.Join(err, agent.CheckRegionLength(spec.Length)); err != nil {
		return agent.MR{}, err
	}
	var mr *rxe.MR
	if memory, access := make([]byte, spec.Length), spec.Access; spec.HasIOVA {
		mr, err = pd.RegMRAt(memory, access, spec.IOVA)
	} else {
		mr, err = pd.RegMR(memory, access)
	}
	if err != nil {
		return agent.MR{}, err
	}
	return describe(s.mrs.Add(mr), mr), nil
}

func (s *session) ReregMR(handle agent.MRHandle, pdHandle agent.PD, access qp.Access) (agent.MR, error) {
	mr, errMR := s.mrs.Get(handle)
	pd, errPD := s.pds.Get(pdHandle)
	if err := errors.Join(errMR, errPD); err != nil {
		return agent.MR{}, err
	}
	if err := mr.Rereg(pd, mr.Bytes(), access); err != nil {
		return agent.MR{}, err
	}
	return describe(handle, mr), nil
}

func (s *session) DeregMR(handle agent.MRHandle) error { return s.mrs.Use(handle, (*rxe.MR).Close) }

// touch holds the device still while f uses a region's memory, since a test may
// look at bytes that a peer is still writing.
func (s *session) touch(handle agent.MRHandle, offset, length int, f func([]byte)) error {
	return s.mrs.Use(handle, func(mr *rxe.MR) error {
		memory, err := agent.Span(mr.Bytes(), offset, length)
		if err != nil {
			return err
		}
		return bridge.Engine(s.device).Exclusive(func() error { f(memory); return nil })
	})
}

func (s *session) WriteMemory(handle agent.MRHandle, offset int, data []byte) error {
	return s.touch(handle, offset, len(data), func(memory []byte) { copy(memory, data) })
}

func (s *session) ReadMemory(handle agent.MRHandle, offset, length int) (data []byte, err error) {
	err = s.touch(handle, offset, length, func(memory []byte) { data = bytes.Clone(memory) })
	return data, err
}

// gather returns the bytes of an inline request.
func (s *session) gather(sges []qp.SGE) (data []byte, err error) {
	for _, sge := range sges {
		part, err := agent.InlineData(&s.mrs, sge, func(mr *rxe.MR) (agent.MR, []byte) { return describe(0, mr), mr.Bytes() })
		if err != nil {
			return nil, err
		}
		data = append(data, part...)
	}
	return data, nil
}

func (s *session) AllocMW(pdHandle agent.PD, kind agent.MWType) (agent.MW, error) {
	pd, err := s.pds.Get(pdHandle)
	if err != nil {
		return agent.MW{}, err
	}
	mw, err := pd.AllocMW(rxe.WindowType(kind))
	if err != nil {
		return agent.MW{}, err
	}
	return agent.MW{Handle: s.mws.Add(mw), RKey: mw.Binding(rxe.SGE{}, 0).Remote().Key}, nil
}

// binding returns the first of a window's next bindings whose key suits. A window goes through its 256 keys in turn.
func (s *session) binding(bind agent.Bind, suits func(packet.Key) bool) (*rxe.Binding, error) {
	mw, errMW := s.mws.Get(bind.MW)
	mr, errMR := s.mrs.Get(bind.MR)
	if err := errors.Join(errMW, errMR); err != nil {
		return nil, err
	}
	part := rxe.SGE{Addr: bind.Addr, Length: uint32(min(bind.Length, agent.MaxRegion+1)), LKey: mr.Key()}
	for range 256 {
		binding := mw.Binding(part, bind.Access)
		if suits(binding.Remote().Key) {
			return binding, nil
		}
	}
	return nil, fmt.Errorf("key %v differs from the window's in more than its low byte", bind.RKey)
}

func (s *session) BindMW(handle agent.QPHandle, wr agent.SendWR) (packet.Key, error) {
	q, errQP := s.qps.Get(handle)
	binding, errBind := s.binding(wr.Bind, func(packet.Key) bool { return true })
	if err := errors.Join(errQP, errBind); err != nil {
		return 0, err
	}
	return binding.Remote().Key, q.PostSend(rxe.SendWR{ID: wr.ID, Op: rxe.OpBindWindow, Flags: wr.Flags, Binding: binding})
}
