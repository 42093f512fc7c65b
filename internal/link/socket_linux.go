package link

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
)

// A socket is a bare descriptor. It stays out of Go's own poller, which would wake
// a thread for every packet even while an application polls. It is never connected:
// a connected socket numbers its IPv4 IDs from a secret start, while an unconnected
// one that sets DF sends ID 0.
type socket struct {
	fd        int
	addr      netip.Addr // without a zone
	iface     *net.Interface
	overflows uint32 // the kernel's count of datagrams lost to a full buffer, as last seen

	// The socket on port 4791 of a unicast address only receives. These send for it.
	outlets *outlets
	port    uint16 // their source port
}

type option struct {
	name         string
	level, which int
	value        int
}

func (s *socket) set(options ...option) error {
	for _, o := range options {
		if err := unix.SetsockoptInt(s.fd, o.level, o.which, o.value); err != nil {
			return fmt.Errorf("setting %s on %v: %w", o.name, s.addr, err)
		}
	}
	return nil
}

func family(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(addr netip.Addr, port int, iface *net.Interface) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: port}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: port, ZoneId: uint32(iface.Index)}
}

func newDatagramSocket(addr netip.Addr) (int, error) {
	fd, err := unix.Socket(family(addr), unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("opening a UDP socket for %v: %w", addr, err)
	}
	return fd, nil
}

// bindSocket binds addr, which is an address of iface or a multicast group to join there.
func bindSocket(addr netip.Addr, iface *net.Interface, buffer int) (*socket, error) {
	fd, err := newDatagramSocket(addr)
	if err != nil {
		return nil, err
	}
	s := &socket{fd: fd, addr: addr.WithZone(""), iface: iface}
	err = s.configure(buffer)
	if err == nil {
		err = s.bind()
	}
	if err != nil {
		_ = s.close()
		return nil, err
	}
	return s, nil
}

func (s *socket) configure(buffer int) error {
	// The kernel caps the buffer at net.core.rmem_max, and then doubles it.
	err := s.set(
		option{"SO_RCVBUF", unix.SOL_SOCKET, unix.SO_RCVBUF, buffer},
		option{"SO_RXQ_OVFL", unix.SOL_SOCKET, unix.SO_RXQ_OVFL, 1},
	)
	if err != nil {
		return err
	}
	// A privileged process may pass the cap; for others this fails and changes nothing.
	_ = s.set(option{"SO_RCVBUFFORCE", unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, buffer})
	if s.addr.Is4() {
		return s.set(
			option{"IP_MTU_DISCOVER", unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO},
			option{"IP_RECVTOS", unix.IPPROTO_IP, unix.IP_RECVTOS, 1},
			option{"IP_RECVTTL", unix.IPPROTO_IP, unix.IP_RECVTTL, 1},
		)
	}
	return s.set(
		option{"IPV6_MTU_DISCOVER", unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
		option{"IPV6_FLOWINFO", unix.IPPROTO_IPV6, ipv6FlowInfo, 1},
		option{"IPV6_RECVHOPLIMIT", unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1},
		option{"IPV6_AUTOFLOWLABEL", unix.IPPROTO_IPV6, unix.IPV6_AUTOFLOWLABEL, 0},
		option{"IPV6_MULTICAST_IF", unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_IF, s.iface.Index},
		// RoCE devices send a zero UDP checksum, which IPv6 otherwise forbids.
		option{"UDP_NO_CHECK6_RX", unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1},
	)
}

// ipv6FlowInfo is IPV6_FLOWINFO from <linux/in6.h>: the traffic class and flow label together.
const ipv6FlowInfo = 11

func (s *socket) bind() error {
	if s.addr.IsMulticast() {
		// Only a group is shared. On a unicast address, a second socket would steal packets.
		if err := s.set(option{"SO_REUSEADDR", unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}); err != nil {
			return err
		}
	}
	switch err := unix.Bind(s.fd, sockaddr(s.addr, packet.Port, s.iface)); {
	case errors.Is(err, unix.EADDRINUSE):
		err = fmt.Errorf("%w: UDP port %d on %v is taken, by another gorxe or by kernel rxe (`ss -ulpn sport = %[2]d` shows which)",
			ErrAddrInUse, packet.Port, s.addr)
		return errs.WithFix(err, "stop that, or use another address such as any 127.x.y.z")
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return notLocalError(s.addr)
	case err != nil:
		return fmt.Errorf("binding UDP port %d on %v: %w", packet.Port, s.addr, err)
	}
	if s.addr.IsMulticast() {
		return s.joinGroup()
	}
	return nil
}

func (s *socket) joinGroup() (err error) {
	if s.addr.Is4() {
		err = unix.SetsockoptIPMreqn(s.fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP,
			&unix.IPMreqn{Multiaddr: s.addr.As4(), Ifindex: int32(s.iface.Index)})
	} else {
		err = unix.SetsockoptIPv6Mreq(s.fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP,
			&unix.IPv6Mreq{Multiaddr: s.addr.As16(), Interface: uint32(s.iface.Index)})
	}
	if err != nil {
		return fmt.Errorf("joining %v on %s: %w", s.addr, s.iface.Name, err)
	}
	return nil
}

// enableOffload turns GRO on, and reports whether the kernel has both it and GSO.
func (s *socket) enableOffload() bool {
	return s.set(option{"UDP_SEGMENT", unix.IPPROTO_UDP, unix.UDP_SEGMENT, 0}, option{"UDP_GRO", unix.IPPROTO_UDP, unix.UDP_GRO, 1}) == nil
}

func (s *socket) close() error {
	for i := 0; s.outlets != nil && i < len(s.outlets); i++ {
		_ = unix.Close(s.outlets[i].fd)
	}
	return unix.Close(s.fd)
}

// pathMTU asks the routing table, by connecting a spare socket. Nothing is sent.
func (s *socket) pathMTU(dst netip.Addr) (int, error) {
	fd, err := newDatagramSocket(s.addr)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	err = unix.Bind(fd, sockaddr(s.addr, 0, s.iface))
	if err == nil {
		err = unix.Connect(fd, sockaddr(dst, packet.Port, s.iface))
	}
	if err != nil {
		return 0, errs.WithFix(fmt.Errorf("%w: there is no route from %v to %v (%w)", ErrUnreachable, s.addr, dst, err),
			fmt.Sprintf("open the device on the address that `ip route get %v` shows as src", dst))
	}
	if dst.Is4() {
		return unix.GetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU)
	}
	return unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MTU)
}
