package sim_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

// postToTheDead connects a queue pair to one that does not exist, and gives it work.
func postToTheDead(t *testing.T, from *rxetest.Host, addr netip.Addr, op rxe.Op, cq *rxe.CQ) {
	const noSuchQP = 2
	q := from.NewQP(rxe.QPConfig{SendCQ: cq})
	require.NoError(t, q.Connect(rxe.Endpoint{Addr: addr, QPN: noSuchQP, MTU: 1024, ReadDepth: 16}))
	for range 16 {
		require.NoError(t, q.PostSend(rxe.SendWR{Op: op, SGEs: from.SGEs(0, 64<<10)}))
	}
}

func TestDeadQPsDoNotStallALiveOneToTheSameHost(t *testing.T) {
	const dead = 500
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		for _, op := range []rxe.Op{rxe.OpWrite, rxe.OpRead} {
			network, cfg := rxetest.Must(sim.New(sim.Config{})), rxe.Config{Recovery: recovery}
			a, b := open(t, network, cfg), open(t, network, cfg)
			rxetest.Connect(t, a.QP, b.QP)
			failures := rxetest.Must(a.CreateCQ(16 * dead))
			for range dead {
				postToTheDead(t, a, b.Addr(), op, failures)
			}
			a.Do(rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, 64), Remote: b.MR.Remote(0)})
			require.Less(t, network.Elapsed(), 200*time.Millisecond)
			network.Run(600 * time.Millisecond)
			require.Equal(t, 16*dead, rxetest.Must(failures.Poll(make([]rxe.Completion, 16*dead))), "they fail on time")
		}
	}
}

func TestReadsFromDeadHostsDoNotStarveThoseFromALiveOne(t *testing.T) {
	skipIfShort(t)
	for _, buffer := range []int{208 << 10, 4 << 20} {
		for _, hosts := range []int{1, 20} {
			t.Run(fmt.Sprintf("buffer %d, %d hosts", buffer, hosts), func(t *testing.T) {
				const bandwidth = gigabits10 / 10
				network := rxetest.Must(sim.New(sim.Config{Bandwidth: bandwidth, Latency: 10 * time.Microsecond}))
				cfg := rxe.Config{Recovery: rxe.RecoveryFast, SocketBuffer: buffer}
				reader := open(t, network, cfg)
				live := newFlow(t, reader, open(t, network, cfg), rxe.OpRead)
				failures := rxetest.Must(reader.CreateCQ(1024))
				for i := range 20 {
					postToTheDead(t, reader, netip.AddrFrom4([4]byte{192, 0, 2, byte(1 + i%hosts)}), rxe.OpRead, failures)
				}
				share := shares(t, network, bandwidth, 400*time.Millisecond, live)[0]
				t.Logf("%.2f of the link", share)
				require.Greater(t, share, 0.9)
			})
		}
	}
}
