package link

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

// sendOne sends an empty packet on route, and returns the headers that it arrived in.
func sendOne(t *testing.T, from, to Link, route packet.Envelope) packet.Envelope {
	batch := NewBatch(1, 1024)
	batch.Add(&route, new(packet.Packet), 0)
	sender := from.NewSender()
	sender.Seal(batch)
	_, err := sender.Send(batch)
	require.NoError(t, err)
	to.Wait(time.Now().Add(time.Minute))
	arrived := to.Receive()
	require.Len(t, arrived, 1)
	return arrived[0].Envelope
}

// Devices of different releases know each other by these.
func TestMarkedPortsNeverChange(t *testing.T) {
	for addr, want := range map[string]uint16{"192.0.2.1": 0xca5b, "2001:db8::1": 0xc21f} {
		require.Equal(t, want, FastGorxe.Port(netip.MustParseAddr(addr)), addr)
	}
}

func TestFlowPortsCarryNoMark(t *testing.T) {
	e := packet.Envelope{Src: netip.MustParseAddr("192.0.2.1")}
	for flow := range uint32(1 << 14) {
		e.SrcPort = FlowPort(e.Src, flow)
		require.Equal(t, Unmarked, MarkOf(&e))
		require.GreaterOrEqual(t, e.SrcPort, uint16(0xc000))
	}
}

func TestSourcePortCarriesTheMarkUnlessItIsTaken(t *testing.T) {
	to, dst := openTestLink(t, false)
	for _, c := range []struct {
		mark, want Mark
		taken      bool
	}{{FastGorxe, FastGorxe, false}, {ClassicGorxe, ClassicGorxe, false}, {Unmarked, Unmarked, false}, {FastGorxe, Unmarked, true}} {
		src := testnet.Addr(t)
		if c.taken {
			other, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(src, c.mark.Port(src))))
			require.NoError(t, err)
			defer other.Close()
		}
		from, err := Open(Config{Addrs: []netip.Addr{src}, Mark: c.mark})
		require.NoError(t, err)
		defer from.Close()
		got := sendOne(t, from, to, packet.Envelope{Src: src, Dst: dst})
		require.Equal(t, c.want, MarkOf(&got))
		require.GreaterOrEqual(t, got.SrcPort, uint16(0xc000))
	}
}

func TestPriorityIsTheSocketsWhateverTheTrafficClass(t *testing.T) {
	from, src := openTestLink(t, false)
	to, dst := openTestLink(t, false)
	for _, c := range []struct{ trafficClass, level, want uint8 }{{0x10, 3, 3}, {0x68, 3, 3}, {0x68, 7, 6}, {0x10, 0, 0}} {
		from.senders.Store(-1) // so that the next sender takes the first outlet
		sendOne(t, from, to, packet.Envelope{Src: src, Dst: dst, TrafficClass: c.trafficClass, Priority: c.level})
		got, err := unix.GetsockoptInt(from.unicast[0].outlets[0].fd, unix.SOL_SOCKET, unix.SO_PRIORITY)
		require.NoError(t, err)
		require.EqualValues(t, c.want, got)
	}
}

func TestSettingsThatFailedAreSetAgain(t *testing.T) {
	o := outlet{socket: socket{fd: -1, addr: testnet.Addr(t)}}
	want := settings{trafficClass: 0x68, hopLimit: 9}
	require.Error(t, o.apply(want))

	var err error
	o.fd, err = newDatagramSocket(o.addr)
	require.NoError(t, err)
	defer o.close()
	require.NoError(t, o.apply(want))
	got, err := unix.GetsockoptInt(o.fd, unix.IPPROTO_IP, unix.IP_TOS)
	require.NoError(t, err)
	require.EqualValues(t, want.trafficClass, got)
}
