package main

import (
	"encoding/xml"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance"
)

// conformReport is the result of a run, as --json prints it.
type conformReport struct {
	Device    string               `json:"device"`
	Pass      int                  `json:"pass"`
	Fail      int                  `json:"fail"`
	Skip      int                  `json:"skip"`
	Known     int                  `json:"known"`
	Unchecked int                  `json:"unchecked"`
	NotRun    int                  `json:"not_run"`
	Error     string               `json:"error,omitempty"` // why the run stopped early
	Cases     []conformance.Result `json:"cases"`

	took time.Duration
}

func (r *conformReport) finish(chosen int, took time.Duration, err error) {
	r.took = took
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

func (r *conformReport) writeSummary(w io.Writer) {
	fmt.Fprintln(w)
	for _, c := range r.Cases {
		if c.Outcome == conformance.Fail {
			fmt.Fprintf(w, "FAIL  %s\n", visible(c.Name))
		}
	}
	fmt.Fprintf(w, "%d passed, %d failed, %d known, %d skipped", r.Pass, r.Fail, r.Known, r.Skip)
	if r.Unchecked > 0 {
		fmt.Fprintf(w, ", %d unchecked", r.Unchecked)
	}
	if r.NotRun > 0 {
		fmt.Fprintf(w, ", %d not run", r.NotRun)
	}
	fmt.Fprintf(w, " in %.1f s\n", r.took.Seconds())
}

func listCases(w io.Writer, cases []conformance.Case, asJSON bool) error {
	if asJSON {
		return printJSON(w, map[string][]conformance.Case{"cases": cases})
	}
	var text strings.Builder
	for _, c := range cases {
		fmt.Fprintf(&text, "%-40s %s [%s]\n", c.Name, c.Rule, c.Source)
	}
	_, err := io.WriteString(w, visible(text.String()))
	return err
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Error   *junitMessage `xml:"error"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// writeJUnit counts a known failure and an unchecked case as skipped, and a run that stopped early as one more case, with an error.
func (r *conformReport) writeJUnit(w io.Writer) error {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
	suite := junitSuite{Name: "gorxe conform", Failures: r.Fail, Skipped: r.Skip + r.Known + r.Unchecked, Time: seconds(r.took)}
	for _, c := range r.Cases {
		j := junitCase{Name: c.Name, Class: path.Dir(c.Name), Time: seconds(c.Duration), Output: strings.Join(c.Seen, "\n")}
		switch c.Outcome {
		case conformance.Fail:
			j.Failure = &junitMessage{fmt.Sprintf("expected %s, but got %s", c.Expected, c.Actual), c.String()}
		case conformance.Known:
			j.Skipped = &junitMessage{Message: "known failure: " + c.Reason}
		case conformance.Unchecked:
			j.Skipped = &junitMessage{Message: "unchecked: " + c.Reason}
		case conformance.Skip:
			j.Skipped = &junitMessage{Message: c.Reason}
		}
		suite.Cases = append(suite.Cases, j)
	}
	if r.Error != "" {
		suite.Errors, suite.Cases = 1, append(suite.Cases, junitCase{Name: "run", Class: "run", Time: "0", Error: &junitMessage{Message: r.Error}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	return err
}
