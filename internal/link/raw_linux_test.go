package link

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

func openTestRaw(t *testing.T) (Link, netip.Addr) {
	addr := testnet.Addr(t)
	l, err := Open(Config{Kind: Raw, Addrs: []netip.Addr{addr}})
	if errors.Is(err, os.ErrPermission) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l, addr
}

func TestRawSeesTheWholeHeaderAndOnlyRoCE(t *testing.T) {
	from, src := openTestRaw(t)
	to, dst := openTestRaw(t)
	require.True(t, to.Info().SeesHeader)

	other, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(dst, 0)))
	require.NoError(t, err)
	defer other.Close()
	_, err = other.WriteTo(make([]byte, 64), other.LocalAddr())
	require.NoError(t, err)

	route := packet.Envelope{Src: src, Dst: dst, SrcPort: 0xc123, TrafficClass: 0x6a, HopLimit: 7, MayFragment: true}
	batch, sender := NewBatch(1, 1024), from.NewSender()
	batch.Add(&route, &packet.Packet{}, 5)
	sender.(*rawSender).lastID = 0xffff
	sender.Seal(batch)
	_, err = sender.Send(batch)
	require.NoError(t, err)

	to.Wait(time.Now().Add(10 * time.Second))
	got := to.Receive()
	require.Len(t, got, 1)
	route.ID = 1
	require.Equal(t, route, got[0].Envelope)
	require.True(t, route.Verify(got[0].Data))
	require.Zero(t, got[0].Overflowed)
}

func TestRawTalksToUDP(t *testing.T) {
	raw, rawAddr := openTestRaw(t)
	udp, udpAddr := openTestLink(t, true)
	require.Equal(t, []uint16{1, 2, 3}, exchange(t, raw, udp, packet.Envelope{Src: rawAddr, Dst: udpAddr, HopLimit: 9}, 4096, 0, 3))
	require.Equal(t, []uint16{0, 0, 0}, exchange(t, udp, raw, packet.Envelope{Src: udpAddr, Dst: rawAddr, HopLimit: 9}, 4096, 0, 3))
	require.Len(t, exchange(t, raw, raw, packet.Envelope{Src: rawAddr, Dst: rawAddr, HopLimit: 9}, make([]int, 100)...), 100)

	_, err := Open(Config{Kind: Raw, Addrs: []netip.Addr{udpAddr}})
	require.ErrorIs(t, err, ErrAddrInUse)
}

func TestRawSplitsAGSOSend(t *testing.T) {
	raw, rawAddr := openTestRaw(t)
	udp, udpAddr := openTestLink(t, false)
	route := packet.Envelope{Src: udpAddr, Dst: rawAddr, HopLimit: 9}
	require.Equal(t, []uint16{0, 1, 2, 3, 4}, exchange(t, udp, raw, route, 4096, 4096, 4096, 4096, 7))
}

func TestRawMulticast(t *testing.T) {
	from, src := openTestRaw(t)
	to, _ := openTestRaw(t)
	unique := src.As4()
	group := netip.AddrFrom4([4]byte{239, unique[1], unique[2], unique[3]})
	require.NoError(t, to.Join(group))
	require.Len(t, exchange(t, from, to, packet.Envelope{Src: src, Dst: group, HopLimit: 1}, 64, 64), 2)
	require.NoError(t, to.Leave(group))
	require.Len(t, to.(*rawLink).readers, 1)
}

func TestRawSaysHowToGetTheCapability(t *testing.T) {
	addr := testnet.Addr(t)
	// Capabilities belong to a thread. This one is never unlocked, so it ends with the test.
	runtime.LockOSThread()
	require.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	_, err := Open(Config{Kind: Raw, Addrs: []netip.Addr{addr}})
	require.ErrorIs(t, err, os.ErrPermission)
	require.ErrorContains(t, err, "setcap cap_net_raw+ep")

	l, err := Open(Config{Addrs: []netip.Addr{addr}})
	require.NoError(t, err, "the failed attempt must release the port")
	require.NoError(t, l.Close())
}
