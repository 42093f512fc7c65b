package private

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

var one, two, group = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("239.1.1.1")

func attach(t *testing.T, n *Network, addr netip.Addr) link.Link {
	l, err := n.Attach(link.Config{Addrs: []netip.Addr{addr}, Buffer: pageBytes})
	require.NoError(t, err)
	return l
}

// send sends full packets with PSNs from 0.
func send(t *testing.T, from link.Link, dst netip.Addr, count int) {
	batch, sender := link.NewBatch(count, count*packet.MaxLen), from.NewSender()
	for i := range count {
		batch.Add(&packet.Envelope{Src: from.Info().Addrs[0], Dst: dst}, &packet.Packet{BTH: packet.BTH{PSN: packet.PSN(i)}}, packet.MaxPayloadLen)
	}
	sender.Seal(batch)
	_, err := sender.Send(batch)
	require.NoError(t, err)
}

// drain checks that what has arrived is intact and in order, and counts it.
func drain(t *testing.T, l link.Link) (count, overflowed int) {
	var summer icrc.Summer
	for datagrams := l.Receive(); len(datagrams) > 0; datagrams = l.Receive() {
		for _, d := range datagrams {
			var p packet.Packet
			require.NoError(t, p.Decode(d.Data))
			require.True(t, summer.Verify(&d.Envelope, d.Data))
			require.EqualValues(t, count, p.PSN)
			count, overflowed = count+1, overflowed+d.Overflowed
		}
	}
	return count, overflowed
}

func requireArrived(t *testing.T, want int, links ...link.Link) {
	t.Helper()
	for _, l := range links {
		count, _ := drain(t, l)
		require.Equal(t, want, count)
	}
}

func TestPacketsReachOnlyTheirOwnNetwork(t *testing.T) {
	var ours, theirs Network
	a, b, stranger := attach(t, &ours, one), attach(t, &ours, two), attach(t, &theirs, two)
	send(t, a, two, 150)
	b.Wait(time.Time{})
	requireArrived(t, 150, b)
	requireArrived(t, 0, a, stranger)

	_, err := stranger.PathMTU(two, one)
	require.ErrorIs(t, err, link.ErrUnreachable)
	_, err = ours.Attach(link.Config{Addrs: []netip.Addr{two}})
	require.ErrorIs(t, err, link.ErrAddrInUse)
	require.NoError(t, b.Close())
	attach(t, &ours, two)
}

func TestGroupReachesItsMembers(t *testing.T) {
	var n Network
	a, b := attach(t, &n, one), attach(t, &n, two)
	require.NoError(t, a.Join(group))
	require.NoError(t, b.Join(group))
	send(t, a, group, 2)
	requireArrived(t, 2, a, b)
	require.NoError(t, b.Leave(group))
	send(t, b, group, 1)
	requireArrived(t, 1, a)
	requireArrived(t, 0, b)
}

func TestFullInboxCountsWhatItLoses(t *testing.T) {
	var n Network
	a := attach(t, &n, one)
	send(t, a, one, 1000)
	kept, _ := drain(t, a)
	require.GreaterOrEqual(t, kept*packet.MaxPayloadLen, a.Info().Buffer)
	send(t, a, one, 1)
	_, lost := drain(t, a)
	require.Positive(t, lost)
	require.Equal(t, 1000, kept+lost)
}
