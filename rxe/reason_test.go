package rxe_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func TestFailuresHaveExactReasons(t *testing.T) {
	const size = 16 << 10
	for name, c := range map[string]struct {
		request              func(a, b *host) rxe.SendWR
		status               rxe.Status
		requester, responder string
	}{
		"a WRITE past the end": {func(a, b *host) rxe.SendWR {
			return rxe.SendWR{Op: rxe.OpWrite, SGEs: a.SGEs(0, size), Remote: b.MR.Remote(1)}
		}, rxe.StatusRemoteAccessError, "refused access to", "ends 1 byte past that"},
		"a READ with no such key": {func(a, b *host) rxe.SendWR {
			remote := b.MR.Remote(0)
			require.NoError(t, b.MR.Close())
			return rxe.SendWR{Op: rxe.OpRead, SGEs: a.SGEs(0, 8), Remote: remote}
		}, rxe.StatusRemoteAccessError, "refused access to", "names no region on this device"},
		"a short receive": {func(a, b *host) rxe.SendWR {
			b.Receive(7, 0, 10)
			return rxe.SendWR{Op: rxe.OpSend, SGEs: a.SGEs(0, 11)}
		}, rxe.StatusRemoteInvalidRequest, "found the request invalid", "holds 10 bytes, and the message has 11"},
		"a buffer past the end": {func(a, _ *host) rxe.SendWR {
			list := a.SGEs(0, size)
			list[0].Length += 3
			return rxe.SendWR{Op: rxe.OpSend, SGEs: list}
		}, rxe.StatusLocalProtectionError, "ends 3 bytes past that", ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, a, b := rxetest.Simulated(t, sim.Config{}, size)
			a.QP, b.QP = a.NewQP(rxe.QPConfig{}), b.NewQP(rxe.QPConfig{})
			rxetest.Connect(t, a.QP, b.QP)
			require.NoError(t, a.QP.Err())
			a.Post(c.request(a, b), rxe.SendWR{Op: rxe.OpSend})

			for _, status := range []rxe.Status{c.status, rxe.StatusFlushed} {
				_, err := a.CQ.Wait(rxetest.Context(t))
				require.ErrorIs(t, err, status)
				require.ErrorContains(t, err, c.requester)
			}
			require.ErrorContains(t, a.QP.Err(), c.requester)
			if c.responder == "" {
				require.NoError(t, b.QP.Err())
			} else {
				require.Contains(t, fmt.Sprint(b.QP.Err()), c.responder)
			}

			require.NoError(t, a.QP.Modify(rxe.Attr{State: rxe.StateReset}, rxe.AttrState))
			require.NoError(t, a.QP.Err())
		})
	}
}
