package learn

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/draw/plot"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
)

const (
	linkRate    = 10e9 // bits a second
	linkLatency = 50 * time.Microsecond
)

var markKnob = newKnob("mark", "Mark when the queue passes", func(s *Settings) *int { return &s.MarkKiB }, func(kib int) string {
	if kib == 0 {
		return "never"
	}
	return fmt.Sprint(kib, " KiB")
}, 16, 64, 128, 192, 0)

var congestionLesson = &Lesson{
	Name: "congestion", Title: "Congestion: ECN and CNPs", knobs: []*knob{markKnob}, sealed: true,
	intro: []string{
		"When packets reach a switch faster than they can leave, they wait in a queue, and so does everything behind them. So a " +
			"switch with a long queue sets the ECN mark on the packets that pass. The receiver answers a mark with a CNP, and the " +
			"sender slows down.",
		"Here gorxe slows down by halving its window, at most once in a round trip, and the window then grows by a packet for " +
			"each round trip. Most adapters cut their rate of sending instead. The client writes 8 MiB, in packets of 4 KiB, " +
			"through a link of 10 Gbit/s with a round trip of 100 µs. The switch never drops a packet. The diagram leaves out the " +
			"data and the ACKs.",
	},
	terms: []ladder.Term{
		{Name: "ECN", Pattern: "ECN", Meaning: "Explicit congestion notification: two bits in the IP header, which a switch sets to say that its queue is long."},
		{Name: "CNP", Pattern: "CNPs?", Meaning: "Congestion notification packet: tells a sender that its packets are arriving with marks."},
		{Name: "window", Pattern: "window", Meaning: "How much a sender may have sent and not yet had acknowledged."},
	},
	moral: "To fill the link, a window must hold one round trip of data, which is 122 KiB here, and more for a sender that, like " +
		"this one, works in bursts. Anything beyond that stands in the queue, and adds only delay. Marking early keeps the queue " +
		"short, but a halved window may then be too small. Tuning a RoCE network is largely this choice.",
	tries: []string{
		"Never mark. The link is full, but what would a small message behind this queue wait?",
	},
	challenge: challenge{
		task: "Keep the link at least 90% busy, with a mean queue of less than 80 KiB.",
		hint: "The link idles while the window is small. Let the window grow further before it is halved.",
		met:  func(r *Run) bool { return r.bottleneck.busy >= 0.9 && r.bottleneck.meanQueueKiB < 80 },
	},
	network: func(s Settings) sim.Config {
		return sim.Config{Latency: linkLatency, Bandwidth: linkRate, MarkBytes: s.MarkKiB << 10}
	},
	script: congest,
}

// bottleneck is how a transfer used the slow link.
type bottleneck struct {
	busy         float64 // the share of its rate that was data
	meanQueueKiB float64
}

func congest(s *stage) {
	const size, mtu = 8 << 20, 4096
	s.run.settings.MTU = mtu
	s.ready(rxe.RC)

	// The client sends in bursts, so each point is the mean of many looks at the queue.
	const interval, looks = 5 * time.Microsecond, 20
	window := plot.Curve{Name: "window"}
	queue := plot.Curve{Name: "switch queue"}
	var lengths []float64
	var look func()
	look = func() {
		lengths = append(lengths, float64(s.network.Queued(s.server.device.Addr()))/1024)
		if len(lengths)%looks == 0 {
			q, err := bridge.QP(s.client.qp).Snapshot()
			s.check(err)
			now := milliseconds(s.network.Elapsed())
			window.Points = append(window.Points, plot.Point{X: now, Y: float64(q.Window/congestion.Cost(mtu)*mtu) / 1024})
			queue.Points = append(queue.Points, plot.Point{X: now, Y: mean(lengths[len(lengths)-looks:])})
		}
		if s.client.sends > 0 {
			s.network.After(interval, look)
		}
	}
	s.network.After(interval, look)
	s.bulk = true
	s.do(s.longWrite(size))
	s.bulk = false
	took := s.run.duration()
	if len(s.run.ladder.Steps) == bulkSteps {
		s.heading("And so on")
	}

	b := bottleneck{busy: size * 8 / linkRate / took.Seconds(), meanQueueKiB: mean(lengths)}
	s.run.bottleneck = b
	s.run.findings = append(s.run.findings, finding{
		title: "The whole transfer",
		text: fmt.Sprintf("It took %v, with %s. The link was %.0f%% busy, and the mean queue was %.0f KiB.",
			ladder.Round(took), spelling.Count(s.run.count(trace.CNPSent), "CNP"), 100*b.busy, b.meanQueueKiB),
		plot: &plot.Plot{X: "time, ms", Y: "KiB", Curves: []plot.Curve{window, queue}},
	})
}

func mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
