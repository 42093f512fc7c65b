//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

var errIoctlOnly = errors.New("this libibverbs was built with IOCTL_MODE=ioctl, and cannot send the classic commands that gorxe serves; " +
	"use your distribution's, or build it with IOCTL_MODE=both")

// Ioctl carries out the RDMA_VERBS_IOCTL whose header is at addr.
//
// Two methods are known: the one that wraps a classic command, and advice, which has
// no such command. For every other, libibverbs falls back to the first.
func (c *Context) Ioctl(caller Caller, addr uint64) error {
	r := &request{Context: c, caller: caller}
	header, err := abi.Load[abi.IoctlHeader](caller, addr)
	if err != nil {
		return err
	}
	headerLen := abi.Size[abi.IoctlHeader]()
	if int(header.Length) != headerLen+abi.Size[abi.IoctlAttr]()*int(header.NumAttrs) {
		return unix.EINVAL
	}
	attrs, err := abi.LoadAll[abi.IoctlAttr](caller, addr+uint64(headerLen), int(header.NumAttrs))
	switch {
	case err != nil:
		return err
	case header.Object == abi.ObjectMR && header.Method == abi.MethodAdvise:
		return r.advise(attrs)
	case header.Object != abi.ObjectDevice || header.Method != abi.MethodInvokeWrite:
		if !r.classic.Load() { // any other libibverbs begins by trying that method
			r.device.explain(errIoctlOnly)
		}
		return unix.EPROTONOSUPPORT
	}
	number, err := r.unwrap(attrs)
	if err != nil {
		return err
	}
	return r.run(number)
}

// unwrap finds a classic command in the attributes.
func (r *request) unwrap(attrs []abi.IoctlAttr) (number abi.Command, err error) {
	missing := error(unix.EINVAL)
	for _, attr := range attrs {
		switch attr.ID {
		case abi.AttrCommand:
			number = abi.Command(attr.Data)
			missing = nil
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
