package analyze

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

// The simulator knows why each packet was sent. These tests tap its network at some point,
// pass what they see through a model of a mirror port, and hold the analysis to that truth.

var seeds = flag.Uint64("seeds", 12, "simulated runs for each way to recover, in TestNoFalseStory")

// A tapped is a frame, and the truth about it.
type tapped struct {
	frame
	to     packet.QPN
	psn    packet.PSN
	nak    Cause
	wait   time.Duration
	lost   bool
	passes bool    // it gets as far as the tap
	truth  []Cause // why it was sent again: none if it was not, and more than one if a NAK asked for it too
}

// A traceReader follows a device's trace, to learn why it sends each request again.
type traceReader struct {
	signs   map[packet.QPN][]Cause // of loss, since the last progress
	cause   map[packet.QPN][]Cause // of the go-back under way
	probing bool
	asked   map[packet.PSN]Cause // by a NAK that has arrived since the PSN was last sent
	resends map[packet.PSN][][]Cause
}

func (w *traceReader) hear(e trace.Event) {
	switch e.Kind {
	case trace.SequenceNAKReceived:
		w.signs[e.QPN] = append(w.signs[e.QPN], CauseSequenceNAK)
	case trace.ImpliedNAK:
		w.signs[e.QPN] = append(w.signs[e.QPN], CauseImpliedNAK)
	case trace.TimerExpired:
		w.signs[e.QPN] = []Cause{CauseTimeout}
	case trace.Retry:
		w.cause[e.QPN] = slices.Compact(w.signs[e.QPN])
		delete(w.signs, e.QPN)
	case trace.Acknowledged, trace.RequestCompleted:
		delete(w.signs, e.QPN)
	case trace.RNRReceived:
		w.cause[e.QPN] = []Cause{CauseRNR}
	case trace.ProbeFoundLoss:
		w.cause[e.QPN] = []Cause{CauseProbe}
	case trace.Retransmitted:
		cause := w.cause[e.QPN]
		if w.probing {
			cause = []Cause{CauseProbe}
		}
		for i := range e.Value {
			w.resends[e.PSN.Add(i)] = append(w.resends[e.PSN.Add(i)], cause)
		}
	case trace.PacketReceived:
		var p packet.Packet
		_ = p.Decode(e.Packet) // the device has
		if nak, _ := nakIn(&p); nak != "" {
			const inFlight = 256
			for i := range inFlight {
				w.asked[p.PSN.Add(i)] = nak
			}
		}
	}
	w.probing = e.Kind == trace.ProbeSent
}

func (w *traceReader) causesOf(p *packet.Packet) []Cause {
	if !p.Opcode.IsRequest() {
		return nil
	}
	waiting, asked := w.resends[p.PSN], w.asked[p.PSN]
	delete(w.asked, p.PSN)
	if len(waiting) == 0 {
		return nil
	}
	w.resends[p.PSN] = waiting[1:]
	if asked != "" && slices.Contains(waiting[0], CauseImpliedNAK) {
		return append(slices.Clone(waiting[0]), asked)
	}
	return waiting[0]
}

// tapRun does random work on a lossy network. It returns every packet, and those that get as far as a tap on the way.
func tapRun(t *testing.T, seed uint64, recovery rxe.Recovery) (frames, seen []tapped) {
	random := rand.New(rand.NewPCG(seed, 2))
	latency := pick[time.Duration](random, 5, 5, 20, 100) * time.Microsecond
	place := pick(random, 0.01, 0.5, 0.99) // how far the tap is from the first host
	loss := pick(random, 0.01, 0.04)
	network := rxetest.Must(sim.New(sim.Config{Seed: seed, Latency: latency}))
	var lost []bool
	network.Intercept(func(p sim.Packet) fault.Action {
		lost = append(lost, random.Float64() < loss)
		if lost[p.Number-1] {
			return fault.Drop
		}
		return 0
	})
	var hosts [2]*rxetest.Host
	var reach []float64 // of the way to its receiver, that each packet has to go to be seen
	start := network.Now()
	for i := range hosts {
		w := traceReader{signs: map[packet.QPN][]Cause{}, cause: map[packet.QPN][]Cause{}, asked: map[packet.PSN]Cause{}, resends: map[packet.PSN][][]Cause{}}
		way := [2]float64{place, 1 - place}[i]
		hosts[i] = rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Recovery: recovery, Tracer: func(e trace.Event) {
			w.hear(e)
			if p := new(packet.Packet); e.Kind == trace.PacketSent && p.Decode(e.Packet) == nil {
				s := newScript(t).wait(e.Time.Sub(start) + time.Duration(way*float64(latency)))
				nak, wait := nakIn(p)
				frames = append(frames, tapped{frame: s.raw(e.Envelope, e.Packet).frames[0], to: p.DestQP, psn: p.PSN, nak: nak, wait: wait, truth: w.causesOf(p)})
				reach = append(reach, way)
			}
		}})), 1<<16)
	}
	mtu, timeout, rnr := pick(random, pathMTUs...), pick(random, 14, 14, 14, 17), pick(random, 12, 12, 12, 7, 17)
	rxetest.Connect(t, hosts[0].QP, hosts[1].QP, func(a *rxe.Attr) {
		a.PathMTU = mtu
		a.Timeout = qp.Timeout(timeout)
		a.MinRNRTimer = packet.RNRTimer(rnr)
	})
	work(network, hosts, random, 30)
	require.Len(t, lost, len(frames))
	for i := range frames {
		frames[i].lost = lost[i]
		frames[i].passes = !lost[i] || random.Float64() > reach[i]
	}
	allowStandIns(inOrder(frames), 6*latency+aMoment)
	return frames, slices.DeleteFunc(slices.Clone(frames), func(f tapped) bool { return !f.passes })
}

// allowStandIns allows for the one thing that no capture can show. A NAK, or the resend that it
// prompts, is lost out of the tap's sight, and the requester then resends just what was asked, just
// when it was due, for a reason of its own. That resend stands in for the NAK's.
func allowStandIns(frames []tapped, slack time.Duration) {
	for i, n := range frames {
		lost := n.lost
		for j := i; n.nak != "" && j < len(frames) && frames[j].at <= n.at+n.wait+slack; j++ {
			f := &frames[j]
			if f.truth == nil || f.to == n.to || f.psn.Sub(n.psn) < 0 || f.at < n.at+n.wait*15/16 {
				continue
			}
			if lost {
				f.truth = append(slices.Clone(f.truth), n.nak)
			}
			lost = lost || f.psn == n.psn && !f.passes
		}
	}
}

// nakIn returns the kind of NAK that p is, if any, and the wait that it asks for.
func nakIn(p *packet.Packet) (Cause, time.Duration) {
	switch syndrome := p.AETH.Syndrome; {
	case p.Opcode != packet.RCAck || syndrome.IsAck():
		return "", 0
	case syndrome.IsRNR():
		return CauseRNR, syndrome.RNRTimer().Duration()
	}
	return CauseSequenceNAK, 0
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func inOrder(frames []tapped) []tapped {
	slices.SortStableFunc(frames, func(x, y tapped) int { return cmp.Compare(x.at, y.at) })
	return frames
}

// A mirror is a port that copies traffic imperfectly.
type mirror struct {
	name                string
	drop, double, delay float64 // the chance of each, for a frame
	snaplen             int
}

// mirrorLag is the most that a mirror holds a frame or its copy back.
const mirrorLag = 4 * time.Microsecond

func (m mirror) pass(frames []tapped, random *rand.Rand) (out []tapped) {
	for _, f := range frames {
		f.data = f.data[:min(len(f.data), cmp.Or(m.snaplen, len(f.data)))]
		late := f
		late.at += 1 + time.Duration(random.Int64N(int64(mirrorLag)))
		if random.Float64() < m.double && random.Float64() >= m.drop {
			out = append(out, late)
		}
		if random.Float64() < m.delay {
			f = late
		}
		if random.Float64() >= m.drop {
			out = append(out, f)
		}
	}
	return inOrder(out)
}

var mirrors = []mirror{
	{name: "perfect"},
	{name: "cuts", snaplen: 96},
	{name: "doubles all", double: 1},
	{name: "doubles some", double: 0.05},
	{name: "reorders", delay: 0.2},
	{name: "drops", drop: 0.05},
	{name: "everything", drop: 0.1, double: 0.1, delay: 0.1, snaplen: 128},
}

// A score counts resends by their true cause.
type score struct{ happened, found map[Cause]int }

// judge fails if the analysis states a cause that is not true.
func (s score) judge(t *testing.T, sent, frames []tapped) {
	var plain []frame
	for _, f := range frames {
		plain = append(plain, f.frame)
		if len(f.truth) > 0 {
			s.happened[f.truth[0]]++
		}
	}
	stated := map[Cause]int{}
	r, err := Read(bytes.NewReader(pcapOf(ethernetLink, plain)), Options{OnPacket: func(p Packet) {
		if p.Cause != "" {
			stated[p.Cause]++
		}
		f := frames[p.Frame-1]
		switch {
		case p.Cause == "" || p.Cause == CauseUnknown:
		case slices.Contains(f.truth, p.Cause):
			s.found[f.truth[0]]++
		case !slices.ContainsFunc(sent, func(other tapped) bool { // the mirror may have swapped it with its own resend
			return other.to == f.to && other.psn == f.psn && (other.at-f.at).Abs() <= mirrorLag && slices.Contains(other.truth, p.Cause)
		}):
			t.Fatalf("frame %d is said to be %q, but the truth is %v\n%s", p.Frame, p.Note, f.truth, leadingTo(frames, p.Frame))
		}
	}})
	require.NoError(t, err)
	require.Empty(t, bySeverity(r, Violation))
	for _, warning := range bySeverity(r, Warning) {
		require.Contains(t, warning, "waiting for receive buffers")
	}
	for _, c := range r.Connections {
		for _, end := range c.Ends {
			for cause, n := range end.Causes {
				stated[cause] -= n
			}
		}
	}
	for cause, n := range stated {
		require.Zero(t, n, "the report and the packets must agree on %s", cause)
	}
}

func leadingTo(frames []tapped, number int) (text string) {
	for i := max(0, number-24); i < min(len(frames), number+3); i++ {
		e, roce, _ := packet.ParseEnvelope(frames[i].data[14:])
		var p packet.Packet
		_ = p.DecodeHeaders(roce)
		text += fmt.Sprintln(i+1, frames[i].at, e.Src, ladder.Label(&p, 0), p.AckReq, frames[i].truth)
	}
	return text
}

func TestNoFalseStory(t *testing.T) {
	skipIfShort(t)
	for _, recovery := range []rxe.Recovery{rxe.RecoveryClassic, rxe.RecoveryFast} {
		scores := map[string]score{}
		for _, m := range mirrors {
			scores[m.name] = score{map[Cause]int{}, map[Cause]int{}}
		}
		for seed := range *seeds {
			t.Run(fmt.Sprint(recovery, "/", seed), func(t *testing.T) {
				sent, frames := tapRun(t, seed, recovery)
				for _, m := range mirrors {
					if !t.Run(m.name, func(t *testing.T) { scores[m.name].judge(t, sent, m.pass(frames, rand.New(rand.NewPCG(seed, 3)))) }) {
						break
					}
				}
			})
		}
		for name, s := range scores {
			t.Logf("%v, %s: found %v of %v", recovery, name, s.found, s.happened)
		}
		var found, happened int
		for cause, n := range scores["perfect"].happened {
			found += scores["perfect"].found[cause]
			happened += n
			require.GreaterOrEqual(t, scores["perfect"].found[cause], n/2, "%v: most resends for %s must be found", recovery, cause)
		}
		require.GreaterOrEqual(t, found, happened*9/10, "%v: an undamaged capture must show nearly every cause", recovery)
	}
}
