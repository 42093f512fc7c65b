// Package timeline draws a program's run as a ladder: its verbs, the packets that they became,
// their completions and the findings about them.
package timeline

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/packet"
)

const (
	mostSteps = 2000 // besides findings, which their log bounds
	snapLen   = 320  // of a packet: a CM message fits
)

// A Timeline holds the first steps of a run. Its zero value is ready to use, and nil takes none.
type Timeline struct {
	mu      sync.Mutex
	start   time.Time
	steps   []*Step
	leftOut int
}

// A Step is one thing that happened.
type Step struct {
	ladder.Step
	// Side is read when the page is written, for a QP's side is known only once it is connected. Nil is the left.
	Side    *ladder.Side
	Stack   *stack.Stack
	Finding *finding.Finding

	envelope packet.Envelope
	packet   []byte
	length   int
	related  []ladder.Link
}

// Packet returns the step for a packet.
func Packet(side *ladder.Side, e packet.Envelope, p *packet.Packet, roce []byte) Step {
	return Step{Step: ladder.Packet(0, ladder.Left, p), Side: side, envelope: e, packet: slices.Clone(roce[:min(len(roce), snapLen)]), length: len(roce)}
}

// Local returns the step for something that happens at one end.
func Local(side *ladder.Side, from *stack.Stack, tone ladder.Tone, label string) Step {
	return Step{Step: ladder.Step{Kind: ladder.Local, Label: label, Tone: tone}, Side: side, Stack: from}
}

// Add adds the step that build returns, as the sequel of cause, which may be nil. If there is no room, it returns nil.
func (t *Timeline) Add(cause *Step, build func() Step) *Step {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leavesOut() {
		return nil
	}
	return t.add(cause, build())
}

// LeavesOut reports whether there is no room for another step, and if so counts one as left out.
func (t *Timeline) LeavesOut() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.leavesOut()
}

func (t *Timeline) leavesOut() bool {
	full := len(t.steps) >= mostSteps
	if full {
		t.leftOut++
	}
	return full
}

// AddFinding adds a finding, for which there is always room.
func (t *Timeline) AddFinding(cause *Step, side *ladder.Side, f *finding.Finding) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	step := Local(side, nil, ladder.Warning, fmt.Sprintf("%s: %s", f.Severity, f.Rule))
	if f.Severity == finding.Error {
		step.Tone = ladder.Fault
	}
	step.Finding = f
	t.add(cause, step)
}

func (t *Timeline) add(cause *Step, s Step) *Step {
	if t.start.IsZero() {
		t.start = time.Now()
	}
	s.Time, s.ID = time.Since(t.start), fmt.Sprint("step", len(t.steps))
	if cause != nil {
		cause.related = append(cause.related, ladder.Link{Text: "Next: " + s.Label, URL: "#" + s.ID})
		s.related = append(s.related, ladder.Link{Text: "Before: " + cause.Label, URL: "#" + cause.ID})
	}
	t.steps = append(t.steps, &s)
	return &s
}

// WriteHTML writes the page for a run of argv.
func (t *Timeline) WriteHTML(w io.Writer, argv []string, log *finding.Log) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	page := ladder.Page{Title: strings.Join(argv, " "), Ladder: ladder.Ladder{Left: "the program", Right: "its peer"}}
	findings := ladder.Block{Title: "Findings"}
	for _, s := range t.steps {
		step := s.Step
		step.Code, step.Detail = s.Stack.Location(), &ladder.Detail{Related: s.related, Code: s.Stack.String()}
		if s.Side != nil {
			step.From = *s.Side
		}
		if s.packet != nil {
			step.Detail.Headers = anatomy.Dissect(s.envelope, s.packet, s.length)
		}
		if s.Finding != nil {
			f := log.Copy(s.Finding)
			step.Note, step.Detail.Code = strings.Join(append([]string{f.What}, f.Why...), "; "), strings.Join(f.Lines(), "\n")
			findings.Entries = append(findings.Entries, ladder.Entry{
				Tone: step.Tone, Title: step.Label, Lines: f.Lines(),
				Facts: []ladder.Link{{Text: finding.Count(f.Count, "time")}, {Text: "show where", URL: "#" + step.ID}},
			})
		}
		page.Ladder.Steps = append(page.Ladder.Steps, step)
	}
	if findings.Entries == nil {
		findings.Paragraphs = []string{"There are none."}
	}
	bound := fmt.Sprintf("A page holds the first %d steps of a run and all its findings, and %d bytes of each packet. ", mostSteps, snapLen)
	if t.leftOut > 0 {
		bound += fmt.Sprintf("This one leaves out %s.", finding.Count(t.leftOut, "later step"))
	} else {
		bound += "This one leaves out no step."
	}
	page.Above = []ladder.Block{{Paragraphs: []string{
		"Each verb that the program called, the packets that it became and its completion. Choose a step to follow it to the next. " +
			"A peer's own calls are shown only if it is in the same run.", bound,
	}}, findings}
	return page.WriteHTML(w)
}
