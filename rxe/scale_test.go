package rxe_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// BenchmarkScale makes, uses and closes many objects. Its cost for each should not grow with their number.
func BenchmarkScale(b *testing.B) {
	for name, create := range map[string]func(*host) (closeIt func() error){
		"QPs": func(h *host) func() error {
			q := h.NewQP(rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: 16, RecvWRs: 16}})
			require.NoError(b, q.Connect(q.Endpoint()))
			require.NoError(b, q.PostSend(rxe.SendWR{Op: rxe.OpWrite}))
			require.NoError(b, errorOf(h.CQ.Wait(b.Context())))
			return q.Close
		},
		"regions": func(h *host) func() error { return rxetest.Must(h.PD.RegMR(h.MR.Bytes(), 0)).Close },
	} {
		for _, n := range []int{1000, 10_000, 100_000} {
			b.Run(fmt.Sprint(name, "=", n), func(b *testing.B) {
				h, closers := rxetest.Live(b, rxe.Config{}, 8), make([]func() error, n)
				before, held := liveHeap(), uint64(0)
				for b.Loop() {
					for i := range closers {
						closers[i] = create(h)
					}
					b.StopTimer()
					held = liveHeap() - before
					b.StartTimer()
					for _, closeIt := range closers {
						require.NoError(b, closeIt())
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/object")
				b.ReportMetric(float64(held)/float64(n), "B/object")
			})
		}
	}
}
