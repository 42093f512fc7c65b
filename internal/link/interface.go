package link

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// InterfaceOf returns the network interface that holds addr.
func InterfaceOf(addr netip.Addr) (*net.Interface, error) {
	if zone := addr.Zone(); zone != "" {
		found, err := net.InterfaceByName(zone)
		if err != nil {
			return nil, errs.WithFix(fmt.Errorf("%w: %v names no interface of this host", ErrUnreachable, addr), "`ip link` lists them")
		}
		return found, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing network interfaces: %w", err)
	}
	for _, candidate := range interfaces {
		// All of 127.0.0.0/8 is local, though only one address is listed.
		if addr.IsLoopback() && candidate.Flags&net.FlagLoopback != 0 {
			return &candidate, nil
		}
		held, _ := candidate.Addrs()
		for _, a := range held {
			if prefix, ok := a.(*net.IPNet); ok && prefix.IP.Equal(addr.AsSlice()) {
				return &candidate, nil
			}
		}
	}
	return nil, notLocalError(addr)
}

func notLocalError(addr netip.Addr) error {
	return errs.WithFix(fmt.Errorf("%w: %v is not an address of this host", ErrUnreachable, addr), "use one that `ip addr` shows, or any 127.x.y.z")
}

// SourceFor returns the address that this host would use to reach dst. It sends nothing.
func SourceFor(dst netip.Addr) (netip.Addr, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(dst, 9)))
	if err != nil {
		return netip.Addr{}, errs.WithFix(fmt.Errorf("%w: no route to %v (%w)", ErrUnreachable, dst, err), fmt.Sprintf("check `ip route get %v`", dst))
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}
