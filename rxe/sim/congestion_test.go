package sim_test

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

const gigabits10 = 10_000_000_000

func TestEightSendersShareOneBottleneck(t *testing.T) {
	for name, markBytes := range map[string]int{"with ECN": 300 << 10, "dropping only": 0} {
		t.Run(name, func(t *testing.T) {
			const size, senders = 64 << 10, 8
			network := rxetest.Must(sim.New(sim.Config{Bandwidth: gigabits10, MarkBytes: markBytes, QueueBytes: 1 << 20}))
			cnpClass := uint8(0)
			sink := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Tracer: func(e trace.Event) {
				if e.Kind == trace.PacketSent && packet.Opcode(e.Packet[0]) == packet.CongestionNotification {
					cnpClass = e.Envelope.TrafficClass
				}
			}})), size)
			var hosts []*rxetest.Host
			for range senders {
				h := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{})), size)
				rxetest.Connect(t, h.QP, sink.NewQP(rxe.QPConfig{}), func(a *rxe.Attr) { a.Timeout = 9 })
				hosts = append(hosts, h)
			}
			const period = 100 * time.Millisecond
			for network.Elapsed() < period {
				for _, h := range hosts {
					for h.QP.PostSend(rxe.SendWR{Op: rxe.OpWrite, SGEs: h.SGEs(0, size), Remote: sink.MR.Remote(0)}) == nil {
						continue
					}
				}
				network.Run(time.Millisecond)
			}
			var shares []float64
			total := 0.0
			for _, h := range hosts {
				require.Equal(t, rxe.StateRTS, h.QP.State())
				share := float64(h.Counters()[trace.RequestCompleted]*size*8) / (gigabits10 * period.Seconds())
				shares, total = append(shares, share), total+share
				require.Equal(t, markBytes > 0, h.Counters()[trace.CNPReceived] > 0)
			}
			t.Logf("shares of the link: %.3f; in all %.2f", shares, total)
			require.Greater(t, slices.Min(shares), 0.25/senders)
			if markBytes > 0 {
				require.Greater(t, total, 0.8)
				require.EqualValues(t, 48, cnpClass>>2)
			}
		})
	}
}

// The sender's window is sized for its own large buffer, so it bursts some
// twenty times what the receiver's queue holds, as a NIC would.
func TestTransferSurvivesBurstsFarBeyondTheBuffer(t *testing.T) {
	const size = 16 << 20
	_, a, b := rxetest.Simulated(t, sim.Config{Bandwidth: gigabits10, QueueBytes: 48 << 10}, size)
	rxetest.Connect(t, a.QP, b.QP)
	rxetest.Fill(a.MR.Bytes(), 1)
	a.Do(rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(0)})
	require.True(t, bytes.Equal(a.MR.Bytes(), b.MR.Bytes()))
	require.Greater(t, a.Counters()[trace.Retransmitted], uint64(200))
}

func TestThousandQPsShareTheWindowInRounds(t *testing.T) {
	const size, qps, rounds = 128 << 10, 1000, 3
	_, a, b := rxetest.Simulated(t, sim.Config{}, size)
	for range qps {
		a.QP = a.NewQP(rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: rounds, RecvWRs: 1}})
		rxetest.Connect(t, a.QP, b.NewQP(rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: 1, RecvWRs: 1}}))
		for round := range rounds {
			a.Post(rxe.SendWR{ID: uint64(round), Op: rxe.OpWrite, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(0)})
		}
	}
	// A few early QPs find the window empty. After that, all do one round before any does the next.
	var perRound [rounds]int
	for range qps + 20 {
		perRound[a.Expect(rxe.StatusSuccess).ID]++
	}
	require.Equal(t, qps, perRound[0])
}

func TestDeadQPsDelayAHealthyOneOnlyOnce(t *testing.T) {
	const size, dead = 1 << 20, 100
	network, a, b := rxetest.Simulated(t, sim.Config{}, size)
	rxetest.Connect(t, a.QP, b.QP)
	write, failures := rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(0)}, rxetest.Must(a.CreateCQ(dead))
	for range dead {
		q, peer := a.NewQP(rxe.QPConfig{SendCQ: failures}), b.NewQP(rxe.QPConfig{})
		rxetest.Connect(t, q, peer)
		require.NoError(t, peer.Close())
		require.NoError(t, q.PostSend(write))
	}
	a.Do(write) // waits while each sends its first quantum
	first := network.Elapsed()
	require.Less(t, first, 400*time.Millisecond)
	a.Do(write)
	require.Less(t, network.Elapsed()-first, time.Millisecond)
	for range dead {
		_, err := failures.Wait(t.Context())
		require.ErrorIs(t, err, rxe.StatusRetryExceeded)
	}
	require.Less(t, network.Elapsed(), first+8*rxe.Timeout(14).Duration())
}

func TestRunForEver(t *testing.T) {
	network, ran := rxetest.Must(sim.New(sim.Config{})), false
	network.Run(time.Second)
	network.After(time.Second, func() { ran = true })
	network.Run(math.MaxInt64)
	require.True(t, ran)
}
