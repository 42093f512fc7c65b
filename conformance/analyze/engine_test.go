package analyze

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// A simulatedRun is random work in both directions, and the truth about it.
type simulatedRun struct {
	wire       bytes.Buffer    // every packet, as it left its sender
	atDevice   [2]bytes.Buffer // what each device sent and received
	counters   [2]map[trace.Kind]uint64
	operations [2]map[string]int
	bytes      [2]int64
	causes     [2]map[Cause]int
}

func simulate(t *testing.T, seed uint64, faults fault.Spec) *simulatedRun {
	return simulateWith(t, seed, faults, rxe.RecoveryClassic)
}

func simulateWith(t *testing.T, seed uint64, faults fault.Spec, recovery rxe.Recovery) *simulatedRun {
	run, random := new(simulatedRun), rand.New(rand.NewPCG(seed, 0))
	network := rxetest.Must(sim.New(sim.Config{Seed: seed, Faults: faults}))
	wire := capture.NewWriter(&run.wire)
	var hosts [2]*rxetest.Host
	for i := range hosts {
		run.causes[i] = map[Cause]int{}
		var cause Cause
		tracer := func(e trace.Event) {
			switch {
			case e.Kind == trace.PacketSent:
				wire.WritePacket(e.Time, e.Envelope, e.Packet)
			case e.Kind == trace.Retransmitted:
				run.causes[i][cause] += e.Value
			case e.Kind == trace.RNRReceived:
				cause = CauseRNR
			case e.Kind == trace.Retry && strings.Contains(e.Detail, "timer"):
				cause = CauseTimeout
			case e.Kind == trace.Retry && strings.Contains(e.Detail, "gap"):
				cause = CauseSequenceNAK
			case e.Kind == trace.Retry:
				cause = CauseImpliedNAK
			}
		}
		hosts[i] = rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Recovery: recovery, Tracer: tracer, Capture: &run.atDevice[i]})), 1<<16)
	}
	mtu := pathMTUs[random.IntN(len(pathMTUs))]
	rxetest.Connect(t, hosts[0].QP, hosts[1].QP, func(a *rxe.Attr) { a.PathMTU = mtu })

	run.operations, run.bytes = work(network, hosts, random, 10)
	network.Run(time.Second)
	for i, h := range hosts {
		require.NoError(t, h.Close())
		run.counters[i] = h.Counters()
	}
	require.NoError(t, wire.Close())
	return run
}

// work has two connected hosts post random requests to each other, six at a time, and returns what each posted.
func work(network *sim.Network, hosts [2]*rxetest.Host, random *rand.Rand, rounds int) (operations [2]map[string]int, carried [2]int64) {
	operations = [2]map[string]int{{}, {}}
	kinds := []struct {
		name string
		op   rxe.Op
	}{{"SEND", rxe.OpSend}, {"WRITE", rxe.OpWrite}, {"READ", rxe.OpRead}, {"FETCH_ADD", rxe.OpFetchAdd}}
	for range rounds {
		var completions [2]int
		for range 6 {
			i, kind, length := random.IntN(2), kinds[random.IntN(len(kinds))], random.IntN(6000)
			switch peer := hosts[1-i]; kind.op {
			case rxe.OpFetchAdd:
				length = 8
			case rxe.OpSend: // the receive may come late
				network.After(time.Duration(random.IntN(2))*time.Millisecond, func() { peer.Receive(0, 0, 6000) })
				completions[1-i]++
			}
			hosts[i].Post(rxe.SendWR{Op: kind.op, SGEs: hosts[i].SGEs(0, length), Remote: hosts[1-i].MR.Remote(8192)})
			completions[i]++
			operations[i][kind.name]++
			carried[i] += int64(length)
		}
		for i, h := range hosts {
			for range completions[i] {
				h.Expect(rxe.StatusSuccess)
			}
		}
	}
	return operations, carried
}

// requireNoViolationInAPoorCapture starts a capture late, and drops, doubles and reorders its frames.
func requireNoViolationInAPoorCapture(t *testing.T, file []byte, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 1))
	reader := rxetest.Must(capture.NewReader(bytes.NewReader(file)))
	var frames []frame
	var link capture.LinkType
	for f, err := reader.Next(); err == nil; f, err = reader.Next() {
		link = f.Link
		for range []int{0, 0, 1, 1, 1, 1, 1, 2}[random.IntN(8)] {
			frames = append(frames, frame{at: time.Duration(f.Time.UnixNano()), data: bytes.Clone(f.Data)})
		}
	}
	for range len(frames) / 10 {
		i := random.IntN(len(frames) - 5)
		j := i + random.IntN(5)
		frames[i], frames[j] = frames[j], frames[i]
	}
	r := analyse(t, pcapOf(uint32(link), frames[random.IntN(len(frames)/2):]))
	require.NotZero(t, r.Packets)
	require.Empty(t, bySeverity(r, Violation))
	require.NotContains(t, strings.Join(bySeverity(r, Warning), "\n"), "breaks the protocol")
}

// ends returns the one connection's ends, in the order of the simulator's devices.
func ends(t *testing.T, r *Report) [2]End {
	require.Len(t, r.Connections, 1)
	e := r.Connections[0].Ends
	if e[1].Addr.Less(e[0].Addr) {
		e[0], e[1] = e[1], e[0]
	}
	return e
}

func TestAnalysisAgreesWithTheEngine(t *testing.T) {
	skipIfShort(t)
	totals := map[trace.Kind]uint64{}
	for name, faults := range map[string]fault.Spec{
		"perfect": {}, "loss": {Loss: 0.03}, "everything": {Loss: 0.02, Duplicate: 0.02, Reorder: 0.02, Corrupt: 0.01},
	} {
		for seed := range uint64(20) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				run := simulate(t, seed, faults)
				r := analyse(t, run.wire.Bytes())
				require.Zero(t, r.Violations)
				requireNoViolationInAPoorCapture(t, run.wire.Bytes(), seed)
				for i, end := range ends(t, r) {
					counters := run.counters[i]
					require.EqualValues(t, counters[trace.PacketSent], end.Packets)
					require.EqualValues(t, counters[trace.SequenceNAKSent], end.SequenceNAKs)
					require.EqualValues(t, counters[trace.RNRSent], end.RNRNAKs)
					require.EqualValues(t, counters[trace.Retransmitted], end.Retransmits)
					require.Equal(t, run.operations[i], end.Operations)
					require.Equal(t, run.bytes[i], end.Bytes)
					require.Zero(t, end.Missing)
					if faults.Reorder == 0 { // only a capture at the requester shows the order in which responses reached it
						require.Equal(t, run.causes[i], end.Causes)
					}

					// A capture at the device has what the network did to the packets that it received.
					local := analyse(t, run.atDevice[i].Bytes())
					require.EqualValues(t, counters[trace.DropICRC]+counters[trace.DropMalformed], local.ICRCBad)
					require.Equal(t, local.ICRCBad, local.Violations)
					require.EqualValues(t, counters[trace.Retransmitted], ends(t, local)[i].Retransmits)
					require.Equal(t, run.causes[i], ends(t, local)[i].Causes)
					for kind, n := range counters {
						totals[kind] += n
					}
				}
			})
		}
	}
	for _, kind := range []trace.Kind{trace.SequenceNAKSent, trace.RNRSent, trace.TimerExpired, trace.ImpliedNAK, trace.DropICRC} {
		require.Greater(t, totals[kind], uint64(10), "the runs must have some %v", kind)
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates many runs, in one goroutine")
	}
}
