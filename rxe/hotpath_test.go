//go:build !race

package rxe_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// The count covers every goroutine of both devices. The race detector allocates for itself, so it is off.
func TestSteadyStateAllocatesNothing(t *testing.T) {
	const size = 100_000
	ctx := rxetest.Context(t)
	var one [1]rxe.Completion
	for name, next := range map[string]func(waiting, other *host) error{
		"waiting": func(h, _ *host) error { return errorOf(h.CQ.Wait(ctx)) },
		"polling": func(h, other *host) error {
			for ctx.Err() == nil {
				if n, err := h.CQ.Poll(one[:]); n > 0 || err != nil {
					return cmp.Or(err, one[0].Err())
				}
				_, _ = other.CQ.Poll(nil) // AllocsPerRun leaves one CPU, which this loop holds
			}
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := livePair(t, rxe.Config{}, size, func(a *rxe.Attr) { a.Timeout = 20 })
			var failed error
			note := func(err error) {
				if err != nil {
					failed = err
				}
			}
			round := func() {
				remote := b.MR.Remote(0)
				note(b.QP.PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{b.MR.SGE(0, size)}}, rxe.RecvWR{}))
				note(a.QP.PostSend(
					rxe.SendWR{Op: rxe.OpSend, SGEs: []rxe.SGE{a.MR.SGE(0, 9), a.MR.SGE(9, size-9)}},
					rxe.SendWR{Op: rxe.OpWriteImm, Inline: []byte("inline"), Remote: remote},
					rxe.SendWR{Op: rxe.OpFetchAdd, SGEs: []rxe.SGE{a.MR.SGE(0, 8)}, Remote: remote},
					rxe.SendWR{Op: rxe.OpRead, SGEs: []rxe.SGE{a.MR.SGE(0, size)}, Remote: remote},
				))
				for range 4 {
					note(next(a, b))
				}
				for range 2 {
					note(next(b, a))
				}
			}
			for range 64 { // every slot of the queues is used once
				round()
			}
			require.Zero(t, testing.AllocsPerRun(200, round))
			require.NoError(t, failed)
		})
	}
}
