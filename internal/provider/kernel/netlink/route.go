//go:build linux && (amd64 || arm64)

package netlink

import (
	"errors"
	"net"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
)

// A Route is how the host would send to an address. The zero Route says nothing, and has no next hop to wait for.
type Route struct {
	Local  bool // the address is the host's own
	Source netip.Addr

	nextHop netip.Addr
	iface   int32
}

// FindRoute does what `ip route get` does; src may be zero. The error is the errno that a send would get.
// Where a sandbox keeps us from asking, the result is the zero Route.
func FindRoute(src, dst netip.Addr) (Route, error) {
	header := unix.RtMsg{Family: familyOf(dst), Dst_len: uint8(dst.BitLen())}
	attributes := Bytes(unix.RTA_DST, dst.AsSlice())
	if src.BitLen() == dst.BitLen() {
		header.Src_len = header.Dst_len
		attributes = append(attributes, Bytes(unix.RTA_SRC, src.AsSlice())...)
	}
	if iface, err := net.InterfaceByName(src.Zone()); err == nil {
		attributes = append(attributes, Number(unix.RTA_OIF, uint32(iface.Index))...)
	}
	answer, err := ask(unix.RTM_GETROUTE, 0, append(abi.Encode(header), attributes...))
	switch {
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EACCES):
		return Route{}, err
	case len(answer) < unix.SizeofRtMsg:
		return Route{}, nil
	}
	kind, found := abi.Decode[unix.RtMsg](answer).Type, Parse(answer[unix.SizeofRtMsg:])
	route := Route{Local: kind == unix.RTN_LOCAL, iface: abi.Decode[int32](found[unix.RTA_OIF])}
	route.Source, _ = netip.AddrFromSlice(found[unix.RTA_PREFSRC])
	if kind == unix.RTN_UNICAST {
		route.nextHop = dst
		if gateway, ok := netip.AddrFromSlice(found[unix.RTA_GATEWAY]); ok {
			route.nextHop = gateway
		}
	}
	return route, nil
}

// AddToLoopback does what `ip address add ADDR dev lo` does. It passes over an address that lo has
// by nature or can never have, and an IPv6 one on a host without IPv6.
func AddToLoopback(addr netip.Addr) error {
	if !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast() {
		return nil
	}
	const loopback = 1 // its index in every namespace
	header := unix.IfAddrmsg{Family: familyOf(addr), Prefixlen: uint8(addr.BitLen()), Flags: unix.IFA_F_NODAD, Index: loopback}
	_, err := ask(unix.RTM_NEWADDR, netlink.Acknowledge|netlink.Create, append(abi.Encode(header), Bytes(unix.IFA_LOCAL, addr.AsSlice())...))
	if addr.Is6() && (errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EACCES)) {
		return nil
	}
	return err
}

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// Solicit has the host look for the next hop's link address, and reports whether it is still looking.
func (r Route) Solicit() (looking bool) {
	if !r.nextHop.IsValid() {
		return false
	}
	state, listed := r.neighbour()
	if !listed || state == unix.NUD_NONE || state == unix.NUD_FAILED {
		r.knock()
		state, listed = r.neighbour()
	}
	// An interface without link addresses, such as a tunnel, lists no neighbour.
	return listed && state&(unix.NUD_INCOMPLETE|unix.NUD_FAILED) != 0
}

func (r Route) neighbour() (state uint16, listed bool) {
	header := abi.Encode(unix.NdMsg{Family: familyOf(r.nextHop), Ifindex: r.iface})
	answer, _ := ask(unix.RTM_GETNEIGH, 0, append(header, Bytes(unix.NDA_DST, r.nextHop.AsSlice())...))
	return abi.Decode[unix.NdMsg](answer).State, answer != nil
}

// knock sends an empty datagram to the next hop's discard port. Without privileges, nothing less starts ARP.
func (r Route) knock() {
	const discard = 9
	fd, err := unix.Socket(int(familyOf(r.nextHop)), unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: r.nextHop.As16(), Port: discard, ZoneId: uint32(r.iface)}
	if r.nextHop.Is4() {
		to = &unix.SockaddrInet4{Addr: r.nextHop.As4(), Port: discard}
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, int(r.iface)) // else the routes choose
	_ = unix.Sendto(fd, nil, unix.MSG_DONTWAIT, to)                                  // the neighbour's state tells how it went
}

var errNoAnswer = errors.New("the host allows no routing socket")

// ask returns the body of the kernel's answer to one request.
func ask(command netlink.HeaderType, flags netlink.HeaderFlags, body []byte) ([]byte, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return nil, errNoAnswer
	}
	defer conn.Close()
	answers, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: command, Flags: netlink.Request | flags}, Data: body})
	if len(answers) == 0 {
		return nil, errors.Unwrap(err) // the errno
	}
	return answers[0].Data, nil
}
