package timeline

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/draw/ladder"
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

func (t *Timeline) endingBlock(shown []*Step) ladder.Block {
	b := ladder.Block{ID: "ending", Boxed: true, Tone: ladder.Quiet, Title: t.ending.How}
	if t.ending.Failed {
		b.Tone = ladder.Fault
	}
	if len(t.outstanding) > 0 {
		b.Paragraphs = []string{"This work was outstanding:"}
		b.Items = slices.Clone(t.outstanding[:min(len(t.outstanding), mostOutstanding)])
	}
	if more := len(t.outstanding) - mostOutstanding; more > 0 {
		b.Items = append(b.Items, fmt.Sprintf("and %d more", more))
	}
	// What follows an interrupt is only the programs' way out.
	var last *Step
	text := "Go to the last step"
	for _, s := range shown {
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
