package learn

import (
	"fmt"
	"io"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

const textWidth = 76

// WriteText prints the story and the ladder.
func (r *Run) WriteText(w io.Writer) error {
	var out strings.Builder
	page := r.Page()
	l := r.lesson
	fmt.Fprintf(&out, "%s\n", page.Title)
	writeBlock(&out, page.Above[0])
	if l.picture != nil {
		fmt.Fprint(&out, l.picture.text)
	}
	for _, block := range page.Above[1:] {
		writeBlock(&out, block)
	}
	fmt.Fprintln(&out)
	_ = r.ladder.WriteText(&out) // a Builder never fails
	if l.dissect {
		fmt.Fprintf(&out, "\nThe first packet, field by field:\n\n%s", anatomy.Text(r.ladder.Steps[r.packets[0].step].Detail.Headers))
	}
	for _, block := range page.Below {
		writeBlock(&out, block)
	}
	challenge := r.challengeBlock()
	if !l.challenge.met(r) {
		challenge.Paragraphs = append(challenge.Paragraphs, fmt.Sprintf("Try it with --serve, or change %s with --set.", strings.Join(l.parameters(), ", ")))
	}
	writeBlock(&out, challenge)
	_, err := io.WriteString(w, out.String())
	return err
}

// writeBlock prints as much of a block as a terminal can show.
func writeBlock(out *strings.Builder, b ladder.Block) {
	if b.Title != "" {
		fmt.Fprintf(out, "\n%s\n", b.Title)
	}
	for _, text := range b.Paragraphs {
		fmt.Fprintf(out, "\n%s\n", strings.Join(ladder.Wrap(text, textWidth), "\n"))
	}
	if len(b.Items)+len(b.Terms)+len(b.Entries) > 0 {
		fmt.Fprintln(out)
	}
	item := func(text string) { fmt.Fprintf(out, "  %s\n", strings.Join(ladder.Wrap(text, textWidth-4), "\n    ")) }
	for _, text := range b.Items {
		item(text)
	}
	for _, term := range b.Terms {
		item(term.Name + ": " + term.Meaning)
	}
	for _, entry := range b.Entries {
		heading := entry.Title
		for _, fact := range entry.Facts {
			heading += ", " + fact.Text
		}
		item(heading + ": " + strings.Join(entry.Lines, ". "))
	}
}
