//go:build linux && (amd64 || arm64)

package ucma

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// An id is an rdma_cm_id.
type id struct {
	*cm.Endpoint
	channel    *Channel
	handle     uint32
	userHandle uint64 // 0 until the program accepts a request that made the ID
	pid        int
	space      mad.PortSpace
	qpType     qp.Type
	state      abi.CMState
	lastCall   check.Call // the latest call whose result comes as an event
	removed    bool       // its device has been removed
	reported   uint32     // events that the program has taken

	// The addresses as the program knows them, where they only stand for the Endpoint's.
	localAlias, remoteAlias netip.Addr
}

func (c *Channel) newID(e *cm.Endpoint, userHandle uint64) (*id, error) {
	handle, err := c.device.newHandle()
	if err != nil {
		e.Close()
		return nil, err
	}
	i := &id{Endpoint: e, channel: c, handle: handle, userHandle: userHandle}
	c.device.ids[handle] = i
	c.device.byEndpoint[e] = i
	return i, nil
}

// id returns one of the channel's IDs that can still be used.
func (c *Channel) id(handle uint32) (*id, error) {
	i, err := c.anyID(handle)
	if err == nil && i.removed {
		return nil, check.Injected(unix.ENXIO, "its device has been removed; destroy the ID")
	}
	return i, err
}

func (c *Channel) anyID(handle uint32) (*id, error) {
	switch i := c.device.ids[handle]; {
	case i == nil:
		return nil, c.device.Checker.MissingID(handle)
	case i.channel != c:
		return nil, unix.EINVAL
	default:
		return i, nil
	}
}

// routed reports whether the ID has a path to its peer.
func (i *id) routed() bool {
	return i.state == abi.CMRouteResolved || i.state == abi.CMConnected || i.state == abi.CMDisconnected
}

// enter moves the ID to a state, if the call that leads there has succeeded.
func (i *id) enter(state abi.CMState, err error) error {
	if err == nil {
		i.state = state
	}
	return err
}

func (i *id) destroy() {
	d := i.channel.device
	for _, e := range i.channel.withdraw(func(e event) bool { return e.owner == i || e.child == i }) {
		if e.child != nil && e.child != i {
			e.child.destroy()
		}
	}
	for handle, m := range d.memberships {
		if m.id == i {
			delete(d.memberships, handle)
		}
	}
	delete(d.ids, i.handle)
	delete(d.byEndpoint, i.Endpoint)
	i.Close()
}

func (r *request) createID(in abi.CreateID) error {
	space := mad.PortSpace(in.PortSpace)
	qpType, ok := map[mad.PortSpace]qp.Type{mad.PortSpaceTCP: qp.RC, mad.PortSpaceUDP: qp.UD, mad.PortSpaceIPoIB: qp.UD}[space]
	if space == mad.PortSpaceIB {
		qpType, ok = abi.QPType(in.QPType)
	}
	if !ok {
		return unix.EINVAL
	}
	e, err := r.machine.NewEndpoint(space, qpType.Transport(), r.device.handleEvent)
	if err != nil {
		return err
	}
	i, err := r.newID(e, in.UserHandle)
	if err != nil {
		return err
	}
	i.pid = r.caller.PID()
	i.space = space
	i.qpType = qpType
	if err = respond(r, in.Response, abi.Handle{Handle: i.handle}); err != nil {
		i.destroy()
	}
	return err
}

func (r *request) destroyID(in abi.IDRequest) error {
	i, err := r.anyID(in.ID)
	if err == nil {
		err = respond(r, in.Response, abi.EventsReported{Count: i.reported})
	}
	if err == nil {
		r.noteDestroyed(i)
		i.destroy()
	}
	return err
}

// migrateID moves an ID, with the events that it has waiting, to this channel.
func (r *request) migrateID(in abi.IDRequest) error {
	file, err := r.caller.File(int(int32(in.Arg)))
	if err != nil {
		return unix.ENOENT
	}
	from := r.device.channels[file]
	if from == nil {
		return unix.EINVAL
	}
	i, err := from.id(in.ID)
	if err == nil {
		err = respond(r, in.Response, abi.EventsReported{Count: i.reported})
	}
	if err != nil {
		return err
	}
	r.checkEvents(check.IDEvents, i.userHandle, i.handle, i.reported)
	i.channel = r.Channel
	for _, e := range from.withdraw(func(e event) bool { return e.owner == i }) {
		if e.child != nil {
			e.child.channel = r.Channel
		}
		r.post(e)
	}
	return nil
}

func (r *request) setOption(in abi.SetOption) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	size, ok := map[uint32]uint32{abi.OptionTOS: 1, abi.OptionReuseAddr: 4, abi.OptionAFOnly: 4, abi.OptionAckTimeout: 1}[in.Name]
	if !ok || in.Level != abi.OptionLevelID {
		return unix.ENOSYS
	}
	if in.Len != size {
		return unix.EINVAL
	}
	var value [4]byte
	if err := r.caller.Read(in.Value, value[:size]); err != nil {
		return err
	}
	switch set := binary.NativeEndian.Uint32(value[:]) != 0; in.Name {
	case abi.OptionTOS:
		i.TrafficClass = value[0]
	case abi.OptionReuseAddr:
		i.ReuseAddr = set
	case abi.OptionAFOnly:
		i.V6Only = set
	case abi.OptionAckTimeout:
		if i.qpType != qp.RC {
			return unix.EINVAL
		}
		i.ACKTimeout = mad.Timeout(value[0])
		i.HasACKTimeout = true
	}
	return nil
}
