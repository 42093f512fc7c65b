// Package random tests a device with sequences that nobody wrote down.
//
//  1. survey.go finds out what the device can do.
//  2. generate.go draws a sequence from that.
//  3. model.go works out which answers are legal, and writes the sequence as a case in text.
//  4. Run plays that text, so the case that it saves is the one that failed.
//  5. shrink.go makes a sequence that fails as short and as plain as it can.
package random

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance/script"
	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/spelling"
)

// Options describe a run.
type Options struct {
	Count int    // of sequences
	Seed  uint64 // the same seed gives the same sequences to devices that can do the same
	// Progress, if not nil, gets a line now and then.
	Progress func(string)
}

// A Summary is what came of a run.
type Summary struct {
	Seed      uint64   `json:"seed"`
	Passed    int      `json:"passed"`
	Unchecked int      `json:"unchecked"` // gave no verdict
	Coverage  Coverage `json:"coverage"`  // of those that passed

	// Result stands for the whole run. It is the first failure, if there was one.
	Result tester.Result `json:"-"`
}

type run struct {
	Options
	tester  *tester.Tester
	device  abilities
	covered tally
	timeout int // the code for sequences that need the device's timer
}

// The ACK timeouts of sequences. The short one saves time, but a busy host can use up its retries.
const (
	shortTimeout = 12 // 17 ms
	longTimeout  = 16 // 268 ms
)

// Run plays sequences until one fails. That one is shrunk, and saved as text in the
// tester's CaptureDir. An error is as for [tester.Tester.Run], and may come with a failure.
func Run(ctx context.Context, t *tester.Tester, o Options) (Summary, error) {
	r := &run{Options: o, tester: t, timeout: shortTimeout, covered: tally{}}
	if r.Progress == nil {
		r.Progress = func(string) {}
	}
	start := time.Now()
	summary := Summary{Seed: o.Seed}
	var err error
	if r.device, err = survey(ctx, t); err == nil {
		err = r.playAll(ctx, &summary)
	}
	summary.Coverage = r.covered.rows()
	summary.Result.Duration = time.Since(start)
	return summary, err
}

const rule = "Every answer and every byte of memory is one that the protocol allows."

func (r *run) playAll(ctx context.Context, summary *Summary) error {
	var whyNot string
	reported := time.Now()
	for i := range r.Count {
		name := fmt.Sprintf("random/%d/%d", r.Seed, i+1)
		s := generate(rand.New(rand.NewPCG(r.Seed, uint64(i))), &r.device)
		result, err := r.playQuickly(ctx, name, s)
		switch result.Outcome {
		case tester.Fail:
			summary.Result, err = r.pursue(ctx, s, result, err)
			return err
		case tester.Pass:
			summary.Passed++
			r.covered.add(write(s, longTimeout).covered)
		case tester.Skip, tester.Unchecked:
			summary.Unchecked++
			whyNot = result.Reason
		}
		if err != nil {
			return fmt.Errorf("stopped at %s: %w", name, err)
		}
		if time.Since(reported) > 2*time.Second {
			r.Progress(fmt.Sprintf("%d/%d sequences", i+1, r.Count))
			reported = time.Now()
		}
	}
	summary.Result = tester.Result{Name: fmt.Sprint("random/", r.Seed), Outcome: tester.Pass, Rule: rule, Source: "the reference model"}
	summary.Result.Reason = fmt.Sprintf("%d of %s passed", summary.Passed, spelling.Count(r.Count, "sequence"))
	if summary.Unchecked > 0 {
		summary.Result.Outcome = tester.Unchecked
		summary.Result.Reason += ", and the rest gave no verdict: " + whyNot
	}
	return nil
}

// playQuickly tries a short timer first, and believes a failure only with the long one.
func (r *run) playQuickly(ctx context.Context, name string, s sequence) (tester.Result, error) {
	if r.timeout < longTimeout && write(s, r.timeout).timed {
		result, err := r.play(ctx, name, s, r.timeout)
		if result.Outcome != tester.Fail || err != nil {
			return result, err
		}
		discard(result)
		r.timeout++
	}
	return r.play(ctx, name, s, longTimeout)
}

// discard removes the capture of a failure that is not to be reported.
func discard(result tester.Result) {
	if result.Capture != "" {
		_ = os.Remove(result.Capture) // at worst it stays
	}
}

func (r *run) path(name string) string {
	return filepath.Join(r.tester.Config.CaptureDir, tester.FileName(name)+".case")
}

// play runs a sequence. The result of a failure has its text.
func (r *run) play(ctx context.Context, name string, s sequence, timeout int) (tester.Result, error) {
	text := fmt.Sprintf("case %s\nrule %s\n%s", name, rule, write(s, timeout).text())
	cases, err := script.Cases(r.path(name), strings.NewReader(text))
	if err != nil {
		return tester.Result{}, err
	}
	result, err := r.tester.Run(ctx, cases[0])
	result.Script = text
	return result, err
}

// pursue shrinks a failure for as long as the device works, and saves it.
func (r *run) pursue(ctx context.Context, s sequence, failure tester.Result, err error) (tester.Result, error) {
	r.Progress(failure.Name + " fails; shrinking it")
	shrink(s, func(simpler sequence) bool {
		if err != nil {
			return false
		}
		var result tester.Result
		result, err = r.play(ctx, failure.Name, simpler, longTimeout)
		if result.Outcome == tester.Fail {
			failure = result
			r.Progress(fmt.Sprintf("it still fails in %d lines", strings.Count(result.Script, "\n")))
		}
		return result.Outcome == tester.Fail
	})
	if dir := r.tester.Config.CaptureDir; dir != "" {
		err = errors.Join(err, os.MkdirAll(dir, 0o777), os.WriteFile(r.path(failure.Name), []byte(failure.Script), 0o666))
	}
	return failure, err
}
