package learn

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/draw/plot"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

var recoveryKnob = newKnob("recovery", "Recovery", func(s *Settings) *rxe.Recovery { return &s.Recovery },
	func(r rxe.Recovery) string { return string(r) }, rxe.RecoveryClassic, rxe.RecoveryFast)

var recoveryLesson = &Lesson{
	Name: "recovery", Title: "Classic and fast recovery", knobs: []*knob{recoveryKnob}, faults: Faults{5: fault.Drop},
	intro: []string{
		"The ACK timeout must be long enough for the worst day, so it is thousands of round trips. That is harmless on a " +
			"network that loses nothing. On any other, each loss that no NAK reports stops the connection for all that time.",
		"With fast recovery, gorxe measures the round trip, and sends a probe when an answer is a few of those overdue. The " +
			"probe is an ordinary packet, so any peer will do. Here a first WRITE gives the client a measurement, and the loss " +
			"falls on a second.",
	},
	terms: []ladder.Term{
		{Name: "probe", Pattern: "probes?", Meaning: "One packet that is sent again before the ACK timeout, to draw an answer. It costs no retry."},
		{Name: "goodput", Pattern: "[gG]oodput", Meaning: "The rate at which data arrives, not counting headers or anything sent twice."},
	},
	moral: "Classic recovery, as in the lessons so far, took 67 ms to repair this loss. A lost last packet, a lost NAK and a lost " +
		"resend all need the timer, so even a little loss costs nearly all the goodput. Choose fast recovery, and compare the " +
		"times.",
	tries: []string{
		"With fast recovery, drop the Middle packet in place of the Last. What does the server do with the Last?",
	},
	challenge: challenge{
		task: "Lose the Last packet twice, and still finish within 10 ms.",
		hint: "Choose fast recovery, and also drop the probe that repeats it.",
		met: func(r *Run) bool {
			lostTwice := r.lostOriginal("WRITE Last") && r.lost("WRITE Last") >= 2
			return lostTwice && r.succeeded() && r.duration() < 10*time.Millisecond
		},
	},
	script: func(s *stage) {
		s.ready(rxe.RC)
		s.heading("A first WRITE")
		s.do(s.request(rxe.OpWrite, 100))
		s.heading("A second WRITE")
		s.do(s.request(rxe.OpWrite, 3000))
		comparison, err := compareRecovery()
		s.check(err)
		s.run.findings = append(s.run.findings, comparison)
	},
}

// compareRecovery plots goodput against loss in both modes.
func compareRecovery() (finding, error) {
	curves, err := GoodputCurves()
	if err != nil {
		return finding{}, err
	}
	var figures []string
	for _, curve := range curves {
		quoted := curve.Points[slices.Index(lossPercents, quotedLossPercent)]
		figures = append(figures, fmt.Sprintf("%s recovery gives %.2f Gbit/s", curve.Name, quoted.Y))
	}
	return finding{
		title: "Goodput against loss",
		plot:  &plot.Plot{X: "packets lost, %", Y: "goodput, Gbit/s", Curves: curves},
		text: "Each point is one WRITE of 8 MiB, at MTU 1024, over 10 Gbit/s with a round trip of 20 µs and random loss both ways. " +
			fmt.Sprintf("At %v%% loss, %s.", quotedLossPercent, strings.Join(figures, ", and ")),
	}, nil
}

const quotedLossPercent = 1.0 // the text gives figures for it

var lossPercents = []float64{0, 0.25, 0.5, quotedLossPercent, 2, 4}

// GoodputCurves measures the plot of the lesson on recovery. No setting changes it, so once will do.
// That takes a browser seconds, so the static site replaces this with what it gave when the site was built.
var GoodputCurves = sync.OnceValues(func() (curves []plot.Curve, err error) {
	for _, mode := range []rxe.Recovery{rxe.RecoveryFast, rxe.RecoveryClassic} {
		curve := plot.Curve{Name: string(mode)}
		for _, percent := range lossPercents {
			rate, err := goodput(mode, percent/100)
			if err != nil {
				return nil, err
			}
			curve.Points = append(curve.Points, plot.Point{X: percent, Y: rate / 1e9})
		}
		curves = append(curves, curve)
	}
	return curves, nil
})

// goodput returns the bits a second of one long WRITE. It is long enough to meet
// a lost NAK or resend, and too long to trace.
func goodput(mode rxe.Recovery, loss float64) (float64, error) {
	const size = 8 << 20
	settings := Settings{MTU: 1024, Timeout: 14, Recovery: mode}
	network := sim.Config{Latency: 10 * time.Microsecond, Bandwidth: linkRate, Faults: fault.Spec{Loss: loss}}
	s, err := newStage(&Run{settings: settings}, network, nil)
	if err != nil {
		return 0, err
	}
	defer s.close()
	s.ready(rxe.RC)
	s.offstage = true
	s.check(s.client.qp.PostSend(s.longWrite(size)))
	if s.err != nil {
		return 0, s.err
	}
	done, err := s.client.cq.Wait(context.Background())
	return size * 8 / s.network.Elapsed().Seconds(), cmp.Or(err, done.Err())
}
