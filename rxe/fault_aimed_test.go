package rxe_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func TestDeviceFailsAtAChosenPacket(t *testing.T) {
	for text, event := range map[string]rxe.EventKind{"down=send:3": rxe.EventPortError, "fatal=send:3": rxe.EventDeviceFatal} {
		network, faulty, sound := faultyPair(t, rxe.Config{Faults: faults(text)})
		for id := range uint64(4) {
			sound.Receive(id, 0, 8)
		}
		faulty.Do(rxe.SendWR{Op: rxe.OpSend})
		faulty.Do(rxe.SendWR{Op: rxe.OpSend})
		require.Empty(t, faulty.Events(), text)
		faulty.Post(rxe.SendWR{Op: rxe.OpSend}, rxe.SendWR{Op: rxe.OpSend})
		require.Equal(t, event, nextEvent(faulty), text)
		network.Run(time.Second)
		require.EqualValues(t, 2, sound.Counters()[trace.PacketReceived], text)
	}
}

func TestPortComesUpAfterGoingDownAtAPacket(t *testing.T) {
	network, faulty, sound := faultyPair(t, rxe.Config{Faults: faults("down=send:1,up=100ms")})
	sound.Receive(1, 0, 8)
	faulty.Do(rxe.SendWR{Op: rxe.OpSend})
	require.GreaterOrEqual(t, network.Elapsed(), 100*time.Millisecond)
	require.Equal(t, []rxe.EventKind{rxe.EventPortError, rxe.EventPortActive}, faulty.Events())
}

func TestChosenRequestFailsItsQueuePair(t *testing.T) {
	_, faulty, sound := faultyPair(t, rxe.Config{Faults: faults("fail=send:2:REM_OP_ERR")})
	sound.Receive(1, 0, 8)
	sound.Receive(2, 0, 8)
	send, write := rxe.SendWR{Op: rxe.OpSend}, rxe.SendWR{Op: rxe.OpWrite}
	faulty.Post(send, write, send, write)
	faulty.Expect(rxe.StatusSuccess)
	faulty.Expect(rxe.StatusSuccess)
	faulty.Expect(rxe.StatusRemoteOperationError)
	faulty.Expect(rxe.StatusFlushed)
	require.Equal(t, rxe.StateError, faulty.QP.State())
	require.Equal(t, rxe.StateRTS, sound.QP.State())
	require.EqualValues(t, 2, sound.Counters()[trace.PacketReceived])
}

func TestAddedFaultsLeaveEarlierOnesRunning(t *testing.T) {
	network, faulty, _ := faultyPair(t, rxe.Config{Faults: faults("fail=write:3,fatal=10s,dup=read:1"), FaultsIn: faults("drop=ack:9")})
	add := func(settings string, want ...rxe.EventKind) {
		t.Helper()
		network.Run(time.Second)
		require.NoError(t, bridge.Engine(faulty.Device).AddFaults(settings))
		require.Equal(t, want, faulty.Events(), settings)
	}
	write := rxe.SendWR{Op: rxe.OpWrite}
	faulty.Do(write)
	add("up")
	add("down", rxe.EventPortError)
	add("delay=1ms")
	add("down")
	add("up", rxe.EventPortActive)
	add("up")
	faulty.Do(write)
	faulty.Post(write)
	faulty.Expect(rxe.StatusRetryExceeded)

	add("corrupt=1%")
	out, in := bridge.Engine(faulty.Device).Unused()
	require.Equal(t, "corrupt=1%,fatal=10s,dup=read:1", out.String())
	require.Equal(t, "drop=ack:9", in.String())
	require.Equal(t, rxe.EventDeviceFatal, nextEvent(faulty))
	require.Equal(t, 10*time.Second, network.Elapsed())
}

func TestDeviceWithNoFaultsTakesSome(t *testing.T) {
	h := rxetest.Live(t, rxe.Config{}, 1)
	require.NoError(t, bridge.Engine(h.Device).AddFaults("down"))
	require.Equal(t, []rxe.EventKind{rxe.EventPortError}, h.Events())
	require.NoError(t, bridge.Engine(h.Device).AddFaults("fatal"))
	require.Equal(t, []rxe.EventKind{rxe.EventDeviceFatal}, h.Events())
	require.ErrorIs(t, bridge.Engine(h.Device).AddFaults("up"), rxe.ErrRemoved)
}
