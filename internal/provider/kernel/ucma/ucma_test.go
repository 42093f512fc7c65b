//go:build linux && (amd64 || arm64)

package ucma

import (
	"io"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/testing/kerneltest"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

var self = netip.MustParseAddr("192.0.2.1")

// A rig is two channels of a device whose clock stands still, and whose messages all come back to it.
type rig struct {
	kerneltest.Caller
	t      *testing.T
	device *Device
	sent   []cm.Datagram
}

type stoppedClock struct{ clock.Clock }

func (stoppedClock) Now() clock.Time                        { return 0 }
func (stoppedClock) AfterFunc(time.Duration, func()) func() { return func() {} }

func (r *rig) send(d cm.Datagram) { r.sent = append(r.sent, d) }

const responseAt = 2048

func newRig(t *testing.T) *rig { return newRigWith(t, true, self) }

func newRigWith(t *testing.T, private bool, addrs ...netip.Addr) *rig {
	r := &rig{t: t}
	config := cm.Config{PKey: packet.DefaultPKey, MaxDepth: 16, Rand: rand.New(rand.NewPCG(1, 1))}
	var ports []*Port
	for _, addr := range addrs {
		config.Addrs = append(config.Addrs, cm.LocalAddr{Addr: addr, GUID: 1, MTU: 1024})
		ports = append(ports, &Port{Addr: addr, Reach: func(netip.Addr) error { return nil }, Active: func() bool { return true }})
	}
	checker := check.New(&finding.Log{Checking: true, Output: io.Discard}, nil)
	r.device = New(Config{Service: driver.NewService(config, stoppedClock{}, r.send), Ports: ports, Private: private, Checker: checker})
	require.NoError(t, r.device.Open(r.Site(), r.Keep))
	require.NoError(t, r.device.Open(r.Site(), r.Keep))
	t.Cleanup(func() {
		r.device.Close()
		r.Exit()
		assert.Empty(t, r.device.ids)
		assert.Empty(t, r.device.byEndpoint)
		assert.Empty(t, r.device.memberships)
		assert.Zero(t, r.device.unread)
	})
	return r
}

func (r *rig) write(fd int, command []byte) error {
	file, _ := r.File(fd)
	err := r.device.Channel(file).Write(&r.Caller, 0, copy(r.Memory[:responseAt], command))
	for len(r.sent) > 0 {
		d := r.sent[0]
		r.sent = r.sent[1:]
		_ = r.device.Service.Do(func(m *cm.Machine) error { m.Handle(d); return nil })
	}
	return err
}

func encode[In any](command abi.CMCommand, in In) []byte {
	return append(abi.Encode(abi.CMHeader{Command: command, In: uint16(abi.Size[In]()), Out: 512}), abi.Encode(in)...)
}

// The IDs that conversation makes.
const listener, active, passive, datagram, group = 1, 2, 3, 4, 5

var getEvent = encode(abi.CMGetEvent, abi.GetEvent{Response: responseAt})

// conversation connects to a listener on the same channel, joins a group, and ends both.
func conversation() [][]byte {
	addr := abi.SockAddrOf(netip.AddrPortFrom(self, 7174))
	about := func(id, arg uint32) abi.IDRequest { return abi.IDRequest{Response: responseAt, ID: id, Arg: arg} }
	return [][]byte{
		encode(abi.CMCreateID, abi.CreateID{UserHandle: 0x11, Response: responseAt, PortSpace: 0x106}),
		encode(abi.CMSetOption, abi.SetOption{ID: listener, Name: abi.OptionReuseAddr, Len: 4}),
		encode(abi.CMBindIP, abi.BindIP{ID: listener, Addr: addr}),
		encode(abi.CMListen, abi.IDValue{ID: listener}),
		encode(abi.CMCreateID, abi.CreateID{UserHandle: 0x22, Response: responseAt, PortSpace: 0x106}),
		encode(abi.CMResolveIP, abi.ResolveIP{ID: active, Dst: addr}), getEvent,
		encode(abi.CMResolveRoute, abi.IDValue{ID: active}), getEvent,
		encode(abi.CMQueryRoute, about(active, 0)),
		encode(abi.CMConnect, abi.Connect{ID: active, Param: abi.ConnParam{QPN: 20, Valid: 1}}), getEvent,
		encode(abi.CMInitQPAttr, about(passive, 2)),
		encode(abi.CMAccept, abi.Accept{UserHandle: 0x33, Connect: abi.Connect{ID: passive, Param: abi.ConnParam{QPN: 21, Valid: 1}}}), getEvent,
		encode(abi.CMAccept, abi.Accept{Connect: abi.Connect{ID: active}}), getEvent,
		encode(abi.CMCreateID, abi.CreateID{UserHandle: 0x44, Response: responseAt, PortSpace: 0x111}),
		encode(abi.CMBindIP, abi.BindIP{ID: datagram, Addr: addr}),
		encode(abi.CMJoinIPMulticast, abi.JoinIPMulticast{Response: responseAt, UserHandle: 0x55, ID: datagram, Addr: abi.SockAddrOf(netip.MustParseAddrPort("239.1.1.1:0"))}),
		encode(abi.CMMigrateID, about(datagram, 0)),
		encode(abi.CMLeaveMulticast, about(group, 0)),
		encode(abi.CMDisconnect, abi.Handle{Handle: active}),
		encode(abi.CMDestroyID, about(passive, 0)),
	}
}

// FuzzCommand puts one command of any bytes, on either channel, at any point of a conversation.
func FuzzCommand(f *testing.F) {
	script := conversation()
	for i, command := range script {
		f.Add(uint8(i), false, command)
		f.Add(uint8(len(script)-i), true, command)
	}
	f.Fuzz(func(t *testing.T, at uint8, otherChannel bool, command []byte) {
		r := newRig(t)
		for i, scripted := range script {
			if i == int(at) {
				_ = r.write(int(abi.Flag(otherChannel)), command)
			}
			if err := r.write(0, scripted); i < int(at) {
				require.NoError(t, err, "command %d", i)
			}
		}
	})
}

// requestWaiting plays the conversation until the listener has an unread request.
func requestWaiting(t *testing.T) *rig {
	r := newRig(t)
	for _, command := range conversation()[:11] {
		require.NoError(t, r.write(0, command))
	}
	return r
}

func (r *rig) event(fd int) abi.CMEvent {
	require.NoError(r.t, r.write(fd, getEvent))
	return abi.Decode[abi.CMEvent](r.Memory[responseAt:])
}

func TestDestroyingAListenerRejectsItsUnreadRequests(t *testing.T) {
	r := requestWaiting(t)
	require.NoError(t, r.write(0, encode(abi.CMDestroyID, abi.IDRequest{Response: responseAt, ID: listener})))
	event := r.event(0)
	assert.Equal(t, [3]int{0x22, int(cm.Rejected), 28}, [3]int{int(event.UserHandle), int(event.Type), int(event.Status)})
	assert.Equal(t, unix.EAGAIN, r.write(0, getEvent))
	assert.Len(t, r.device.ids, 1)
}

func TestUnreadRequestsMigrateWithTheirListener(t *testing.T) {
	r := requestWaiting(t)
	require.NoError(t, r.write(1, encode(abi.CMMigrateID, abi.IDRequest{Response: responseAt, ID: listener, Arg: 0})))
	assert.Equal(t, unix.EAGAIN, r.write(0, getEvent))
	event := r.event(1)
	assert.EqualValues(t, cm.ConnectRequest, event.Type)
	assert.NoError(t, r.write(1, encode(abi.CMReject, abi.Reject{ID: event.ID})))
}

func TestAddressIsResolvedOnce(t *testing.T) {
	r, script := newRig(t), conversation()
	for _, command := range script[:9] { // up to the route
		require.NoError(t, r.write(0, command))
	}
	elsewhere := abi.SockAddrOf(netip.AddrPortFrom(self, 1))
	assert.Equal(t, unix.EINVAL, r.write(0, encode(abi.CMResolveIP, abi.ResolveIP{ID: active, Dst: elsewhere})))
	assert.Equal(t, unix.EAGAIN, r.write(0, getEvent))
	assert.EqualValues(t, 7174, r.device.ids[active].RemoteAddr().Port())
}

func TestUnreadEventsAreBounded(t *testing.T) {
	r, script := newRig(t), conversation()
	r.device.Remove(r.device.Ports[0]) // so that the ID can try again
	require.NoError(t, r.write(0, script[0]))
	resolve := encode(abi.CMResolveIP, abi.ResolveIP{ID: listener, Dst: abi.SockAddrOf(netip.AddrPortFrom(self, 1))})
	const room = 3
	r.device.unread = maxUnread - room // as if other channels held the rest
	defer func() { r.device.unread -= maxUnread - room }()
	for range room {
		require.NoError(t, r.write(0, resolve))
	}
	assert.Equal(t, unix.ENOMEM, r.write(0, resolve))
	assert.EqualValues(t, abi.EventAddrError, r.event(0).Type)
	assert.NoError(t, r.write(0, resolve))
}

func TestProgramWritesItsOwnEvent(t *testing.T) {
	r := newRig(t)
	written := abi.WriteEvent{ID: r.createID().handle, Type: abi.EventUser, Status: -5, Arg: [8]byte{1, 2, 3, 4, 5, 6, 7, 8}}
	require.NoError(t, r.write(0, encode(abi.CMWriteEvent, written)))
	event := r.event(0)
	assert.Equal(t, written, abi.WriteEvent{ID: event.ID, Type: event.Type, Status: event.Status, Arg: [8]byte(event.Param[:])})

	written.Type = abi.EventDeviceRemoval
	assert.Equal(t, unix.EINVAL, r.write(0, encode(abi.CMWriteEvent, written)))
}
