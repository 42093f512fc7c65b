//go:build linux && (amd64 || arm64)

package ucma

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
	"github.com/gorxe/gorxe/packet"
)

// These are Linux's rules for addresses. There, a loopback address acts as a wildcard: binding to it chooses no device,
// and as a peer it means this host. gorxe adds two rules, which come first:
//   - A port's own address always means that port, even if it is in 127/8.
//   - If a port is on the host's loopback interface, its peers are too, so 127.x is then an ordinary address.

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// meansThisHost reports whether an address that no port has stands for any of them.
func (d *Device) meansThisHost(addr netip.Addr) bool {
	amongPeers := !d.Private && addr.Is4() && d.firstPort(func(p *Port) bool { return p.Addr.Is4() && p.Addr.IsLoopback() }) != nil
	return addr.IsUnspecified() || addr.IsLoopback() && !amongPeers
}

func (i *id) shownLocal() netip.AddrPort { return withAlias(i.LocalAddr(), i.localAlias) }

// shownRemote gives an ID that is only bound the wildcard of its family for a peer.
func (i *id) shownRemote() netip.AddrPort {
	if local := i.shownLocal(); local.IsValid() && !i.RemoteAddr().IsValid() {
		return netip.AddrPortFrom(wildcardLike(local.Addr()), 0)
	}
	return withAlias(i.RemoteAddr(), i.remoteAlias)
}

func wildcardLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func withAlias(a netip.AddrPort, alias netip.Addr) netip.AddrPort {
	return netip.AddrPortFrom(cmp.Or(alias, a.Addr()), a.Port())
}

func (r *request) bind(in abi.BindIP) error {
	local, ok := in.Addr.AddrPort()
	if !ok || !local.IsValid() {
		return unix.EINVAL
	}
	r.device.closeAbandoned()
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	return i.bind(local)
}

func (i *id) bind(local netip.AddrPort) error {
	if i.LocalAddr().IsValid() || i.state == abi.CMAddrQuery {
		return outOfOrder("it has an address already")
	}
	addr, err := i.channel.device.boundFor(local.Addr().Unmap())
	if err == nil {
		err = i.Bind(netip.AddrPortFrom(addr, local.Port()))
	}
	if err != nil {
		return explainLocal(err)
	}
	if !local.Addr().Unmap().IsUnspecified() {
		i.localAlias = local.Addr()
	}
	i.state = abi.CMAddrBound
	return nil
}

// boundFor returns the address that is really taken when the program binds addr.
func (d *Device) boundFor(addr netip.Addr) (netip.Addr, error) {
	port := d.portAt(addr)
	if port == nil && d.Private && addr.IsLoopback() {
		port = d.bestPort(netip.Addr{})
	}
	switch {
	case port != nil && port.removed:
		return addr, unix.ENODEV
	case port != nil:
		return port.Addr, nil
	case addr == localhost, d.meansThisHost(addr):
		return wildcardLike(addr), nil
	case addr.Is6() && addr.IsLinkLocalUnicast():
		return addr, unix.EINVAL
	}
	if route, _ := d.findRoute(netip.Addr{}, addr); route.Local && !addr.IsLoopback() {
		return addr, check.Refuse(unix.ENODEV, "the program binds %v, which is this host's but no device's; give it to --addr", addr)
	}
	return addr, nil // which Bind refuses
}

// explainLocal passes on an error, and explains it if the local address is at fault.
func explainLocal(err error) error {
	if errors.Is(err, cm.ErrAddrNotAvailable) {
		return check.Refuse(unix.EADDRNOTAVAIL, "%v", err)
	}
	return err
}

func (d *Device) findRoute(src, dst netip.Addr) (netlink.Route, error) {
	if d.Private {
		return netlink.Route{}, nil
	}
	return netlink.FindRoute(src, dst)
}

func (r *request) resolveAddr(in abi.ResolveIP) error {
	src, ok := in.Src.AddrPort()
	dst, _ := in.Dst.AddrPort()
	if !ok || !dst.IsValid() {
		return unix.EINVAL
	}
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if err := r.device.checkRoom(); err != nil {
		return err
	}
	if !i.LocalAddr().IsValid() && src.IsValid() {
		if err := i.bind(src); err != nil {
			return err
		}
	}
	if !i.mayResolve(dst.Addr()) {
		return unix.EINVAL
	}
	i.lastCall = r.call
	peer := dst.Addr().Unmap()
	switch own := r.device.portAt(peer); {
	case own != nil:
		return i.resolve(cmp.Or(i.port(), own), dst)
	case r.device.meansThisHost(peer):
		return i.resolveThisHost(dst)
	case i.port() == nil && i.localAlias.IsLoopback() && !peer.IsLoopback():
		return unix.EINVAL
	}
	return i.resolvePeer(dst, time.Duration(in.Timeout)*time.Millisecond)
}

// mayResolve reports whether the ID is new, or has only been bound, to an address of dst's IP version.
func (i *id) mayResolve(dst netip.Addr) bool {
	if !i.LocalAddr().IsValid() {
		return i.state != abi.CMAddrQuery
	}
	return i.state == abi.CMAddrBound && i.shownLocal().Addr().Is4() == dst.Is4()
}

// resolveThisHost aims the ID at its own port.
func (i *id) resolveThisHost(dst netip.AddrPort) error {
	bound := i.port()
	port := cmp.Or(bound, i.channel.device.bestPort(netip.Addr{}))
	if err := i.resolve(port, netip.AddrPortFrom(port.Addr, dst.Port())); err != nil {
		return err
	}
	i.remoteAlias = dst.Addr()
	if named := dst.Addr().Unmap(); named.Is4() != port.Addr.Is4() {
		i.Loopback = loopbackLike(named)
	}
	if bound == nil {
		i.localAlias = cmp.Or(i.localAlias, loopbackLike(dst.Addr()))
	}
	return nil
}

func loopbackLike(addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return localhost
	}
	return netip.IPv6Loopback()
}

// resolvePeer finds the route to another host, and waits for its next hop.
func (i *id) resolvePeer(dst netip.AddrPort, timeout time.Duration) error {
	d, port, peer := i.channel.device, i.port(), dst.Addr().Unmap()
	best := d.bestPort(peer)
	unroutable := peer.Is6() && peer.IsLinkLocalUnicast() || peer.IsMulticast() && best.Addr.IsLoopback()
	if port == nil && unroutable {
		port = best
	}
	if peer.IsMulticast() && port != nil && port.Reach(peer) == nil {
		return i.resolve(port, dst) // given an interface, a group needs neither a route nor a neighbour
	}
	var src netip.Addr
	if port != nil && !port.Addr.IsLoopback() {
		src = port.Addr
	}
	route, err := d.findRoute(src, peer)
	if err != nil {
		if !src.Is4() || !errors.Is(err, unix.ENETUNREACH) || !port.Active() {
			return fmt.Errorf("there is no route to %v (%w); check `ip route get %[1]v`", peer, err)
		}
		// Given an interface, Linux takes such a peer to be on its link, and looks there. We could not send to it.
		i.awaitNeighbour(port, dst, timeout, func() bool { return true })
		return nil
	}
	port = cmp.Or(port, d.portAt(route.Source), best)
	if err := port.Reach(peer); err != nil {
		if d.Private {
			return check.Refuse(unix.ENETUNREACH, "%v", err)
		}
		i.failToResolve(unix.ENODEV, err.Error()) // as when the route leads through an interface without RDMA
		return nil
	}
	if !port.Active() || !route.Solicit() {
		return i.resolve(port, dst)
	}
	i.awaitNeighbour(port, dst, timeout, route.Solicit)
	return nil
}

// awaitNeighbour resolves dst as soon as looking turns false, or else fails at the timeout.
func (i *id) awaitNeighbour(port *Port, dst netip.AddrPort, timeout time.Duration, looking func() bool) {
	const longestPause = 100 * time.Millisecond
	d, before, deadline := i.channel.device, i.state, time.Now().Add(timeout)
	i.state = abi.CMAddrQuery
	var look func(pause time.Duration)
	look = func(pause time.Duration) {
		switch {
		case d.ids[i.handle] != i || i.removed:
		case !looking():
			i.state = before
			if err := i.resolve(port, dst); err != nil {
				i.failToResolve(unix.ENODEV, err.Error())
			}
		case time.Now().After(deadline):
			i.state = before
			i.failToResolve(unix.ETIMEDOUT, fmt.Sprintf("nothing on the way to %v answered in %v; check the address, `ip route get %[1]v` and `ip neigh`", dst.Addr(), timeout))
		default:
			time.AfterFunc(min(pause, time.Until(deadline)), func() { d.Service.Run(func() { look(min(2*pause, longestPause)) }) })
		}
	}
	look(time.Millisecond)
}

func (i *id) failToResolve(errno unix.Errno, reason string) {
	i.channel.device.Checker.AddressFailed(i.lastCall, reason)
	i.report(abi.CMEvent{Type: abi.EventAddrError, Status: -int32(errno)})
}

// resolve settles that the ID reaches dst through port.
func (i *id) resolve(port *Port, dst netip.AddrPort) error {
	switch {
	case port.removed:
		i.failToResolve(unix.ENODEV, "the device has been removed")
		return nil
	case !port.Active():
		return check.Refuse(unix.ENETUNREACH, "the port at %v is down", port.Addr) // an interface that is down has no routes
	}
	if err := i.Resolve(netip.AddrPortFrom(port.Addr, 0), dst); err != nil {
		return explainLocal(err)
	}
	i.state = abi.CMAddrResolved
	i.report(abi.CMEvent{Type: abi.EventAddrResolved})
	return nil
}

// resolveRoute has nothing to look up: on RoCE the route is IP's.
func (r *request) resolveRoute(in abi.IDValue) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if i.state != abi.CMAddrResolved {
		return outOfOrder("call rdma_resolve_addr first, and wait for its event")
	}
	i.state = abi.CMRouteResolved
	i.report(abi.CMEvent{Type: abi.EventRouteResolved})
	return nil
}

func (r *request) queryRoute(in abi.IDRequest) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	return respond(r, in.Response, i.route())
}

func (i *id) route() abi.Route {
	route := abi.Route{Src: abi.SockAddrOf(i.shownLocal()), Dst: abi.SockAddrOf(i.shownRemote())}
	if port := i.port(); port != nil {
		route.NodeGUID = port.GUID
		route.Port = abi.Port
		route.Path.SGID = i.LocalAddr().Addr().As16()
		route.Path.DGID = i.RemoteAddr().Addr().As16()
		binary.BigEndian.PutUint16(route.Path.PKey[:], uint16(packet.DefaultPKey))
	}
	if i.routed() {
		const exactly = 2 // of a selector
		path, record := i.QPAttributes().Path, &route.Path
		route.NumPaths = 1
		record.NumPaths = 1
		record.Reversible = 1
		record.MTU = uint32(abi.MTUCode(path.MTU))
		record.MTUSelector = exactly
		record.HopLimit = path.HopLimit
		record.TrafficClass = path.TrafficClass
		binary.BigEndian.PutUint32(record.FlowLabel[:], path.FlowLabel)
	}
	return route
}

func addressHandle(path cm.Path) abi.AHAttr {
	return abi.AHAttr{
		DGID: path.Remote.As16(), FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		IsGlobal: 1, Port: abi.Port,
	}
}
