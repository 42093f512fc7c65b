package sim_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// synctest.Test also fails if the network's goroutine outlives the devices.

func TestConcurrentNetworkSharesTheClockOfPackageTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, a, b := rxetest.Simulated(t, sim.Config{Concurrent: true, Latency: time.Millisecond}, 8)
		rxetest.Connect(t, a.QP, b.QP)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := a.CQ.Wait(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, time.Hour, network.Elapsed())

		network.After(time.Second, func() { a.Do(rxe.SendWR{Op: rxe.OpWrite}) }) // which blocks
		network.Run(time.Minute)
		require.EqualValues(t, 1, b.Counters()[trace.PacketReceived])

		start := time.Now()
		a.Post(rxe.SendWR{Op: rxe.OpWrite})
		for rxetest.Must(a.CQ.Poll(make([]rxe.Completion, 1))) == 0 {
			continue
		}
		require.InDelta(t, 2*time.Millisecond, time.Since(start), float64(time.Microsecond))
		require.True(t, network.Now().Equal(time.Now()))
	})
}

func TestConcurrentNetworkStartsAgainWithANewDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := rxetest.Must(sim.New(sim.Config{Concurrent: true}))
		for _, pause := range []time.Duration{0, time.Second, 0} {
			h := rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{})), 8)
			rxetest.Connect(t, h.QP, h.NewQP(rxe.QPConfig{}))
			h.Do(rxe.SendWR{Op: rxe.OpWrite})
			require.NoError(t, h.Close())
			time.Sleep(pause)
		}
	})
}

func TestManyGoroutinesInVirtualTime(t *testing.T) {
	const size, clients = 128 << 10, 16
	for name, faults := range map[string]fault.Spec{"perfect": {}, "lossy": {Loss: 0.02}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network, client, server := rxetest.Simulated(t, sim.Config{Concurrent: true, Faults: faults}, size)
				want := rxetest.Fill(server.MR.Bytes(), 1)
				l := rxetest.Must(cm.Listen(server.PD, 0, cm.Config{Prepare: func(*cm.Conn) ([]byte, error) {
					time.Sleep(time.Second) // must hold up neither the network nor the other requests
					return nil, nil
				}}))
				var group sync.WaitGroup
				for range clients {
					group.Go(func() {
						conn := rxetest.Must(cm.Dial(t.Context(), client.PD, l.Addr(), cm.Config{}))
						defer conn.Close()
						for range 4 {
							mr := rxetest.Must(conn.RegMR(make([]byte, size), rxe.LocalWrite))
							read := rxe.SendWR{Op: rxe.OpRead, Flags: rxe.Signaled, SGEs: []rxe.SGE{mr.SGE(0, size)}, Remote: server.MR.Remote(0)}
							assert.NoError(t, conn.QP().PostSend(read))
							rxetest.Must(conn.CQ().Wait(t.Context()))
							assert.Equal(t, want, mr.Bytes())
						}
					})
				}
				group.Wait()
				require.Zero(t, client.Counters()[trace.DropBacklog])
				if faults.IsZero() {
					require.Less(t, network.Elapsed(), time.Second+10*time.Millisecond)
				}
			})
		})
	}
}

func TestTimeoutFromAfterRepeats(t *testing.T) {
	network, a, b := rxetest.Simulated(t, sim.Config{}, 8)
	rxetest.Connect(t, a.QP, b.QP)
	a.Post(rxe.SendWR{Op: rxe.OpSend}) // finds no receive, for ever
	ctx, cancel := context.WithCancel(t.Context())
	network.After(200*time.Millisecond, cancel)
	_, err := a.CQ.Wait(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 200*time.Millisecond, network.Elapsed())
}
