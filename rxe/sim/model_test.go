package sim_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

var (
	seeds     = flag.Uint64("seeds", 400, "how many seeds TestAgainstModel runs")
	firstSeed = flag.Uint64("seed", 1, "the first of them")
	traced    = flag.Bool("events", false, "print every event of those runs")
)

// TestAgainstModel posts random work on several queue pairs of every type, over
// a faulty network, while states change, keys are freed and objects are torn down.
// lane_test.go and counts_test.go hold the model that the outcome must match. One seed in four also runs restart_test.go.
func TestAgainstModel(t *testing.T) {
	for _, mode := range modes {
		t.Run(string(mode), func(t *testing.T) { testAgainstModel(t, mode) })
	}
}

// A mode says how the two devices recover, and whether they know each other for gorxe.
type mode string

const (
	bothClassic mode = "classic"
	bothFast    mode = "fast"
	oneOfEach   mode = "mixed"
	foreign     mode = "foreign" // both are fast
)

var modes = []mode{bothClassic, bothFast, oneOfEach, foreign}

func (m mode) recovery(side int) rxe.Recovery {
	if m == bothClassic || m == oneOfEach && side == 1 {
		return rxe.RecoveryClassic
	}
	return rxe.RecoveryFast
}

func testAgainstModel(t *testing.T, mode mode) {
	count := *seeds
	if testing.Short() {
		count /= 10
	}
	seen := map[trace.Kind]uint64{}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		w := runWorld(t, seed, mode)
		for _, s := range w.sides {
			for kind, n := range s.device.Counters() {
				seen[kind] += n
			}
		}
	}
	if count < 400 {
		return
	}
	// The model proves little unless the runs reach the hard cases.
	for _, kind := range []trace.Kind{
		trace.DuplicateRequest, trace.SequenceNAKReceived, trace.RNRReceived, trace.ImpliedNAK, trace.TimerExpired,
		trace.FatalNAKReceived, trace.RetryExceeded, trace.DropICRC, trace.DropStaleResponse, trace.WindowShrunk,
		trace.DropRevoked, trace.RNRRetryExceeded,
	} {
		require.NotZero(t, seen[kind], kind)
	}
	for _, kind := range []trace.Kind{trace.ProbeSent, trace.ProbeFoundLoss, trace.Reordered} {
		require.Equal(t, mode != bothClassic, seen[kind] > 0, kind)
	}
	require.True(t, mode != bothFast || seen[trace.KeptEarly] > 0)
	require.True(t, mode != bothClassic || seen[trace.KeptEarly] == 0)
}

func TestOneSeedGivesOneRun(t *testing.T) {
	for _, mode := range modes {
		require.Equal(t, runWorld(t, 7, mode).digest, runWorld(t, 7, mode).digest)
		require.NotEqual(t, runWorld(t, 7, mode).digest, runWorld(t, 8, mode).digest)
	}
}

type world struct {
	t       testing.TB
	random  *rand.Rand
	mode    mode
	faults  fault.Spec
	latency time.Duration
	network *sim.Network
	sides   [2]side
	lanes   []*lane
	digest  uint64 // of every event, with its time
}

type side struct {
	device *rxe.Device
	pd     *rxe.PD
}

func runWorld(t *testing.T, seed uint64, mode mode) *world {
	finished := false
	defer func() {
		if !finished {
			t.Logf("seed %d failed; replay it with: go test ./rxe/sim -run Model/%s -seeds 1 -seed %[1]d -events", seed, mode)
		}
	}()
	w := newWorld(t, seed, mode)
	for range 1 + w.random.IntN(4) {
		w.addConnection(pick(w, rxe.RC, rxe.RC, rxe.RC, rxe.UC, rxe.UD))
	}
	if mode == foreign {
		w.hideMarks()
	}
	mayDisrupt := w.oneIn(2)
	for range 10 + w.random.IntN(60) {
		switch l := pick(w, w.lanes...); {
		case w.oneIn(20):
			l.from.drain(w)
		case mayDisrupt && w.oneIn(25):
			l.disrupt()
		case w.oneIn(4):
			l.postReceives(1 + w.random.IntN(3))
		default:
			l.postSends(1 + w.random.IntN(4))
		}
		if w.oneIn(2) {
			w.network.Run(time.Duration(w.random.IntN(pick(w, 10, 100, 10_000))) * time.Microsecond)
		}
	}
	w.finish()
	if seed%4 == 0 {
		runRestarts(t, seed, mode)
	}
	finished = true
	return w
}

func newWorld(t testing.TB, seed uint64, mode mode) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), mode: mode}
	chance := func() float64 { return pick(w, 0, 0, 0.005, 0.02) }
	w.faults = fault.Spec{Loss: chance(), Corrupt: chance(), Duplicate: 3 * chance(), Reorder: 3 * chance(), Jitter: pick(w, 0, 0, 0, time.Microsecond)}
	w.latency = pick[time.Duration](w, 5, 5, 5, 2000, 40_000) * time.Microsecond
	w.network = rxetest.Must(sim.New(sim.Config{Seed: seed, Faults: w.faults, Latency: w.latency}))
	for i := range w.sides {
		d := rxetest.Must(w.network.Open(rxe.Config{Recovery: mode.recovery(i), SocketBuffer: pick(w, 0, 16<<10, 64<<10), Tracer: func(e trace.Event) {
			w.digest = w.digest*31 + uint64(e.Time.UnixNano()) + uint64(e.Kind)<<48 + uint64(e.QPN)<<24 + uint64(e.PSN)
			if l := w.laneFrom(w.sides[i], e.QPN); l != nil {
				l.follow(e)
			}
			if *traced {
				fmt.Fprintln(os.Stderr, w.network.Elapsed(), i, e)
			}
		}}))
		w.sides[i] = side{d, rxetest.Must(d.AllocPD())}
	}
	return w
}

func (w *world) laneFrom(s side, qpn packet.QPN) *lane {
	for _, l := range w.lanes {
		if l.from.side == s && l.from.qp.QPN() == qpn {
			return l
		}
	}
	return nil
}

// hideMarks sends each RC queue pair a stale ACK from an unmarked port, which makes its peer foreign.
func (w *world) hideMarks() {
	for _, l := range w.lanes {
		e := packet.Envelope{Src: l.to.device.Addr(), Dst: l.from.device.Addr()}
		ack := packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, DestQP: l.from.qp.QPN(), PKey: packet.DefaultPKey, PSN: l.from.attr.SendPSN.Add(-2)}}
		roce := ack.Append(nil)
		e.Seal(roce)
		w.network.Inject(e, roce)
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// An end is one queue pair, with CQs of its own so that their order can be checked.
type end struct {
	side
	qp             *rxe.QP
	attr           rxe.Attr // as it was connected
	srq            *rxe.SRQ
	sendCQ, recvCQ *rxe.CQ
	forgetful      bool // it was reset or destroyed, which loses completions
	closed         bool
}

const qkey = 0x1111

func (w *world) addConnection(kind rxe.QPType) {
	var ends [2]*end
	var endpoints [2]rxe.Endpoint
	for i, s := range w.sides {
		e := &end{side: s, sendCQ: rxetest.Must(s.device.CreateCQ(maxOps)), recvCQ: rxetest.Must(s.device.CreateCQ(2 * maxOps))}
		if w.oneIn(4) {
			e.srq = rxetest.Must(s.pd.CreateSRQ(maxOps))
		}
		e.qp = rxetest.Must(s.pd.CreateQP(rxe.QPConfig{
			Type: kind, SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SRQ: e.srq, Capacity: rxe.Capacity{SendWRs: maxOps, RecvWRs: maxOps},
		}))
		ends[i], endpoints[i] = e, e.qp.Endpoint()
		if w.oneIn(2) {
			endpoints[i].PSN = packet.MaxPSN.Add(-w.random.IntN(100))
		}
	}
	mtu, depth := 256<<w.random.IntN(5), pick[uint8](w, 1, 2, 3, 16, 128)
	state := &connection{hasAnyCounts: w.latency > time.Millisecond || w.oneIn(3)}
	for i, e := range ends {
		if kind == rxe.UD {
			require.NoError(w.t, e.qp.Activate(qkey))
		} else {
			require.NoError(w.t, e.qp.Connect(endpoints[1-i], func(a *rxe.Attr) {
				a.PathMTU, a.SendPSN, a.InitiatorDepth, a.ResponderDepth = mtu, endpoints[i].PSN, depth, depth
				a.Timeout, a.MinRNRTimer = pick[rxe.Timeout](w, 6, 10, 14), pick[packet.RNRTimer](w, 8, 12, 20)
				if state.hasAnyCounts {
					w.anyCounts(a)
				}
				e.attr = *a
			}))
		}
		w.lanes = append(w.lanes, newLane(w, state, e, ends[1-i]))
	}
}

// drain takes the queue pair into SQD, or out again if it has drained. That must disturb nothing.
func (e *end) drain(w *world) {
	attr, err := e.qp.Query()
	switch {
	case err != nil:
	case attr.State == rxe.StateRTS:
		require.NoError(w.t, e.qp.Modify(rxe.Attr{State: rxe.StateSQD}, rxe.AttrState))
	case attr.State == rxe.StateSQD && !attr.Draining:
		require.NoError(w.t, e.qp.Modify(rxe.Attr{State: rxe.StateRTS}, rxe.AttrState))
	}
}

func (w *world) finish() {
	for _, l := range w.lanes {
		l.postReceives(maxOps)
	}
	w.runToIdle()
	for _, l := range w.lanes {
		if l.from.qp.State() == rxe.StateSQD {
			l.from.drain(w)
		}
	}
	w.runToIdle()
	for _, l := range w.lanes {
		l.check()
	}
	for _, l := range w.lanes {
		l.close()
	}
	for _, s := range w.sides {
		require.NoError(w.t, s.pd.Close())
		require.Equal(w.t, engine.Census{}, bridge.Engine(s.device).Census())
		require.NoError(w.t, s.device.Close())
	}
	require.False(w.t, w.network.Step(), "something is still scheduled")
}

func (w *world) runToIdle() {
	for steps := 0; w.network.Step(); steps++ {
		if steps > 5_000_000 {
			w.t.Fatal("the network never falls idle")
		}
	}
}
