package rxe_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/requester"
	"github.com/gorxe/gorxe/rxe"
)

func TestOldestRequestSaysWhatItWaitsFor(t *testing.T) {
	network, a, b := faultyPair(t, rxe.Config{SocketBuffer: 32 << 10, Faults: faults("delay=10ms")})
	first := a.QP
	require.Nil(t, bridge.QP(first).Oldest())
	a.Post(rxe.SendWR{ID: 1, Op: rxe.OpSend, SGEs: a.SGEs(0, 1<<16)})
	network.Run(time.Millisecond)

	a.QP = a.NewQP(rxe.QPConfig{})
	rxetest.Connect(t, a.QP, b.NewQP(rxe.QPConfig{}))
	a.Post(rxe.SendWR{ID: 2, Op: rxe.OpSend, SGEs: a.SGEs(0, 1<<16)})
	network.Run(time.Millisecond)
	require.Equal(t, requester.ForWindow, bridge.QP(a.QP).Oldest().Wait)
	oldest := bridge.QP(first).Oldest()
	require.Equal(t, []any{uint64(1), 2 * time.Millisecond, requester.ForResponse}, []any{oldest.ID, oldest.Age, oldest.Wait})

	network.Run(time.Second)
	require.Equal(t, requester.ForReceive, bridge.QP(first).Oldest().Wait)
}
