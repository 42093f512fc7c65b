package timeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/spelling"
)

// A page is a Timeline that is being written.
type page struct {
	*Timeline
	findings map[findingID]*finding.Finding // that the user should see
	steps    []*Step                        // that are shown, in order
	skipped  map[*Step]int                  // how many are left out just before each
	leftOut  int
	calls    map[*stack.Stack]*Step
	layout   layout
}

// WriteHTML writes the page for a run of argv. It has the findings that the summary of --check has.
func (t *Timeline) WriteHTML(w io.Writer, argv []string, log *finding.Log) error {
	const longestTitle = 120
	t.mu.Lock()
	defer t.mu.Unlock()
	p := page{Timeline: t, findings: map[findingID]*finding.Finding{}, skipped: map[*Step]int{}, calls: map[*stack.Stack]*Step{}}
	for _, f := range log.Shown(t.ending.Failed) {
		p.findings[identify(f)] = f
	}
	p.chooseSteps()
	p.layout = t.layOut(p.steps)
	html := ladder.Page{
		Title:  shorten(strings.Join(argv, " "), longestTitle),
		Above:  []ladder.Block{p.endingBlock(), p.findingsBlock(), p.processesBlock(), p.stepsBlock()},
		Ladder: p.ladder(),
	}
	return html.WriteHTML(w)
}

func (p *page) chooseSteps() {
	for s := range p.latest.backward() {
		p.keep(s)
	}
	for _, each := range p.processes {
		p.keep(each.lastCall)
	}
	slices.SortFunc(p.kept, func(a, b *Step) int { return a.number - b.number })
	// A verb is added once it has succeeded, which is after the packets and completions that it caused.
	// So each unbroken stretch of steps is put in order of time.
	start := 0
	for i, s := range p.kept {
		if i+1 < len(p.kept) && p.kept[i+1].number == s.number+1 {
			continue
		}
		stretch := slices.DeleteFunc(slices.Clone(p.kept[start:i+1]), func(s *Step) bool { return s.isFinding() && p.findings[s.finding] == nil })
		slices.SortStableFunc(stretch, func(a, b *Step) int { return a.At.Compare(b.At) })
		if gap := p.kept[start].number - 1 - start; len(stretch) > 0 {
			p.skipped[stretch[0]] = gap - p.leftOut
			p.leftOut = gap
		}
		p.steps = append(p.steps, stretch...)
		start = i + 1
	}
	for _, s := range slices.Backward(p.steps) {
		if s.Stack != nil {
			p.calls[s.Stack] = s
		}
	}
}

func (s *Step) isFinding() bool { return s.finding != findingID{} }

func (s *Step) id() string { return fmt.Sprint("step", s.number) }

func (s *Step) link(text string) ladder.Link { return ladder.Link{Text: text, URL: "#" + s.id()} }

func (s *Step) label() string {
	if s.isFinding() {
		return fmt.Sprintf("%s: %s", s.finding.severity, s.finding.rule)
	}
	return s.Label
}

func toneOf(f *finding.Finding) ladder.Tone {
	if f.Severity == finding.Error {
		return ladder.Fault
	}
	return ladder.Warning
}

// words returns the text of a finding, without its places.
func words(f finding.Finding) []string {
	f.Places = nil
	return f.Lines()
}

// places returns those of the finding at s, each with a link to its call if that has been kept.
func (p *page) places(s *Step) (links []ladder.Link) {
	for _, place := range p.findings[s.finding].Places {
		call := p.calls[place.Stack]
		if call != nil && s.first.Stack == place.Stack {
			call = s.first // one call may post many requests
		}
		switch where := place.Stack.String(); {
		case call != nil:
			links = append(links, call.link(place.Label+" "+cmp.Or(where, call.Label)))
		case where != "":
			links = append(links, ladder.Link{Text: place.Label + " " + where})
		}
	}
	return links
}

// findingSteps returns the steps of the findings, the gravest first.
func (p *page) findingSteps() (steps []*Step) {
	for _, severity := range []finding.Severity{finding.Error, finding.Warning, finding.Note} {
		for _, s := range p.steps {
			if s.isFinding() && s.finding.severity == severity {
				steps = append(steps, s)
			}
		}
	}
	return steps
}

func (p *page) findingsBlock() ladder.Block {
	b := ladder.Block{ID: "findings", Title: "Findings", Unfolded: 5}
	for _, s := range p.findingSteps() {
		f := p.findings[s.finding]
		b.Entries = append(b.Entries, ladder.Entry{
			Tone: toneOf(f), Title: s.label(), Lines: words(*f), Links: p.places(s),
			Facts: []ladder.Link{{Text: spelling.Count(f.Count, "time")}, s.link("show the steps before it")},
		})
	}
	switch {
	case b.Entries != nil:
	case p.ending.Failed:
		b.Paragraphs = []string{"gorxe saw no mistake in the use of RDMA that explains this. The last call of each process may show how far it got."}
	default:
		b.Paragraphs = []string{"There are none."}
	}
	return b
}

func (p *page) processesBlock() ladder.Block {
	b := ladder.Block{ID: "processes", Title: "Processes", Unfolded: 4}
	for _, each := range p.processes {
		text := "last call: " + each.lastCall.Label
		if where := each.lastCall.Stack.Location(); where != "" {
			text += ", at " + where
		}
		b.Entries = append(b.Entries, ladder.Entry{Title: fmt.Sprintf("%d: %s", each.PID, each.command), Links: []ladder.Link{each.lastCall.link(text)}})
	}
	if b.Entries == nil {
		b.Paragraphs = []string{"No process made an RDMA call."}
	}
	return b
}

func (p *page) stepsBlock() ladder.Block {
	if len(p.steps) == 0 {
		return ladder.Block{}
	}
	text := "Each call, the packets that it became, and its completion. "
	if p.leftOut > 0 {
		text += fmt.Sprintf("The page has the start and the end of the run and the steps around its findings, and leaves out %s.", spelling.Count(p.leftOut, "other step"))
	} else {
		text += "The page leaves out no step."
	}
	return ladder.Block{ID: "steps", Title: "Steps", Paragraphs: []string{text}}
}

func (p *page) ladder() ladder.Ladder {
	l := ladder.Ladder{Rails: p.layout.names}
	if first := append(p.findingSteps(), p.steps...); len(first) > 0 {
		l.Chosen = first[0].id()
	}
	type drawn struct {
		step   *Step
		detail *ladder.Detail
	}
	latest := map[*Step]drawn{} // of each work request, by its first step
	for _, s := range p.steps {
		if n := p.skipped[s]; n > 0 {
			l.Steps = append(l.Steps, ladder.Step{Kind: ladder.Skipped, Label: spelling.Count(n, "step") + " left out"})
		}
		step := p.draw(s)
		if before, found := latest[s.first]; found {
			before.detail.Related = append(before.detail.Related, s.link("Next: "+step.Label))
			if before.step != s.first {
				step.Detail.Related = append(step.Detail.Related, s.first.link("First: "+s.first.label()))
			}
			step.Detail.Related = append(step.Detail.Related, before.step.link("Before: "+before.step.label()))
		}
		latest[s.first] = drawn{s, step.Detail}
		l.Steps = append(l.Steps, step)
	}
	return l
}

func (p *page) draw(s *Step) ladder.Step {
	step := ladder.Step{
		Kind: ladder.Local, ID: s.id(), Time: s.At.Sub(p.steps[0].At), Label: s.label(), Tag: s.Tag, Tone: s.Tone, Note: s.fate.Why,
		Code: s.Stack.Location(), Detail: &ladder.Detail{Code: s.Stack.String()},
	}
	switch f := p.findings[s.finding]; {
	case s.heading:
		step.Kind = ladder.Heading
		return step
	case f != nil:
		step.Tone = toneOf(f)
		step.Note = strings.Join(append([]string{f.What}, f.Why...), "; ")
		step.Detail = &ladder.Detail{Code: strings.Join(words(*f), "\n"), Related: p.places(s)}
	case s.fate.Lost:
		step.Kind = ladder.Lost
	case s.To != nil:
		step.Kind = ladder.Arrow
	}
	if s.fate.Why != "" {
		step.Tone = ladder.Warning
	}
	if s.envelope.Src.IsValid() {
		step.Detail.Headers = anatomy.Dissect(s.envelope, s.packet, s.length)
	}
	p.place(&step, s.ends())
	return step
}

// place puts a step on its rails. If it shares one with others, it says whose it is.
func (p *page) place(step *ladder.Step, ends []Rail) {
	var names []string
	for i, r := range ends {
		side, own := p.layout.sideOf(r)
		if i == 0 {
			step.From = side
		}
		step.To = side
		if !own {
			names = append(names, p.nameOf(r))
		}
	}
	step.Tag = strings.TrimSpace(step.Tag + "  " + strings.Join(names, " → "))
}
