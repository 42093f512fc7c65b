//go:build linux && (amd64 || arm64)

package kernel

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
)

// openNetlink gives a stand-in for an RDMA netlink socket. Where there can be none, it refuses,
// and the libraries look at sysfs: the real one would show them the host's own devices.
func (*Kernel) openNetlink(c call) (int, error) {
	kind := int(int32(c.Args[1]))
	fd, err := netlink.NewStandIn(kind)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return c.AddDevice(fd, kind&unix.SOCK_CLOEXEC != 0)
}

// An iovec is a buffer in the caller's memory.
type iovec struct{ Addr, Length uint64 }

// gather returns the buffers of a sendto or a sendmsg.
func gather(c call) ([]iovec, error) {
	const mostParts = 1024
	if c.Number == unix.SYS_SENDTO {
		return []iovec{{c.Args[1], c.Args[2]}}, nil
	}
	header, err := abi.Load[struct{ _, _, Parts, Count uint64 }](c, c.Args[1]) // msghdr
	if err != nil {
		return nil, err
	}
	if header.Count > mostParts {
		return nil, unix.EMSGSIZE
	}
	return abi.LoadAll[iovec](c, header.Parts, int(header.Count))
}

// sendNetlink answers a datagram, if the call's descriptor is a stand-in.
func (k *Kernel) sendNetlink(c call) (int, error) {
	const longest = 1 << 18 // about a socket's send buffer
	inode, mode := c.Socket(int(int32(c.Args[0])))
	port, ok := netlink.PortOfStandIn(inode, mode)
	if !ok {
		return 0, errNotOurs
	}
	parts, err := gather(c)
	if err != nil {
		return 0, err
	}
	var datagram []byte
	for _, part := range parts {
		if part.Length > uint64(longest-len(datagram)) {
			return 0, unix.EMSGSIZE
		}
		b := make([]byte, part.Length)
		if err := c.Read(part.Addr, b); err != nil {
			return 0, err
		}
		datagram = append(datagram, b...)
	}
	if len(datagram) == 0 {
		return 0, unix.ENODATA
	}
	return len(datagram), netlink.Deliver(port, k.netlink.Answer(datagram))
}
