package conform

import (
	"encoding/xml"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance"
)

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

// WriteJUnit counts a known failure and an unchecked case as skipped, and a run that stopped early as one more case, with an error.
func (r *Report) WriteJUnit(w io.Writer) error {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
	suite := junitSuite{Name: "gorxe conform", Failures: r.Fail, Skipped: r.Skip + r.Known + r.Unchecked, Time: seconds(r.Took)}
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
		suite.Errors = 1
		suite.Cases = append(suite.Cases, junitCase{Name: "run", Class: "run", Time: "0", Error: &junitMessage{Message: r.Error}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	return err
}
