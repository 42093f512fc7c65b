//go:build linux && (amd64 || arm64)

package ucma

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
)

// interop/testdata/host/addresses.c holds the rules that are Linux's to its answers. These are the rules that are ours.

func sockAddr(addr string) abi.SockAddr {
	if addr == "" {
		return abi.SockAddr{}
	}
	return abi.SockAddrOf(netip.AddrPortFrom(netip.MustParseAddr(addr), 7174))
}

func (r *rig) createID() *id {
	require.NoError(r.t, r.write(0, encode(abi.CMCreateID, abi.CreateID{UserHandle: 1, Response: responseAt, PortSpace: 0x106})))
	return r.device.ids[abi.Decode[abi.Handle](r.Memory[responseAt:]).Handle]
}

func (r *rig) bind(i *id, addr string) error {
	return r.write(0, encode(abi.CMBindIP, abi.BindIP{ID: i.handle, Addr: sockAddr(addr)}))
}

func (r *rig) resolve(i *id, dst string) error {
	return r.write(0, encode(abi.CMResolveIP, abi.ResolveIP{ID: i.handle, Dst: sockAddr(dst), Timeout: 2000}))
}

func TestWhatBindingALoopbackAddressTakes(t *testing.T) {
	for _, c := range []struct {
		private             bool
		device, bind, taken string
	}{
		{false, "127.0.0.2", "127.0.0.2", "127.0.0.2"},
		{false, "127.0.0.2", "127.0.0.1", "0.0.0.0"},
		{false, "127.0.0.2", "::1", "::"},
		{false, "127.0.0.2", "127.0.0.3", ""}, // another device's
		{true, "192.0.2.1", "127.0.0.1", "192.0.2.1"},
		{true, "192.0.2.1", "::1", "192.0.2.1"},
	} {
		r := newRigWith(t, c.private, netip.MustParseAddr(c.device))
		i := r.createID()
		if err := r.bind(i, c.bind); c.taken == "" {
			assert.Equal(t, unix.EADDRNOTAVAIL, err, "%+v", c)
		} else if assert.NoError(t, err, "%+v", c) {
			assert.Equal(t, c.taken, i.LocalAddr().Addr().String(), "%+v", c)
			assert.Equal(t, c.bind, i.shownLocal().Addr().String(), "%+v", c)
		}
	}
}

func TestWhereAnAddressLeads(t *testing.T) {
	for _, c := range []struct {
		private           bool
		device, dst, peer string
	}{
		{false, "127.0.0.2", "127.0.0.1", "127.0.0.1"},
		{false, "127.0.0.2", "0.0.0.0", "127.0.0.2"},
		{false, "127.0.0.2", "239.1.2.3", "239.1.2.3"}, // whatever routes the host has
		{false, "192.0.2.1", "127.0.0.1", "192.0.2.1"},
		{true, "192.0.2.1", "127.0.0.1", "192.0.2.1"},
		{true, "192.0.2.1", "::1", "192.0.2.1"},
	} {
		r := newRigWith(t, c.private, netip.MustParseAddr(c.device))
		i := r.createID()
		require.NoError(t, r.resolve(i, c.dst), "%+v", c)
		assert.EqualValues(t, abi.EventAddrResolved, r.event(0).Type, "%+v", c)
		assert.Equal(t, c.peer, i.RemoteAddr().Addr().String(), "%+v", c)
		assert.Equal(t, c.dst, i.shownRemote().Addr().String(), "%+v", c)
	}
}

// As on Linux, the address that the client names decides whether 0.0.0.0 hears it.
func TestWhatAWildcardListenerHears(t *testing.T) {
	for _, c := range []struct{ device, listen, dst, peer string }{
		{"fd00::1", "0.0.0.0", "127.0.0.1", "127.0.0.1"},
		{"fd00::1", "0.0.0.0", "fd00::1", ""},
		{"fd00::1", "0.0.0.0", "::1", ""},
		{"fd00::1", "::", "127.0.0.1", "fd00::1"},
		{"192.0.2.1", "0.0.0.0", "::1", "192.0.2.1"}, // localhost may be either
	} {
		r := newRigWith(t, true, netip.MustParseAddr(c.device))
		server, client := r.createID(), r.createID()
		require.NoError(t, r.bind(server, c.listen))
		require.NoError(t, r.write(0, encode(abi.CMListen, abi.IDValue{ID: server.handle})))
		require.NoError(t, r.resolve(client, c.dst))
		r.event(0)
		require.NoError(t, r.write(0, encode(abi.CMResolveRoute, abi.IDValue{ID: client.handle})))
		r.event(0)
		require.NoError(t, r.write(0, encode(abi.CMConnect, abi.Connect{ID: client.handle, Param: abi.ConnParam{QPN: 20, Valid: 1}})))
		if event := r.event(0); c.peer == "" {
			assert.EqualValues(t, cm.Rejected, event.Type, "%+v", c)
		} else if assert.EqualValues(t, cm.ConnectRequest, event.Type, "%+v", c) {
			assert.Equal(t, c.peer, r.device.ids[event.ID].shownRemote().Addr().String(), "%+v", c)
		}
	}
}

func TestAPortThatIsDownIsPassedOver(t *testing.T) {
	second := self.Next()
	r := newRigWith(t, true, self, second)
	r.device.Ports[0].Active = func() bool { return false }
	free, bound := r.createID(), r.createID()
	require.NoError(t, r.resolve(free, "127.0.0.1"))
	assert.Equal(t, second, free.LocalAddr().Addr())
	require.NoError(t, r.bind(bound, self.String()))
	assert.Equal(t, unix.ENETUNREACH, r.resolve(bound, second.String()))
}

func TestRemovalEndsOnlyThePortsOwnIDs(t *testing.T) {
	r := newRigWith(t, true, self, self.Next())
	gone, kept := r.createID(), r.createID()
	require.NoError(t, r.bind(gone, self.String()))
	require.NoError(t, r.bind(kept, self.Next().String()))
	r.device.Remove(r.device.Ports[0])

	event := r.event(0)
	assert.Equal(t, [2]uint32{gone.handle, abi.EventDeviceRemoval}, [2]uint32{event.ID, event.Type})
	assert.Equal(t, unix.EAGAIN, r.write(0, getEvent))
	assert.Equal(t, unix.ENXIO, r.write(0, encode(abi.CMListen, abi.IDValue{ID: gone.handle})))
	assert.NoError(t, r.write(0, encode(abi.CMListen, abi.IDValue{ID: kept.handle})))
	assert.NoError(t, r.write(0, encode(abi.CMDestroyID, abi.IDRequest{Response: responseAt, ID: gone.handle})))
	assert.Equal(t, unix.ENODEV, r.bind(r.createID(), self.String()))
}
