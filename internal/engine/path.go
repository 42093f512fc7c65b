package engine

import (
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// ActiveMTU returns the largest path MTU that fits the device's interface.
func (d *Device) ActiveMTU() int { return d.activeMTU }

func activeMTU(info link.Info) int {
	mtu := packet.MaxPayloadLen
	for _, addr := range info.Addrs {
		mtu = min(mtu, largestPathMTU(info.MTU, addr))
	}
	return mtu
}

func largestPathMTU(ipMTU int, dst netip.Addr) int {
	mtu := packet.MaxPayloadLen
	for mtu > 256 && mtu+link.Overhead(dst) > ipMTU {
		mtu /= 2
	}
	return mtu
}

// Route checks a path, and returns the headers for its packets. It is not a
// control verb, and serves as an address handle.
func (d *Device) Route(path qp.Path) (*packet.Envelope, error) {
	route, _, err := d.route(path)
	return &route, err
}

func (d *Device) route(path qp.Path) (route packet.Envelope, ipMTU int, err error) {
	if path.SourceIndex < 0 || path.SourceIndex >= len(d.info.Addrs) {
		return route, 0, errs.Invalidf("%v is %d; it must be from 0 to %d", errs.Named("Path.SourceIndex", "sgid_index"), path.SourceIndex, len(d.info.Addrs)-1)
	}
	if path.FlowLabel >= 1<<20 {
		return route, 0, errs.Invalidf("%v is %#x; it must fit in 20 bits", errs.Named("Path.FlowLabel", "flow_label"), path.FlowLabel)
	}
	src, dst := d.info.Addrs[path.SourceIndex], path.Dest.Unmap().WithZone("")
	err = checkPeer(src, dst)
	if err != nil {
		return route, 0, err
	}
	ipMTU = d.info.MTU
	if !dst.IsMulticast() {
		ipMTU, err = d.link.PathMTU(src, dst)
		if err != nil {
			return route, 0, err
		}
	}
	route = packet.Envelope{Src: src, Dst: dst, HopLimit: path.HopLimit, SrcPort: link.FlowPort(src, path.FlowLabel), Priority: path.ServiceLevel}
	route.TrafficClass = path.TrafficClass
	if route.TrafficClass == 0 {
		route.TrafficClass = d.config.TrafficClass
	}
	route.TrafficClass &^= packet.ECNMask
	if route.HopLimit == 0 {
		route.HopLimit = link.DefaultHopLimit
	}
	if !dst.Is4() {
		route.FlowLabel = path.FlowLabel
	}
	return route, ipMTU, nil
}

// checkPeer catches the GIDs that come from picking the wrong entry of a GID table.
func checkPeer(src, dst netip.Addr) error {
	var problem string
	switch {
	case !dst.IsValid() || dst.IsUnspecified():
		problem = "the peer's GID is zero, so it gave no address"
	case isLinkLocalIPv6(dst) && !isLinkLocalIPv6(src):
		problem = fmt.Sprintf("the peer's GID %v is link-local, but ours is %v", dst, src)
	case dst.Is4() != src.Is4():
		problem = fmt.Sprintf("the peer's GID %v and ours, %v, are of different IP versions", dst, src)
	default:
		return nil
	}
	family := "IPv6"
	if src.Is4() {
		family = "IPv4"
	}
	return errs.WithFix(fmt.Errorf("%w: %s", link.ErrUnreachable, problem), "have the peer use the RoCE v2 GID of its own "+family+" address: "+
		"`ibv_devinfo -v` lists them, and tools take the index with -g (often 1 for rxe, 3 for ConnectX)")
}

func isLinkLocalIPv6(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// connectedRoute is route for a queue pair with one peer and a path MTU.
func (d *Device) connectedRoute(q *QP, attr *qp.Attr) (packet.Envelope, error) {
	route, ipMTU, err := d.route(attr.Path)
	if err != nil {
		return route, err
	}
	if route.Dst.IsMulticast() {
		return route, errs.Invalidf("%v is the group %v; only a UD QP can use multicast", errs.Named("Path.Dest", "ah_attr.grh.dgid"), route.Dst)
	}
	if err := checkFit(attr.PathMTU, route.Dst, ipMTU); err != nil && !q.config.AnyPathMTU {
		return route, err
	}
	if q.Type() == qp.RC {
		route.TrafficClass |= packet.ECNCapable // only RC slows down for a CNP
	}
	if attr.Path.FlowLabel == 0 {
		route.SrcPort = link.FlowPort(route.Src, uint32(q.Number()^attr.DestQPN))
	}
	return route, nil
}

// CheckPathMTU returns ErrMTU if the largest packets of a path MTU do not fit the link. It is not a control verb.
func (d *Device) CheckPathMTU(path qp.Path, pathMTU int) error {
	route, ipMTU, err := d.route(path)
	if err != nil {
		return err
	}
	return checkFit(pathMTU, route.Dst, ipMTU)
}

func checkFit(pathMTU int, dst netip.Addr, ipMTU int) error {
	if need := pathMTU + link.Overhead(dst); need > ipMTU {
		return errs.New(ErrMTU, "path MTU %d makes IP packets of %d bytes, but the link to %v carries %d; "+
			"use path MTU %d at both ends, or raise the MTU of the whole link (`ip link set DEV mtu %[2]d`)",
			pathMTU, need, dst, ipMTU, largestPathMTU(ipMTU, dst))
	}
	return nil
}
