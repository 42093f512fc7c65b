// Package conform is the body of `gorxe conform`: its files of cases, its shell commands and its reports.
package conform

import (
	"time"

	"github.com/gorxe/gorxe/conformance"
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

	Took time.Duration `json:"-"`
}

// Finish counts the results of a run for which so many cases were chosen.
func (r *Report) Finish(chosen int, took time.Duration, err error) {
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
