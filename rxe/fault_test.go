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

func TestSetFaultsOnALiveDeviceThatHadNone(t *testing.T) {
	const size = 1 << 20
	a, b := rxetest.Live(t, rxe.Config{}, size), rxetest.Live(t, rxe.Config{}, size)
	rxetest.Connect(t, a.QP, b.QP)
	for _, set := range []func(fault.Spec) error{a.SetFaults, a.SetFaultsIn} {
		for _, spec := range []fault.Spec{faults("drop=any:1,dup=2%"), {}} {
			before := a.Counters()[trace.FaultInjected]
			require.NoError(t, set(spec))
			b.Receive(1, 0, size)
			a.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: a.SGEs(0, size)})
			b.Expect(rxe.StatusSuccess)
			require.NoError(t, set(fault.Spec{}))
			require.Equal(t, spec.IsZero(), a.Counters()[trace.FaultInjected] == before)
		}
	}
}

func TestSetFaultsHasActedWhenItReturns(t *testing.T) {
	h := rxetest.Live(t, rxe.Config{}, 1)
	for _, step := range []struct {
		spec fault.Spec
		want []rxe.EventKind
	}{
		{faults("down=0s"), []rxe.EventKind{rxe.EventPortError}},
		{faults("down=0s,loss=1%"), nil},
		{fault.Spec{}, []rxe.EventKind{rxe.EventPortActive}},
		{faults("fatal=0s"), []rxe.EventKind{rxe.EventDeviceFatal}},
	} {
		require.NoError(t, h.SetFaults(step.spec))
		require.ElementsMatch(t, step.want, h.Events())
	}
	require.ErrorIs(t, h.SetFaults(fault.Spec{}), rxe.ErrRemoved)
	require.ErrorIs(t, h.SetFaults(fault.Spec{Loss: 2}), rxe.ErrInvalid)
	require.ErrorIs(t, h.SetFaultsIn(faults("down=1s")), rxe.ErrInvalid)
}

func TestSetFaultsStartsTheClockAgainAndCancelsWhatWasToCome(t *testing.T) {
	network, faulty, _ := faultyPair(t, rxe.Config{Faults: faults("fatal=2s")})
	network.Run(time.Second)
	require.NoError(t, faulty.SetFaults(faults("down=5s")))
	require.Equal(t, rxe.EventPortError, nextEvent(faulty))
	require.Equal(t, 6*time.Second, network.Elapsed())
}

func TestEndingFaultsLosesNoPacketThatTheyHeldBack(t *testing.T) {
	network, faulty, sound := faultyPair(t, rxe.Config{Faults: faults("delay=5ms"), FaultsIn: faults("delay=5ms")})
	for _, h := range []*rxetest.Host{faulty, sound} {
		h.Receive(1, 0, 8)
		h.Post(rxe.SendWR{Op: rxe.OpSend})
	}
	network.Run(time.Millisecond)
	require.NoError(t, faulty.SetFaults(fault.Spec{}))
	require.NoError(t, faulty.SetFaultsIn(fault.Spec{}))
	for range 2 {
		faulty.Expect(rxe.StatusSuccess)
		sound.Expect(rxe.StatusSuccess)
	}
	require.Less(t, network.Elapsed(), 6*time.Millisecond)
}
