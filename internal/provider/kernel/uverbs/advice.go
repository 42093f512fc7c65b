//go:build linux && (amd64 || arm64)

package uverbs

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/qp"
)

// advise is ibv_advise_mr. With no page tables of our own to fill, all that is left is to judge the advice.
func (r *request) advise(attrs []abi.IoctlAttr) error {
	given := map[uint16]abi.IoctlAttr{}
	for _, attr := range attrs {
		given[attr.ID] = attr
	}
	list, err := r.input(given[abi.AttrAdviseRanges])
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pd, err := lookup[*domain](r.Context, uint32(given[abi.AttrAdvisePD].Data))
	advice, flags := given[abi.AttrAdvice].Data, uint32(given[abi.AttrAdviseFlags].Data)
	switch {
	case r.device.removed.Load():
		return unix.EIO
	case err != nil, flags&^abi.AdviseWait != 0, len(list) == 0, len(list)%abi.Size[abi.SGE]() != 0:
		return unix.EINVAL
	case advice > abi.AdviceNoFault:
		return unix.EOPNOTSUPP
	}
	for encoded := range slices.Chunk(list, abi.Size[abi.SGE]()) {
		sge := abi.Decode[abi.SGE](encoded)
		m := r.regionWithKey(pd, sge.LKey)
		if m == nil || qp.Access(m.given.Access)&qp.LocalWrite == 0 { // rxe wants that for any advice
			return unix.EINVAL
		}
		if flags&abi.AdviseWait == 0 {
			continue
		}
		if err := r.checkPrefetch(m, sge, advice); err != nil {
			return err
		}
	}
	return nil
}

func (c *Context) regionWithKey(pd *domain, key uint32) *region {
	for _, o := range c.objects {
		if m, ok := o.(*region); ok && m.pd == pd && uint32(m.Key) == key {
			return m
		}
	}
	return nil
}

// checkPrefetch returns the error that faulting the pages in would give.
func (r *request) checkPrefetch(m *region, sge abi.SGE, advice uint64) error {
	offset, length := sge.Addr-m.given.IOVA, uint64(sge.Length)
	switch start := m.given.Start + offset; {
	case offset > m.given.Length || length > m.given.Length-offset:
		return unix.EFAULT
	case advice == abi.AdviceNoFault:
	case !r.caller.Mapped(start, length, false):
		return unix.EFAULT
	case advice == abi.AdviceWrite && !r.caller.Mapped(start, length, true):
		return unix.EPERM
	}
	return nil
}
