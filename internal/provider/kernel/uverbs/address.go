//go:build linux && (amd64 || arm64)

package uverbs

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// pathOf translates a destination. Every GID index in use means the device's one address.
func (r *request) pathOf(d abi.QPDest) (qp.Path, error) {
	switch {
	case d.IsGlobal == 0:
		return qp.Path{}, check.Mistake(finding.BadAddress, "ah_attr.is_global is 0, but RoCE has no LIDs; set it to 1, and grh.dgid to the peer's GID")
	case d.Port != abi.Port:
		return qp.Path{}, check.Mistake(finding.BadAddress, "ah_attr.port_num is %d; it must be %d", d.Port, abi.Port)
	case d.SGIDIndex >= sysfs.GIDsInUse:
		errno := unix.ENODATA
		if d.SGIDIndex >= sysfs.GIDTableLen {
			errno = unix.EINVAL
		}
		return qp.Path{}, check.Refuse(errno, "grh.sgid_index is %d, and this device has GIDs only at 0 and 1; `ibv_devinfo -v` lists them", d.SGIDIndex)
	case !r.device.engine.Addressed():
		return qp.Path{}, check.Refuse(unix.ENODATA, "the GID table is empty, since %v has left its interface; wait for IBV_EVENT_GID_CHANGE", r.device.engine.Addrs()[0])
	}
	const flowLabelMask = 1<<20 - 1
	return qp.Path{
		Dest: netip.AddrFrom16(d.DGID).Unmap(), TrafficClass: d.TrafficClass, HopLimit: d.HopLimit,
		FlowLabel: d.FlowLabel & flowLabelMask, ServiceLevel: d.SL, StaticRate: d.StaticRate,
	}, nil
}

// An addressHandle is the destination of datagrams.
type addressHandle struct {
	handle uint32
	pd     *domain
	route  *packet.Envelope
}

func (*addressHandle) kind() kind { return kindAH }

func (a *addressHandle) destroy(c *Context) error { //nolint:unparam // an object's method
	c.ahs.Delete(a.handle)
	a.pd.addressHandles--
	return nil
}

func (r *request) createAH(in abi.CreateAH) (out abi.Handle, err error) {
	pd, err := lookup[*domain](r.Context, in.PD)
	if err != nil {
		return out, err
	}
	a := in.Attr
	path, err := r.pathOf(abi.QPDest{
		DGID: a.DGID, SGIDIndex: a.SGIDIndex, IsGlobal: a.IsGlobal, Port: a.Port,
		FlowLabel: a.FlowLabel, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass, SL: a.SL, StaticRate: a.StaticRate,
	})
	if err != nil {
		return out, err
	}
	out.Handle, err = create(r, func(handle uint32) (*addressHandle, error) {
		route, err := r.device.engine.Route(path)
		if err != nil {
			return nil, err
		}
		ah := &addressHandle{handle, pd, route}
		r.ahs.Store(handle, ah)
		pd.addressHandles++
		return ah, nil
	})
	if err != nil {
		return out, err
	}
	// Work requests name it by this number. Were it 0, the provider would look up a MAC address itself.
	return out, respond(r, r.driverOut, out)
}

// routes finds the address handles that a QP in pd may use.
func (c *Context) routes(pd *domain) queue.Routes {
	return func(number uint32) *packet.Envelope {
		if found, ok := c.ahs.Load(number); ok && found.(*addressHandle).pd == pd {
			return found.(*addressHandle).route
		}
		return nil
	}
}

func (r *request) attach(in abi.Multicast) (nothing, error) {
	q, err := lookup[*queuePair](r.Context, in.QP)
	group := netip.AddrFrom16(in.GID)
	if err == nil {
		err = q.Attach(group)
	}
	if err == nil {
		q.groups[group] = true
	}
	return nothing{}, err
}

func (r *request) detach(in abi.Multicast) (nothing, error) {
	q, err := lookup[*queuePair](r.Context, in.QP)
	if err != nil {
		return nothing{}, err
	}
	group := netip.AddrFrom16(in.GID)
	delete(q.groups, group)
	return nothing{}, q.Detach(group)
}
