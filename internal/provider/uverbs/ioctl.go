//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

var errIoctlOnly = errors.New("this libibverbs was built with IOCTL_MODE=ioctl, and cannot send the classic commands that gorxe serves; " +
	"use your distribution's, or build it with IOCTL_MODE=both")

// Ioctl carries out the RDMA_VERBS_IOCTL whose header is at addr.
//
// Only the method that wraps a classic command is known. For every other,
// libibverbs falls back to such a command.
func (c *Context) Ioctl(caller Caller, addr uint64) error {
	r := &request{Context: c, caller: caller}
	number, err := r.parse(addr)
	if err != nil {
		return err
	}
	return r.run(number)
}

func (r *request) parse(addr uint64) (number abi.Command, err error) {
	headerLen, attrLen := abi.Size[abi.IoctlHeader](), abi.Size[abi.IoctlAttr]()
	b := make([]byte, headerLen)
	if err := r.caller.Read(addr, b); err != nil {
		return 0, err
	}
	header := abi.Decode[abi.IoctlHeader](b)
	if int(header.Length) != headerLen+attrLen*int(header.NumAttrs) {
		return 0, unix.EINVAL
	}
	if header.Object != abi.ObjectDevice || header.Method != abi.MethodInvokeWrite {
		if !r.spoken.Load() { // any other libibverbs begins by trying that method
			r.device.explain(errIoctlOnly)
		}
		return 0, unix.EPROTONOSUPPORT
	}
	b = make([]byte, int(header.Length)-headerLen)
	if err := r.caller.Read(addr+uint64(headerLen), b); err != nil {
		return 0, err
	}
	missing := error(unix.EINVAL)
	for encoded := range slices.Chunk(b, attrLen) {
		switch attr := abi.Decode[abi.IoctlAttr](encoded); attr.ID {
		case abi.AttrCommand:
			number, missing = abi.Command(attr.Data), nil
		case abi.AttrCoreIn:
			r.in, err = r.input(attr)
		case abi.AttrDriverIn:
			r.driverIn, err = r.input(attr)
		case abi.AttrCoreOut:
			r.out = attr
		case abi.AttrDriverOut:
			r.driverOut = attr
		default:
			if attr.Flags&abi.AttrMandatory != 0 {
				err = unix.EPROTONOSUPPORT
			}
		}
		if err != nil {
			return 0, err
		}
	}
	return number, missing
}

func (r *request) input(attr abi.IoctlAttr) ([]byte, error) {
	if inline := abi.Encode(attr.Data); int(attr.Len) <= len(inline) {
		return inline[:attr.Len], nil
	}
	b := make([]byte, attr.Len)
	return b, r.caller.Read(attr.Data, b)
}
