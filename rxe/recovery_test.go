//go:build linux

package rxe_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

func TestWhoGetsFastRecovery(t *testing.T) {
	for name, c := range map[string]struct {
		config             rxe.Config
		simulated, noRetry bool
		wantProbes         bool
	}{
		"a live device":               {wantProbes: true},
		"random faults":               {config: rxe.Config{Faults: faults("dup=1%")}, wantProbes: true},
		"classic":                     {config: rxe.Config{Recovery: rxe.RecoveryClassic}},
		"an aimed fault":              {config: rxe.Config{Faults: faults("drop=ack:9")}, wantProbes: true},
		"no retries":                  {noRetry: true},
		"the simulator":               {simulated: true},
		"the simulator, when asked":   {config: rxe.Config{Recovery: rxe.RecoveryFast}, simulated: true, wantProbes: true},
		"no retries, even when asked": {config: rxe.Config{Recovery: rxe.RecoveryFast}, noRetry: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			open := rxe.Open
			if c.simulated {
				open = rxetest.Must(sim.New(sim.Config{})).Open
			}
			h := rxetest.NewHost(t, rxetest.Must(open(c.config)), 8)
			deaf := h.NewQP(rxe.QPConfig{}).Endpoint() // it is never connected
			require.NoError(t, h.QP.Connect(deaf, func(a *rxe.Attr) {
				if c.noRetry {
					a.RetryCount = 0
				}
			}))
			h.Post(rxe.SendWR{Op: rxe.OpSend})
			h.Expect(rxe.StatusRetryExceeded)
			require.Equal(t, c.wantProbes, h.Counters()[trace.ProbeSent] > 0)
		})
	}
}
