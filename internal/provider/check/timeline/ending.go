package timeline

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/spelling"
)

const mostOutstanding = 10

// An Ending is how the program ended.
type Ending struct {
	How    string // a sentence
	Failed bool   // or was interrupted
}

// Interrupt marks the moment at which the run was told to stop, with a line for each thing that it was waiting for.
func (t *Timeline) Interrupt(outstanding []string) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outstanding = outstanding
	t.add(nil, &Step{Label: "The run is interrupted", heading: true})
	t.surround()
}

// End is told how the program ended.
func (t *Timeline) End(e Ending) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ending = e
}

func (p *page) endingBlock() ladder.Block {
	b := ladder.Block{ID: "ending", Boxed: true, Tone: ladder.Quiet, Title: p.ending.How}
	counts := map[finding.Severity]int{}
	for _, f := range p.findings {
		counts[f.Severity]++
	}
	if counts[finding.Error]+counts[finding.Warning] > 0 {
		b.Title += fmt.Sprintf(" gorxe found %s and %s.", spelling.Count(counts[finding.Error], "error"), spelling.Count(counts[finding.Warning], "warning"))
		b.Tone = ladder.Warning
	}
	if p.ending.Failed || counts[finding.Error] > 0 {
		b.Tone = ladder.Fault
	}
	if len(p.outstanding) > 0 {
		b.Paragraphs = []string{"This work was outstanding:"}
		b.Items = slices.Clone(p.outstanding[:min(len(p.outstanding), mostOutstanding)])
	}
	if more := len(p.outstanding) - mostOutstanding; more > 0 {
		b.Items = append(b.Items, fmt.Sprintf("and %d more", more))
	}
	// What follows an interrupt is only the programs' way out.
	var last *Step
	text := "Go to the last step"
	for _, s := range p.steps {
		if s.heading {
			text += " before the interrupt"
			break
		}
		last = s
	}
	if last != nil {
		b.Links = []ladder.Link{last.link(text)}
	}
	return b
}
