package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/internal/tool/output"
)

// exitFindings is the exit status of run when its program succeeded, but --check found an error.
const exitFindings = 120

// checkFlags are the flags of run that look at what the program does.
type checkFlags struct {
	check         bool
	off, suppress []string
	report, html  string
}

func (f *checkFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.check, "check", false, "explain each failure as it occurs, and look for what would fail on a NIC")
	flags.StringSliceVar(&f.off, "check-off", nil, "turn off each `RULE` in a list with commas (may be repeated)")
	flags.StringArrayVar(&f.suppress, "check-suppress", nil, "hide the findings that `FILE` lists, each by a rule and a function, source file or library; implies --check")
	flags.StringVar(&f.report, "check-report", "", "save the findings as JSON to `FILE`; implies --check")
	flags.StringVar(&f.html, "html", "", "save the run to `FILE`, as a ladder of verbs, packets, completions and findings")
}

// A review is what is said about a program once it has ended.
type review struct {
	log          *finding.Log
	timeline     *timeline.Timeline // nil without --html
	argv         []string
	report, page *output.File
	failed       bool // or was interrupted
}

func (f *checkFlags) open(cmd *cobra.Command, argv []string) (*review, error) {
	r := &review{argv: argv, log: &finding.Log{Checking: f.check || f.report != "" || len(f.suppress) > 0, Output: cmd.ErrOrStderr()}}
	for _, name := range f.off {
		rule, err := finding.ParseRule(strings.TrimSpace(name))
		if err != nil {
			return nil, usageErrorf("--check-off: %w", err)
		}
		r.log.Off = append(r.log.Off, rule)
	}
	for _, path := range f.suppress {
		list, err := f.readSuppressions(path)
		if err != nil {
			return nil, usageErrorf("--check-suppress: %w", err)
		}
		r.log.Suppressions = append(r.log.Suppressions, list...)
	}
	if f.html != "" {
		r.timeline = new(timeline.Timeline)
	}
	var reportErr, pageErr error
	r.report, reportErr = output.Open("--check-report", f.report, output.Private)
	r.page, pageErr = output.Open("--html", f.html, output.Private)
	if err := errors.Join(reportErr, pageErr); err != nil {
		r.discardUnwritten()
		return nil, err
	}
	return r, nil
}

func (f *checkFlags) readSuppressions(path string) ([]*finding.Suppression, error) {
	const limit = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, _ := file.Stat() // nil is the same as no file
	for _, name := range []string{f.report, f.html} {
		if other, err := os.Stat(name); err == nil && other.Mode().IsRegular() && os.SameFile(info, other) {
			return nil, fmt.Errorf("another flag would write over %s; give each a file of its own", path)
		}
	}
	lines, err := tester.ReadLines(file, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return finding.ParseSuppressions(path, lines)
}

func (r *review) discardUnwritten() {
	r.report.Discard()
	r.page.Discard()
}

// conclude returns the exit status for a program that has succeeded.
func (r *review) conclude(failed bool, c *cluster.Cluster, stats bool) (status int) {
	r.failed = failed
	r.log.Conclude(failed)
	for _, f := range c.Unused() {
		fmt.Fprintf(r.log.Output, "gorxe: a fault had no effect: %s\n", f)
	}
	if (stats || r.log.Checking) && !c.HadTraffic() {
		opened := "opened no RDMA device, and so"
		if r.log.Opened() {
			opened = "opened an RDMA device, but"
		}
		fmt.Fprintf(r.log.Output, "gorxe: the program %s sent and received no RDMA packet; it may have used another transport\n", opened)
	}
	if r.log.Checking && r.log.HasErrors() {
		status = exitFindings
	}
	err := errors.Join(
		r.report.Save(func(w io.Writer) error { return r.log.WriteReport(w, failed) }),
		r.page.Save(func(w io.Writer) error { return r.timeline.WriteHTML(w, r.argv, r.log) }))
	if err != nil {
		fmt.Fprintf(r.log.Output, "gorxe run: %s\n", visible(err.Error()))
		return exitCannotSupervise
	}
	return status
}
