//go:build linux && (amd64 || arm64)

package ucma

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/packet"
)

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
	return r.device.explainLocal(i.Bind(local))
}

// explainLocal passes on an error, and explains it if the local address is at fault.
func (d *Device) explainLocal(err error) error {
	if errors.Is(err, cm.ErrAddrNotAvailable) {
		d.Explain(err)
		return unix.EADDRNOTAVAIL
	}
	return err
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
	if i.RemoteAddr().IsValid() {
		return unix.EINVAL
	}
	if err := r.device.checkRoom(); err != nil {
		return err
	}
	if dst.Addr().IsUnspecified() { // as with TCP, this host
		dst = netip.AddrPortFrom(r.device.Addr, dst.Port())
	}
	if err := r.device.Reach(dst.Addr().Unmap()); err != nil {
		r.device.Explain(err)
		i.report(abi.CMEvent{Type: abi.EventAddrError, Status: -int32(unix.EHOSTUNREACH)})
		return nil
	}
	if err := i.Resolve(src, dst); err != nil {
		return r.device.explainLocal(err)
	}
	i.report(abi.CMEvent{Type: abi.EventAddrResolved})
	return nil
}

// resolveRoute has nothing to look up: on RoCE the route is IP's.
func (r *request) resolveRoute(in abi.IDValue) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if !i.RemoteAddr().IsValid() || i.routed {
		return unix.EINVAL
	}
	i.routed = true
	i.report(abi.CMEvent{Type: abi.EventRouteResolved})
	return nil
}

func (r *request) queryRoute(in abi.IDRequest) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	route := abi.Route{Src: abi.SockAddrOf(i.LocalAddr()), Dst: abi.SockAddrOf(i.RemoteAddr())}
	if i.onDevice() {
		route.NodeGUID, route.Port = r.device.GUID, abi.Port
		route.Path.SGID, route.Path.DGID = i.LocalAddr().Addr().As16(), i.RemoteAddr().Addr().As16()
		binary.BigEndian.PutUint16(route.Path.PKey[:], uint16(packet.DefaultPKey))
	}
	if i.routed {
		const exactly = 2 // of a selector
		path, record := i.QPAttributes().Path, &route.Path
		route.NumPaths, record.NumPaths, record.Reversible = 1, 1, 1
		record.MTU, record.MTUSelector = uint32(abi.MTUCode(path.MTU)), exactly
		record.HopLimit, record.TrafficClass = path.HopLimit, path.TrafficClass
		binary.BigEndian.PutUint32(record.FlowLabel[:], path.FlowLabel)
	}
	return respond(r, in.Response, route)
}

func addressHandle(path cm.Path) abi.AHAttr {
	return abi.AHAttr{
		DGID: path.Remote.As16(), FlowLabel: path.FlowLabel, HopLimit: path.HopLimit, TrafficClass: path.TrafficClass,
		IsGlobal: 1, Port: abi.Port,
	}
}

// A membership is an ID's place in a multicast group. It only tells the program
// where to send: packets arrive once the library attaches a QP to the group.
type membership struct {
	id       *id
	reported uint32
}

func (r *request) join(in abi.JoinIPMulticast) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	group, _ := in.Addr.AddrPort()
	if !group.Addr().IsMulticast() || !i.onDevice() || i.Transport() != packet.UD {
		return unix.EINVAL
	}
	if err := r.device.checkRoom(); err != nil {
		return err
	}
	handle, err := r.device.newHandle()
	if err == nil {
		err = respond(r, in.Response, abi.Handle{Handle: handle})
	}
	if err != nil {
		return err
	}
	m := &membership{id: i}
	r.device.memberships[handle] = m
	joined := abi.CMEvent{UserHandle: in.UserHandle, ID: handle, Type: abi.EventMulticastJoin}
	copy(joined.Param[:], abi.Encode(abi.UDParam{
		QPN:  uint32(packet.MulticastQPN),
		QKey: uint32(cm.DefaultQKey),
		AH:   addressHandle(cm.Path{Remote: group.Addr(), HopLimit: 1, TrafficClass: i.TrafficClass}),
	}))
	r.post(event{CMEvent: joined, owner: i, membership: m})
	return nil
}

func (r *request) leave(in abi.IDRequest) error {
	m := r.device.memberships[in.ID]
	if m == nil {
		return unix.ENOENT
	}
	if m.id.channel != r.Channel {
		return unix.EINVAL
	}
	if err := respond(r, in.Response, abi.EventsReported{Count: m.reported}); err != nil {
		return err
	}
	r.withdraw(func(e event) bool { return e.membership == m })
	delete(r.device.memberships, in.ID)
	return nil
}
