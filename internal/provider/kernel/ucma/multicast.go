//go:build linux && (amd64 || arm64)

package ucma

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/packet"
)

// A membership is an ID's place in a multicast group. It only tells the program
// where to send: packets arrive once the library attaches a QP to the group.
type membership struct {
	id         *id
	userHandle uint64
	reported   uint32
}

func (r *request) join(in abi.JoinIPMulticast) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	group, _ := in.Addr.AddrPort()
	if !group.Addr().IsMulticast() || i.port() == nil || i.Transport() != packet.UD {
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
	m := &membership{id: i, userHandle: in.UserHandle}
	r.device.memberships[handle] = m
	joined := abi.CMEvent{UserHandle: in.UserHandle, ID: handle, Type: abi.EventMulticastJoin}
	copy(joined.Param[:], abi.Encode(abi.UDParam{
		QPN:  uint32(packet.MulticastQPN),
		QKey: uint32(cm.DefaultQKey),
		AH:   addressHandle(cm.Path{Remote: group.Addr(), HopLimit: link.DefaultHopLimit, TrafficClass: i.TrafficClass}),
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
	r.checkEvents(check.GroupEvents, m.userHandle, in.ID, m.reported)
	r.withdraw(func(e event) bool { return e.membership == m })
	delete(r.device.memberships, in.ID)
	return nil
}
