package link

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

func openTestLink(t *testing.T, noOffload bool) (*udpLink, netip.Addr) {
	addr := testnet.Addr(t)
	cfg := Config{Addrs: []netip.Addr{addr}, Mark: FastGorxe}
	if noOffload {
		cfg.Offload = OffloadNever
	}
	l, err := Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l.(*udpLink), addr
}

// exchange sends packets with the given payload lengths, checks that they all
// arrive in order and intact, and returns the IPv4 ID that each ICRC implies.
func exchange(t *testing.T, from, to Link, route packet.Envelope, lengths ...int) (ids []uint16) {
	batch := NewBatch(len(lengths), 1<<20)
	for i, n := range lengths {
		batch.Add(&route, &packet.Packet{BTH: packet.BTH{PKey: packet.DefaultPKey, PSN: packet.PSN(i)}}, n)
	}
	sender := from.NewSender()
	sender.Seal(batch)
	failed, err := sender.Send(batch)
	require.NoError(t, err)
	require.Zero(t, failed)

	var summer icrc.Summer
	for deadline := time.Now().Add(10 * time.Second); len(ids) < len(lengths); {
		require.True(t, time.Now().Before(deadline), "only %d packets arrived", len(ids))
		to.Wait(deadline)
		for _, d := range to.Receive() {
			for len(d.Data) > 0 {
				var p packet.Packet
				roce := d.NextPacket()
				require.NoError(t, p.Decode(roce))
				require.Equal(t, packet.PSN(len(ids)), p.PSN)
				require.Len(t, p.Payload, lengths[len(ids)])
				require.True(t, summer.Recover(&d.Envelope, roce))
				require.False(t, d.Envelope.MayFragment)
				require.Equal(t, []uint8{route.TrafficClass, route.HopLimit}, []uint8{d.Envelope.TrafficClass, d.Envelope.HopLimit})
				ids = append(ids, d.Envelope.ID)
			}
		}
	}
	return ids
}

func TestRunsAndTheirIDs(t *testing.T) {
	for name, c := range map[string]struct {
		senderOff, receiverOff, refuseGSO bool
		want                              []uint16
	}{
		"offload":             {want: []uint16{0, 1, 0, 1, 2, 0}},
		"receiver has no GRO": {receiverOff: true, want: []uint16{0, 1, 0, 1, 2, 0}},
		"no offload":          {senderOff: true, want: make([]uint16, 6)},
		"GSO is refused":      {refuseGSO: true, want: make([]uint16, 6)},
	} {
		t.Run(name, func(t *testing.T) {
			from, src := openTestLink(t, c.senderOff)
			to, dst := openTestLink(t, c.receiverOff)
			if c.refuseGSO {
				for i := range from.unicast[0].outlets {
					o := &from.unicast[0].outlets[i]
					require.NoError(t, o.set(o.byFamily(1, noChecksum, noChecksum6))) // the kernel now answers GSO with EINVAL
				}
			}
			route := packet.Envelope{Src: src, Dst: dst, TrafficClass: 0x6a, HopLimit: 7}
			require.Equal(t, c.want, exchange(t, from, to, route, 1040, 1024, 1024, 1024, 5, 1024))
			route.TrafficClass, route.HopLimit = packet.ECNCapable, DefaultHopLimit
			require.Len(t, exchange(t, from, to, route, 8), 1)
			require.Equal(t, !c.senderOff && !c.refuseGSO, from.Info().Offload)
		})
	}
}

func TestMulticastReachesEveryMember(t *testing.T) {
	from, src := openTestLink(t, false)
	to, _ := openTestLink(t, false)
	unique := src.As4()
	group := netip.AddrFrom4([4]byte{239, unique[1], unique[2], unique[3]})
	require.NoError(t, from.Join(group))
	require.NoError(t, to.Join(group))
	require.Len(t, exchange(t, from, to, packet.Envelope{Src: src, Dst: group, HopLimit: 1}, 64, 64), 2)
	require.NotEmpty(t, from.Receive())
	require.NoError(t, to.Leave(group))
}

func TestBusyAddressIsAnError(t *testing.T) {
	_, addr := openTestLink(t, false)
	_, err := Open(Config{Addrs: []netip.Addr{addr}})
	require.ErrorIs(t, err, ErrAddrInUse)
	require.ErrorContains(t, err, "use another address")
}

func TestInterruptEndsTheNextWait(t *testing.T) {
	l, _ := openTestLink(t, false)
	deadline := time.Now().Add(time.Minute)
	l.Interrupt()
	l.Wait(deadline)
	time.AfterFunc(time.Millisecond, l.Interrupt)
	l.Wait(deadline)
	require.True(t, time.Now().Before(deadline))
}
