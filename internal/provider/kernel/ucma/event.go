//go:build linux && (amd64 || arm64)

package ucma

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/packet"
)

// An event waits on a channel for the program to take it.
type event struct {
	abi.CMEvent
	owner      *id         // the ID whose count of reported events it adds to: for a request, the listener
	child      *id         // the ID that a request brings
	membership *membership // set for a multicast join
}

// handleEvent receives the connection manager's events.
func (d *Device) handleEvent(e cm.Event) {
	out := abi.CMEvent{Type: uint32(e.Kind), Status: statusOf(e), ECE: abi.ECE(e.Peer.ECE)}
	copy(out.Param[:], paramOf(e))
	if e.Kind != cm.ConnectRequest {
		i := d.byEndpoint[e.Endpoint]
		d.Checker.CMEvent(i.lastCall, e)
		if e.Kind == cm.Disconnected {
			i.state = abi.CMDisconnected
		}
		i.report(out)
		return
	}
	listener := d.byEndpoint[e.Listener]
	d.Checker.CMRequested(listener.lastCall, e.Endpoint)
	if child, err := listener.channel.newID(e.Endpoint, 0); err == nil {
		child.state = abi.CMConnected
		child.pid = listener.pid
		child.space = listener.space
		child.qpType = listener.qpType
		child.localAlias = child.Loopback
		child.remoteAlias = child.Loopback
		out.UserHandle = listener.userHandle
		out.ID = child.handle
		listener.channel.post(event{CMEvent: out, owner: listener, child: child})
	}
}

func statusOf(e cm.Event) int32 {
	switch {
	case e.TimedOut:
		return -int32(unix.ETIMEDOUT)
	case e.Kind == cm.Rejected:
		return int32(e.Reason)
	}
	return int32(e.SIDRStatus)
}

func paramOf(e cm.Event) []byte {
	p := e.Peer
	if e.Endpoint.Transport() == packet.UD {
		ud := abi.UDParam{QPN: uint32(p.QPN), QKey: uint32(p.QKey)}
		if e.Kind == cm.Established {
			ud.AH = addressHandle(e.Endpoint.QPAttributes().Path)
		}
		ud.PrivateDataLen = uint8(copy(ud.PrivateData[:], p.PrivateData))
		return abi.Encode(ud)
	}
	conn := abi.ConnParam{
		QPN: uint32(p.QPN), ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: p.RetryCount, RNRRetryCount: p.RNRRetryCount, FlowControl: abi.Flag(p.FlowControl), SRQ: abi.Flag(p.SRQ),
	}
	conn.PrivateDataLen = uint8(copy(conn.PrivateData[:], p.PrivateData))
	return abi.Encode(conn)
}

// report queues an event about the ID, unless the program has no name for it yet.
func (i *id) report(e abi.CMEvent) {
	if i.userHandle != 0 {
		e.UserHandle = i.userHandle
		e.ID = i.handle
		i.channel.post(event{CMEvent: e, owner: i})
	}
}

// writeEvent is rdma_write_cm_event.
func (r *request) writeEvent(in abi.WriteEvent) error {
	if in.Type != abi.EventUser && in.Type != abi.EventInternal {
		return unix.EINVAL
	}
	i, err := r.id(in.ID)
	if err == nil {
		err = r.device.checkRoom()
	}
	if err != nil {
		return err
	}
	e := abi.CMEvent{Type: in.Type, Status: in.Status}
	copy(e.Param[:], in.Arg[:])
	i.report(e)
	return nil
}

// maxUnread bounds the events that programs can cause and leave unread. Those that a
// peer causes are bounded by the IDs, each of which has only a few in its life.
const maxUnread = 1 << 16

// checkRoom is called by the commands that can cause one event after another.
func (d *Device) checkRoom() error {
	if d.unread >= maxUnread {
		return unix.ENOMEM
	}
	return nil
}

func (c *Channel) post(e event) {
	c.events = append(c.events, e)
	c.device.unread++
	c.pipe.Write([]byte{0})
	for _, w := range c.watches {
		select {
		case w.posted <- struct{}{}:
		default:
		}
	}
}

// withdraw removes and returns the events that match.
func (c *Channel) withdraw(match func(event) bool) (removed []event) {
	c.events = slices.DeleteFunc(c.events, func(e event) bool {
		if match(e) {
			removed = append(removed, e)
			return true
		}
		return false
	})
	c.device.unread -= len(removed)
	c.settlePipe()
	return removed
}

// settlePipe makes the pipe readable exactly if there are events. The preloaded
// library takes a byte before it asks for an event, but may not get one.
func (c *Channel) settlePipe() {
	if len(c.events) == 0 {
		c.pipe.Withdraw(1, nil)
	} else if c.pipe.Empty() {
		c.pipe.Write([]byte{0})
	}
}

// getEvent hands over the oldest event, or keeps it if the program's buffer is bad.
func (r *request) getEvent(in abi.GetEvent) error {
	defer r.settlePipe()
	const optionalEnd = 12 // older libraries have no room for ECE
	switch {
	case r.out < abi.Size[abi.CMEvent]()-optionalEnd:
		return unix.ENOSPC
	case len(r.events) == 0:
		return unix.EAGAIN
	}
	e := r.events[0]
	b := abi.Encode(e.CMEvent)
	if err := r.caller.Write(in.Response, b[:min(len(b), r.out)]); err != nil {
		return err
	}
	r.events = r.events[1:]
	r.device.unread--
	r.noteTaken(e)
	e.owner.reported++
	if e.membership != nil {
		e.membership.reported++
	}
	if e.child != nil {
		e.child.Claim()
	}
	return nil
}

// A watch serves a thread that cannot wait for an event by itself.
type watch struct {
	waiting func() bool
	posted  chan struct{}
}

// Watch keeps the channel open until stop, for as long as waiting reports true. Each new event puts a value in posted.
func (c *Channel) Watch(waiting func() bool) (posted <-chan struct{}, stop func()) {
	w := &watch{waiting, make(chan struct{}, 1)}
	c.device.Service.Run(func() { c.watches = append(c.watches, w) })
	return w.posted, func() {
		c.device.Service.Run(func() { c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w }) })
	}
}
