// Package conform is the body of `gorxe conform`: its files of cases, its shell commands and its reports.
package conform

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/random"
)

// Report is the result of a run, as --json prints it.
type Report struct {
	Device    string               `json:"device"`
	Pass      int                  `json:"pass"`
	Fail      int                  `json:"fail"`
	Skip      int                  `json:"skip"`
	Known     int                  `json:"known"`
	Unchecked int                  `json:"unchecked"`
	NotRun    int                  `json:"not_run"`
	Error     string               `json:"error,omitempty"` // why the run stopped early
	Cases     []conformance.Result `json:"cases"`
	Random    *random.Summary      `json:"random,omitempty"`

	Took time.Duration `json:"-"`
}

// finish counts the results of a run for which so many cases were chosen.
func (r *Report) finish(chosen int, took time.Duration, err error) {
	r.Took = took
	counts := map[conformance.Outcome]*int{
		conformance.Pass: &r.Pass, conformance.Fail: &r.Fail, conformance.Skip: &r.Skip, conformance.Known: &r.Known, conformance.Unchecked: &r.Unchecked,
	}
	for _, c := range r.Cases {
		*counts[c.Outcome]++
	}
	r.NotRun = chosen - len(r.Cases)
	if err != nil {
		r.Error = err.Error()
	}
}

// Totals gives the counts in a line.
func (r *Report) Totals() string {
	text := fmt.Sprintf("%d passed, %d failed, %d known, %d skipped", r.Pass, r.Fail, r.Known, r.Skip)
	if r.Unchecked > 0 {
		text += fmt.Sprintf(", %d unchecked", r.Unchecked)
	}
	if r.NotRun > 0 {
		text += fmt.Sprintf(", %d not run", r.NotRun)
	}
	return text + fmt.Sprintf(" in %.1f s", r.Took.Seconds())
}

// Align returns a table as lines of text.
func Align(table [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range table {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a Builder does not fail
	return text.String()
}
