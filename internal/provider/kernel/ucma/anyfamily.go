//go:build linux && (amd64 || arm64)

package ucma

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

// librdmacm has a second set of commands, for addresses of any family. When it starts, it tries to bind an
// AF_IB address, and after our refusal keeps to the first set. But until then its other threads use the second.

func (r *request) bindAny(in abi.Bind) error {
	if _, isIP := in.Addr.AddrPort(); !isIP {
		return unix.EAFNOSUPPORT // which the checker is not told, as it is no failure of the program's
	}
	return r.runChecked(abi.CMBindIP, decoded((*request).bind), abi.Encode(abi.BindIP{ID: in.ID, Addr: in.Addr.SockAddr}))
}

func (r *request) resolveAny(in abi.ResolveAddr) error {
	return r.resolveAddr(abi.ResolveIP{ID: in.ID, Timeout: in.Timeout, Src: in.Src.SockAddr, Dst: in.Dst.SockAddr})
}

func (r *request) joinAny(in abi.JoinMulticast) error {
	return r.join(abi.JoinIPMulticast{Response: in.Response, UserHandle: in.UserHandle, ID: in.ID, Addr: in.Addr.SockAddr})
}

// query gives the parts of queryRoute's answer one at a time.
func (r *request) query(in abi.IDRequest) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	route := i.route()
	path := route.Path
	switch in.Arg {
	case abi.QueryAddr:
		size := uint16(abi.Size[abi.SockAddr]())
		return respond(r, in.Response, abi.Addresses[abi.SockAddrStorage]{
			NodeGUID: route.NodeGUID, Port: route.Port, PKey: path.PKey, SrcSize: size, DstSize: size,
			Src: abi.SockAddrStorage{SockAddr: route.Src}, Dst: abi.SockAddrStorage{SockAddr: route.Dst},
		})
	case abi.QueryGID:
		return respond(r, in.Response, abi.Addresses[abi.SockAddrIB]{Src: abi.SockAddrIB{GID: path.SGID}, Dst: abi.SockAddrIB{GID: path.DGID}})
	case abi.QueryPath:
		return respond(r, in.Response, abi.Paths{
			Count: route.NumPaths, DGID: path.DGID, SGID: path.SGID, FlowLabel: [3]byte(path.FlowLabel[1:]), HopLimit: path.HopLimit,
			TrafficClass: path.TrafficClass, Reversible: uint8(path.Reversible) << 7, PKey: path.PKey, MTU: uint8(path.MTU),
		})
	}
	return unix.ENOSYS
}
