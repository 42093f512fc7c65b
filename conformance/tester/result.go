package tester

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance/outer"
)

// An Outcome is the verdict on one case.
type Outcome string

// The outcomes.
const (
	Pass  Outcome = "pass"
	Fail  Outcome = "fail"
	Skip  Outcome = "skip"  // the device lacks the feature
	Known Outcome = "known" // it failed, and [Config.Known] lists it
	// Unchecked is no verdict: the case's point could not be observed, or it could not be set up.
	Unchecked Outcome = "unchecked"
)

// A Result is what came of one case.
type Result struct {
	Name     string        `json:"name"`
	Outcome  Outcome       `json:"result"`
	Rule     string        `json:"rule"`
	Source   string        `json:"source"`
	Duration time.Duration `json:"duration_ns"`
	Reason   string        `json:"reason,omitempty"` // why it was skipped or unchecked, or is known to fail
	Seen     []string      `json:"seen,omitempty"`   // what the device did where it had a choice

	// The rest describe a failure, known or not.
	Expected string `json:"expected,omitempty"`
	Actual   string `json:"actual,omitempty"`
	Line     string `json:"line,omitempty"`   // FILE:NUMBER, if the case is a text script
	Script   string `json:"script,omitempty"` // the text of a case that a random run made
	Ladder   string `json:"ladder,omitempty"` // a diagram of the exchange
	Capture  string `json:"pcap,omitempty"`   // the path of its packets
}

func (t *T) report(r *Result) {
	config := &t.Config
	end := t.Ending
	*r = Result{
		Name: r.Name, Rule: r.Rule, Source: r.Source, Duration: t.took, Seen: t.seen,
		Outcome: end.Outcome, Expected: end.Expected, Actual: end.Actual, Reason: end.reason,
	}
	reason, known := config.Known[r.Name]
	if r.Outcome == Pass && known {
		r.Seen = append(r.Seen, "listed as a known failure, but it passes")
	}
	if r.Outcome != Fail {
		return
	}
	if w := t.Tester.wire; w.stream == nil {
		now := outer.ReadHostCounters()
		if drops := now.Since(w.hostCounters); drops != "" && !known {
			r.Seen = append(r.Seen, drops)
		}
		w.hostCounters = now
	}
	r.Ladder = t.ladder()
	r.Line = t.Line
	if known {
		r.Outcome = Known
		r.Reason = reason
	} else if config.CaptureDir != "" {
		var err error
		if r.Capture, err = t.saveCapture(config.CaptureDir, r.Name); err != nil {
			r.Capture = ""
			r.Seen = append(r.Seen, "no capture was saved: "+err.Error())
		}
	}
}

// String gives one line for most results, and all the details of a failure.
func (r Result) String() string {
	var s strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&s, "\n      %-9s %s", name+":", value)
		}
	}
	if r.Outcome != Fail {
		fmt.Fprintf(&s, "%-5s %s", r.Outcome, r.Name)
		if remarks := strings.Trim(r.Reason+"; "+strings.Join(r.Seen, "; "), "; "); remarks != "" {
			fmt.Fprintf(&s, "  (%s)", remarks)
		}
		return s.String()
	}
	fmt.Fprintf(&s, "FAIL  %s", r.Name)
	field("rule", r.Rule)
	field("source", r.Source)
	field("line", r.Line)
	field("expected", r.Expected)
	field("actual", r.Actual)
	field("seen", strings.Join(r.Seen, "; "))
	field("pcap", r.Capture)
	if r.Script != "" {
		fmt.Fprintf(&s, "\n\n%s", strings.TrimSuffix(r.Script, "\n"))
	}
	fmt.Fprintf(&s, "\n\n%s", r.Ladder)
	return s.String()
}

// ParseKnown reads a list of known failures for [Config.Known]. Each line has
// the name of a case and then the reason. Empty lines, and those that start with
// #, are ignored. The text may be UTF-8, or UTF-16 with its byte order mark, with any kind of line end.
func ParseKnown(r io.Reader) (map[string]string, error) {
	const limit = 64 << 20
	lines, err := ReadLines(r, limit)
	if err != nil {
		return nil, err
	}
	known := map[string]string{}
	for i, line := range lines {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		if _, twice := known[words[0]]; twice {
			return nil, fmt.Errorf("line %d: %.80q is listed twice", i+1, words[0])
		}
		known[words[0]] = strings.Join(words[1:], " ")
	}
	return known, nil
}
