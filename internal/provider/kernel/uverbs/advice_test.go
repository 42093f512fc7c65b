//go:build linux && (amd64 || arm64)

package uverbs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/qp"
)

func (r *rig) advise(advice, flags uint64, sge abi.SGE) error {
	attrs := [...]abi.IoctlAttr{
		{ID: abi.AttrAdvisePD, Data: pd}, {ID: abi.AttrAdvice, Len: 8, Data: advice}, {ID: abi.AttrAdviseFlags, Len: 4, Data: flags},
		{ID: abi.AttrAdviseRanges, Len: uint16(copy(r.Memory[inAt:], abi.Encode(sge))), Data: inAt},
	}
	header := abi.IoctlHeader{Length: uint16(24 + 16*len(attrs)), Object: abi.ObjectMR, Method: abi.MethodAdvise, NumAttrs: uint16(len(attrs))}
	copy(r.Memory[:], append(abi.Encode(header), abi.Encode(attrs)...))
	return r.context.Ioctl(&r.Caller, 0)
}

// The errors are those that interop/testdata/host/paging.c gets from Linux 7.3 with rdma-core 65. Version 44 sends no advice.
func TestAdvice(t *testing.T) {
	r := newRig(t).populate()
	mapped := uint32(len(r.Memory))
	register := func(access qp.Access) uint32 {
		require.NoError(t, r.call(abi.CmdRegMR, abi.Encode(abi.RegMR{Length: 2 * uint64(mapped), PD: pd, Access: uint32(access) | abi.AccessOnDemand})))
		return abi.Decode[abi.RegMRResp](r.Memory[outAt:]).LKey
	}
	key, readOnly := register(qp.LocalWrite), register(0)
	present, hole := abi.SGE{Length: mapped, LKey: key}, abi.SGE{Addr: uint64(mapped), Length: mapped, LKey: key}
	for name, c := range map[string]struct{ got, want error }{
		"present":            {r.advise(abi.AdviceWrite, abi.AdviseWait, present), nil},
		"a hole":             {r.advise(0, abi.AdviseWait, hole), unix.EFAULT},
		"a hole, later":      {r.advise(0, 0, hole), nil},
		"a hole, no fault":   {r.advise(abi.AdviceNoFault, abi.AdviseWait, hole), nil},
		"beyond the region":  {r.advise(abi.AdviceNoFault, abi.AdviseWait, abi.SGE{Addr: 2 * uint64(mapped), Length: 1, LKey: key}), unix.EFAULT},
		"a read-only region": {r.advise(0, 0, abi.SGE{Length: 1, LKey: readOnly}), unix.EINVAL},
		"unknown key":        {r.advise(0, 0, abi.SGE{Length: 1, LKey: key ^ 0x10000}), unix.EINVAL},
		"unknown advice":     {r.advise(9, 0, present), unix.EOPNOTSUPP},
		"unknown flag":       {r.advise(0, 8, present), unix.EINVAL},
	} {
		assert.Equal(t, c.want, c.got, name)
	}
}
