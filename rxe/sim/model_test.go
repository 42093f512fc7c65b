package sim_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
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
	seeds     = flag.Uint64("seeds", 500, "how many seeds TestAgainstModel runs")
	firstSeed = flag.Uint64("seed", 1, "the first of them")
	traced    = flag.Bool("events", false, "print every event of those runs")
)

// TestAgainstModel posts random work on several queue pairs of every type, over
// a faulty network, while states change, keys are freed and objects are torn down.
// lane_test.go holds the model that the outcome must match.
func TestAgainstModel(t *testing.T) {
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		t.Run(string(recovery), func(t *testing.T) { testAgainstModel(t, recovery) })
	}
}

func testAgainstModel(t *testing.T, recovery rxe.Recovery) {
	seen := map[trace.Kind]uint64{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := runWorld(t, seed, recovery)
		for _, s := range w.sides {
			for kind, n := range s.device.Counters() {
				seen[kind] += n
			}
		}
	}
	if *seeds < 500 {
		return
	}
	// The model proves little unless the runs reach the hard cases.
	for _, kind := range []trace.Kind{
		trace.DuplicateRequest, trace.SequenceNAKReceived, trace.RNRReceived, trace.ImpliedNAK, trace.TimerExpired,
		trace.FatalNAKReceived, trace.RetryExceeded, trace.DropICRC, trace.DropStaleResponse, trace.WindowShrunk,
		trace.DropRevoked,
	} {
		require.NotZero(t, seen[kind], kind)
	}
	for _, kind := range []trace.Kind{trace.ProbeSent, trace.ProbeFoundLoss, trace.KeptEarly, trace.Reordered} {
		require.Equal(t, recovery == rxe.RecoveryFast, seen[kind] > 0, kind)
	}
}

func TestOneSeedGivesOneRun(t *testing.T) {
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		require.Equal(t, runWorld(t, 7, recovery).digest, runWorld(t, 7, recovery).digest)
		require.NotEqual(t, runWorld(t, 7, recovery).digest, runWorld(t, 8, recovery).digest)
	}
}

type world struct {
	t       testing.TB
	random  *rand.Rand
	network *sim.Network
	sides   [2]side
	lanes   []*lane
	digest  uint64 // of every event, with its time
}

type side struct {
	device *rxe.Device
	pd     *rxe.PD
}

func runWorld(t *testing.T, seed uint64, recovery rxe.Recovery) *world {
	finished := false
	defer func() {
		if !finished {
			t.Logf("seed %d failed; replay it with: go test ./rxe/sim -run Model/%s -seeds 1 -seed %[1]d -events", seed, recovery)
		}
	}()
	w := newWorld(t, seed, recovery)
	for range 1 + w.random.IntN(4) {
		w.addConnection(pick(w, rxe.RC, rxe.RC, rxe.RC, rxe.UC, rxe.UD))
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
	finished = true
	return w
}

func newWorld(t testing.TB, seed uint64, recovery rxe.Recovery) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	chance := func() float64 { return pick(w, 0, 0.005, 0.02) }
	w.network = rxetest.Must(sim.New(sim.Config{Seed: seed, Faults: fault.Spec{
		Loss: chance(), Corrupt: chance(), Duplicate: 3 * chance(), Reorder: 3 * chance(), Jitter: pick(w, 0, 0, 0, time.Microsecond),
	}}))
	for i := range w.sides {
		if i == 1 && seed%4 == 0 {
			recovery = rxe.RecoveryClassic // a fast device must suit a standard peer too
		}
		d := rxetest.Must(w.network.Open(rxe.Config{Recovery: recovery, SocketBuffer: pick(w, 0, 16<<10, 64<<10), Tracer: func(e trace.Event) {
			w.digest = w.digest*31 + uint64(e.Time.UnixNano()) + uint64(e.Kind)<<48 + uint64(e.QPN)<<24 + uint64(e.PSN)
			if e.Kind == trace.RequestCompleted {
				w.laneFrom(w.sides[i], e.QPN).retire()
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
	return w.lanes[slices.IndexFunc(w.lanes, func(l *lane) bool { return l.from.side == s && l.from.qp.QPN() == qpn })]
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// An end is one queue pair, with CQs of its own so that their order can be checked.
type end struct {
	side
	qp             *rxe.QP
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
	state := &connection{}
	for i, e := range ends {
		if kind == rxe.UD {
			require.NoError(w.t, e.qp.Activate(qkey))
		} else {
			require.NoError(w.t, e.qp.Connect(endpoints[1-i], func(a *rxe.Attr) {
				a.PathMTU, a.SendPSN, a.InitiatorDepth, a.ResponderDepth = mtu, endpoints[i].PSN, depth, depth
				a.Timeout, a.MinRNRTimer = pick[rxe.Timeout](w, 6, 10, 14), pick[packet.RNRTimer](w, 8, 12, 20)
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
