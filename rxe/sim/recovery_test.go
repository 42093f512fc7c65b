package sim_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// A flow keeps one queue pair busy with messages of one size.
type flow struct {
	*rxetest.Host
	wr rxe.SendWR
}

func newFlow(t *testing.T, from, to *rxetest.Host, op rxe.Op, adjust ...func(*rxe.Attr)) flow {
	from.QP = from.NewQP(rxe.QPConfig{Capacity: rxe.Capacity{SendWRs: 512, RecvWRs: 1}})
	rxetest.Connect(t, from.QP, to.NewQP(rxe.QPConfig{}), adjust...)
	return flow{from, rxe.SendWR{Op: op, SGEs: from.SGEs(0, len(from.MR.Bytes())), Remote: to.MR.Remote(0)}}
}

// shares runs the flows for a period, and returns the part of the bandwidth that each turned into completed messages.
func shares(t *testing.T, network *sim.Network, bandwidth int64, period time.Duration, flows ...flow) []float64 {
	result, completions := make([]float64, len(flows)), make([]rxe.Completion, 512)
	for end := network.Elapsed() + period; network.Elapsed() < end; {
		for _, f := range flows {
			for f.QP.PostSend(f.wr) == nil && f.QP.State() == rxe.StateRTS {
				continue
			}
		}
		network.Run(period / 100)
		for i, f := range flows {
			require.Equal(t, rxe.StateRTS, f.QP.State())
			network.After(0, func() {}) // an empty poll takes a step
			bits := 8 * len(f.MR.Bytes()) * rxetest.Must(f.CQ.Poll(completions))
			result[i] += float64(bits) / (float64(bandwidth) * period.Seconds())
		}
	}
	return result
}

func open(t *testing.T, network *sim.Network, cfg rxe.Config) *rxetest.Host {
	return rxetest.NewHost(t, rxetest.Must(network.Open(cfg)), 64<<10)
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates gigabytes, in one goroutine")
	}
}

// With -v, this prints the simulated figures of docs/performance.md.
func TestShareOfAnImperfectLink(t *testing.T) {
	skipIfShort(t)
	const us, ms = time.Microsecond, time.Millisecond
	for _, link := range []struct {
		name    string
		network sim.Config
		buffer  int
		period  time.Duration
		want    float64
	}{
		{"perfect", sim.Config{Bandwidth: gigabits10, Latency: 10 * us}, 0, 20 * ms, 0.95},
		{"loss", sim.Config{Bandwidth: gigabits10, Latency: 10 * us, Faults: fault.Spec{Loss: 0.01}}, 0, 50 * ms, 0.5},
		{"jitter", sim.Config{Bandwidth: gigabits10, Latency: 10 * us, Faults: fault.Spec{Jitter: 10 * us}}, 0, 50 * ms, 0.5},
		{"long", sim.Config{Bandwidth: gigabits10 / 10, Latency: 25 * ms}, 32 << 20, 3000 * ms, 0.8},
	} {
		for _, op := range []rxe.Op{rxe.OpWrite, rxe.OpRead} {
			t.Run(fmt.Sprint(link.name, "/", op), func(t *testing.T) {
				measure := func(recovery rxe.Recovery) float64 {
					network, cfg := rxetest.Must(sim.New(link.network)), rxe.Config{Recovery: recovery, SocketBuffer: link.buffer}
					f := newFlow(t, open(t, network, cfg), open(t, network, cfg), op, func(a *rxe.Attr) {
						if link.network.Latency > ms {
							a.Timeout = 16
						}
					})
					return shares(t, network, link.network.Bandwidth, link.period, f)[0]
				}
				fast := measure(rxe.RecoveryFast)
				t.Logf("fast %.2f", fast)
				if testing.Verbose() && op == rxe.OpWrite { // under jitter, classic's READs draw duplicates without bound
					t.Logf("classic %.2f", measure(rxe.RecoveryClassic))
				}
				require.Greater(t, fast, link.want)
			})
		}
	}
}

func TestFastFlowsShareABottleneckFairly(t *testing.T) {
	skipIfShort(t)
	for name, queue := range map[string]sim.Config{
		"with ECN":      {MarkBytes: 300 << 10, QueueBytes: 1 << 20},
		"deep queue":    {QueueBytes: 1 << 20},
		"shallow queue": {QueueBytes: 128 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			const senders = 8
			queue.Bandwidth = gigabits10
			network, cfg := rxetest.Must(sim.New(queue)), rxe.Config{Recovery: rxe.RecoveryFast}
			sink := open(t, network, cfg)
			flows := []flow{newFlow(t, open(t, network, cfg), sink, rxe.OpWrite)}
			shares(t, network, gigabits10, 10*time.Millisecond, flows...) // one has the link to itself at first
			for range senders - 1 {
				flows = append(flows, newFlow(t, open(t, network, cfg), sink, rxe.OpWrite))
			}
			// Who wins at a full queue is chaotic, so fairness shows only over many losses.
			got := shares(t, network, gigabits10, 800*time.Millisecond, flows...)
			var total, squares float64
			var sent, again uint64
			for i, f := range flows {
				counters := f.Counters()
				total, sent, again = total+got[i], sent+counters[trace.PacketSent], again+counters[trace.Retransmitted]
				squares += got[i] * got[i]
				require.NotZero(t, counters[trace.WindowShrunk])
			}
			t.Logf("shares of the link: %.3f; in all %.2f; %d%% sent again", got, total, 100*again/sent)
			require.Greater(t, total*total/(senders*squares), 0.9, "Jain's index of fairness")
			require.Greater(t, slices.Min(got), total/senders/3)
			require.Greater(t, total, 0.7)
			require.Less(t, again, sent/3, "they must back off, and not just resend")
		})
	}
}
