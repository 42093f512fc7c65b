package sim_test

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// runRestarts has one sender after another, each with the same address and QPN, WRITE to one
// queue pair and then die. Whatever one is told has been written must be its own bytes.
func runRestarts(t *testing.T, seed uint64, mode mode) {
	const slots, slotLen, senderQPN = 32, 16, 2
	w := newWorld(t, seed, mode)
	senderAddr := netip.MustParseAddr("192.0.2.1")
	target := rxetest.NewHost(forgetful{t}, w.sides[1].device, slots*slotLen)
	require.NoError(t, target.QP.Connect(rxe.Endpoint{Addr: senderAddr, QPN: senderQPN, MTU: 256}))
	for range 4 {
		device := rxetest.Must(w.network.Open(rxe.Config{Addr: senderAddr, Recovery: mode.recovery(0)}))
		sender := rxetest.NewHost(forgetful{t}, device, slots*slotLen)
		data := rxetest.Fill(sender.MR.Bytes(), w.random.Uint64())
		sender.QP = sender.NewQP(rxe.QPConfig{QPN: senderQPN})
		// One that starts too high fills the gap with nothing, and leaves all of its packets behind it.
		psn := rxetest.Must(target.QP.Query()).RecvPSN.Add(pick(w, 0, 0, 1, 5))
		require.NoError(t, sender.QP.Connect(target.QP.Endpoint(), w.anyCounts, func(a *rxe.Attr) {
			a.SendPSN = psn
			a.PathMTU = 256
		}))
		for i := range slots {
			sender.Post(rxe.SendWR{ID: uint64(i), Op: rxe.OpWrite, SGEs: sender.SGEs(i*slotLen, slotLen), Remote: target.MR.Remote(i * slotLen)})
		}
		w.network.Run(time.Duration(w.random.IntN(12)) * w.latency)
		w.network.After(0, func() {}) // an empty poll takes a step
		completions := make([]rxe.Completion, slots)
		for _, c := range completions[:rxetest.Must(sender.CQ.Poll(completions))] {
			at := int(c.ID) * slotLen
			stored := bytes.Equal(data[at:at+slotLen], target.MR.Bytes()[at:at+slotLen])
			require.True(t, stored || c.Status != rxe.StatusSuccess, "WRITE %d was acknowledged, but other bytes were stored", c.ID)
		}
		require.NoError(t, device.Close())
		w.network.Run(time.Millisecond + 10*w.latency)
	}
}

// forgetful keeps no clean-ups, which would hold the devices of every seed until the test ends.
type forgetful struct{ testing.TB }

func (forgetful) Cleanup(func()) {}
