package conform

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/random"
	"github.com/gorxe/gorxe/internal/spelling"
)

// A Plan is what to run, and on what.
type Plan struct {
	Config conformance.Config
	Cases  []conformance.Case
	Random random.Options // none if its Count is 0
	// BothRecoveries tests gorxe twice: with fast recovery, and then with classic.
	BothRecoveries bool
	// Progress gets a line for each step.
	Progress func(string)
}

// Run carries the plan out. The report has what was done before any error.
func (p Plan) Run(ctx context.Context) (*Report, error) {
	report, start := &Report{Cases: []conformance.Result{}}, time.Now()
	var err error
	if p.BothRecoveries {
		err = p.runBoth(ctx, report)
	} else {
		err = p.runOnce(ctx, report)
	}
	report.finish(len(p.Cases)+min(1, p.Random.Count), time.Since(start), err)
	return report, err
}

// runBoth gives each case one result: the second, unless only the first is a failure.
func (p Plan) runBoth(ctx context.Context, report *Report) error {
	fast, first := p, &Report{}
	fast.Config.FastRecovery = true
	if dir := p.Config.CaptureDir; dir != "" {
		fast.Config.CaptureDir = filepath.Join(dir, "fast")
	}
	err := fast.runOnce(ctx, first)
	if err == nil {
		err = p.runOnce(ctx, report)
	}
	report.Device = strings.TrimSuffix(first.Device+", and "+report.Device, ", and ")
	for i, result := range first.Cases {
		result.Seen = append(result.Seen, "with fast recovery")
		switch {
		case i == len(report.Cases):
			report.Cases = append(report.Cases, result)
		case result.Outcome == conformance.Fail && report.Cases[i].Outcome != conformance.Fail:
			report.Cases[i] = result
		}
	}
	report.Random = cmp.Or(report.Random, first.Random)
	return err
}

func (p Plan) runOnce(ctx context.Context, report *Report) error {
	tester, err := conformance.Open(ctx, p.Config)
	if err != nil {
		return err
	}
	defer tester.Close()
	report.Device = tester.String()
	p.Progress("Testing " + report.Device)
	for i, c := range p.Cases {
		result, err := tester.Run(ctx, c)
		if result.Outcome != "" {
			report.Cases = append(report.Cases, result)
			p.Progress(fmt.Sprintf("%3d/%d %v", i+1, len(p.Cases), result))
		}
		if err != nil {
			return fmt.Errorf("stopped at %s: %w", c.Name, err)
		}
	}
	if p.Random.Count == 0 {
		return nil
	}
	p.Progress(fmt.Sprintf("%s, with --seed %d", spelling.Count(p.Random.Count, "random sequence"), p.Random.Seed))
	p.Random.Progress = p.Progress
	summary, err := random.Run(ctx, tester, p.Random)
	report.Random = &summary
	if summary.Result.Outcome != "" {
		report.Cases = append(report.Cases, summary.Result)
		p.Progress(summary.Result.String())
	}
	return err
}
