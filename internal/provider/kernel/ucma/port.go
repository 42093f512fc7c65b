//go:build linux && (amd64 || arm64)

package ucma

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// A Port is that of one RDMA device.
type Port struct {
	Addr netip.Addr
	GUID [8]byte
	// Reach returns why packets cannot be sent to dst, if they cannot.
	Reach  func(dst netip.Addr) error
	Active func() bool

	removed bool
}

// portAt returns the port that has an address, even one that has been removed, or nil.
func (d *Device) portAt(addr netip.Addr) *Port {
	return d.firstPort(func(p *Port) bool { return cm.SameAddr(p.Addr, addr.Unmap()) })
}

func (d *Device) firstPort(match func(*Port) bool) *Port {
	if i := slices.IndexFunc(d.Ports, match); i >= 0 {
		return d.Ports[i]
	}
	return nil
}

// bestPort returns the first port that can send to dst, which may be zero, or else the one that comes nearest.
func (d *Device) bestPort(dst netip.Addr) *Port {
	reaches := func(p *Port) bool { return !p.removed && (!dst.IsValid() || p.Reach(dst) == nil) }
	if p := d.firstPort(func(p *Port) bool { return p.Active() && reaches(p) }); p != nil {
		return p
	}
	if p := d.firstPort(reaches); p != nil {
		return p
	}
	return d.Ports[0]
}

// port returns the port whose address the ID has. For a wildcard, it is nil.
func (i *id) port() *Port { return i.channel.device.portAt(i.LocalAddr().Addr()) }

// Remove takes a port away. Its IDs get their last event, and can then only be destroyed.
func (d *Device) Remove(p *Port) {
	d.Service.Run(func() {
		p.removed = true
		for _, i := range d.ids {
			if i.port() != p {
				continue
			}
			if unread := i.channel.withdraw(func(e event) bool { return e.child == i }); len(unread) > 0 {
				i.destroy()
				continue
			}
			i.report(abi.CMEvent{Type: abi.EventDeviceRemoval})
			i.removed = true
			i.Close()
		}
	})
}

// A Resource describes an ID, for `rdma resource`.
type Resource struct {
	Number        uint32
	PID           int
	State         abi.CMState
	Space         mad.PortSpace
	Type          qp.Type
	QPN           packet.QPN
	Wildcard      bool
	Local, Remote netip.AddrPort
}

// Resources lists the IDs on a port, and those that listen on every port.
func (d *Device) Resources(p *Port) (all []Resource) {
	d.Service.Run(func() {
		d.closeAbandoned()
		for _, handle := range slices.Sorted(maps.Keys(d.ids)) {
			i := d.ids[handle]
			if on := i.port(); on == p || on == nil && i.state == abi.CMListening {
				all = append(all, Resource{handle, i.pid, i.state, i.space, i.qpType, i.QPN(), on == nil, i.shownLocal(), i.shownRemote()})
			}
		}
	})
	return all
}
