package rxe_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func faults(text string) fault.Spec { return rxetest.Must(fault.Parse(text)) }

// faultyPair returns two connected hosts on a simulated network. The first has the configuration.
func faultyPair(t *testing.T, cfg rxe.Config) (network *sim.Network, faulty, sound *rxetest.Host) {
	network = rxetest.Must(sim.New(sim.Config{}))
	faulty = rxetest.NewHost(t, rxetest.Must(network.Open(cfg)), 1<<16)
	sound = rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{})), 1<<16)
	rxetest.Connect(t, faulty.QP, sound.QP)
	return network, faulty, sound
}

func nextEvent(h *rxetest.Host) rxe.EventKind {
	h.T.Helper()
	e, err := h.WaitEvent(rxetest.Context(h.T))
	require.NoError(h.T, err)
	return e.Kind
}

func TestPortThatIsDownPassesNothingUntilItIsUp(t *testing.T) {
	network, faulty, sound := faultyPair(t, rxe.Config{Faults: faults("down=1s,up=1100ms")})
	require.Equal(t, rxe.EventPortError, nextEvent(faulty))
	require.Equal(t, time.Second, network.Elapsed())

	// The queue pairs outlast a short outage, in both directions.
	faulty.Receive(1, 0, 8)
	sound.Receive(2, 0, 8)
	faulty.Post(rxe.SendWR{Op: rxe.OpSend})
	sound.Post(rxe.SendWR{Op: rxe.OpSend})
	require.Equal(t, rxe.EventPortActive, nextEvent(faulty))
	require.Equal(t, 1100*time.Millisecond, network.Elapsed())
	require.Zero(t, faulty.Counters()[trace.PacketReceived]+sound.Counters()[trace.PacketReceived])
	for range 2 {
		faulty.Expect(rxe.StatusSuccess)
		sound.Expect(rxe.StatusSuccess)
	}
	require.EqualValues(t, 1, faulty.Counters()[trace.LinkDown])
	require.Empty(t, sound.Events())
}

func TestRemovedDeviceFlushesItsWorkAndFallsSilent(t *testing.T) {
	network, faulty, sound := faultyPair(t, rxe.Config{Faults: faults("fatal=3s")})
	faulty.Receive(1, 0, 8)
	faulty.Expect(rxe.StatusFlushed)
	require.Equal(t, 3*time.Second, network.Elapsed())
	require.Equal(t, []rxe.EventKind{rxe.EventDeviceFatal}, faulty.Events())

	faulty.QP, sound.QP = faulty.NewQP(rxe.QPConfig{}), sound.NewQP(rxe.QPConfig{})
	rxetest.Connect(t, faulty.QP, sound.QP)
	faulty.Receive(2, 0, 8)
	sound.Post(rxe.SendWR{Op: rxe.OpSend})
	sound.Expect(rxe.StatusRetryExceeded)
}

func TestLiveDeviceAnnouncesEveryFailureHoweverEarly(t *testing.T) {
	require.Equal(t, []rxe.EventKind{rxe.EventPortError}, rxetest.Live(t, rxe.Config{Faults: faults("down=0s")}, 1).Events())
	require.Equal(t, []rxe.EventKind{rxe.EventDeviceFatal}, rxetest.Live(t, rxe.Config{Faults: faults("fatal=0s")}, 1).Events())
	require.Equal(t, rxe.EventDeviceFatal, nextEvent(rxetest.Live(t, rxe.Config{Faults: faults("fatal=20ms")}, 1)))
}

func TestFaultsInHarmOnlyWhatArrives(t *testing.T) {
	for text, outcome := range map[string]trace.Kind{
		"drop=send:1": trace.FaultInjected, "dup=send:1": trace.DuplicateRequest, "corrupt=send:1": trace.DropICRC,
	} {
		_, faulty, sound := faultyPair(t, rxe.Config{FaultsIn: faults(text)})
		sound.Receive(1, 0, 64)
		faulty.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: faulty.SGEs(0, 64)})
		sound.Expect(rxe.StatusSuccess)
		require.Zero(t, faulty.Counters()[trace.FaultInjected], text)

		faulty.Receive(2, 0, 64)
		sound.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: sound.SGEs(0, 64)})
		faulty.Expect(rxe.StatusSuccess)
		require.EqualValues(t, 1, faulty.Counters()[outcome], text)
	}
}

func TestFaultsInDelayWakesAnIdleDevice(t *testing.T) {
	network, faulty, sound := faultyPair(t, rxe.Config{FaultsIn: faults("delay=5ms")})
	faulty.Receive(1, 0, 8)
	sound.Do(rxe.SendWR{Op: rxe.OpSend})
	require.InDelta(t, 5*time.Millisecond, network.Elapsed(), float64(time.Millisecond))
}

func TestDataSurvivesFaultsInOnRealSockets(t *testing.T) {
	const size = 1 << 20
	cfg := rxe.Config{FaultsIn: faults("loss=1%,dup=2%,reorder=2%,corrupt=1%,delay=100us,drop=send:2")}
	a, b := rxetest.Live(t, cfg, size), rxetest.Live(t, cfg, size)
	rxetest.Connect(t, a.QP, b.QP)
	want := rxetest.Fill(a.MR.Bytes(), 1)
	b.Receive(1, 0, size)
	a.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: a.SGEs(0, size)})
	b.Expect(rxe.StatusSuccess)
	require.Equal(t, want, b.MR.Bytes())
	require.NotZero(t, b.Counters()[trace.FaultInjected])
}

func TestDeviceFaultsAreRefusedWhereOnlyPacketsCanBeHarmed(t *testing.T) {
	_, err := rxe.Open(rxe.Config{FaultsIn: faults("down=1s")})
	require.ErrorIs(t, err, rxe.ErrInvalid)
	_, err = sim.New(sim.Config{Faults: faults("fatal=1s")})
	require.ErrorContains(t, err, "whole device")
}
