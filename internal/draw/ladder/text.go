package ladder

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A row of text fits 80 columns: the time, a rail, the span, a rail.
const (
	timeWidth = 12
	span      = 60
)

// WriteText draws the ladder for a terminal.
func (l *Ladder) WriteText(w io.Writer) error {
	text := NewText(w)
	if l.Left != "" { // otherwise the first step names them
		text.ends(l.Left, l.Right)
	}
	for _, step := range l.Steps {
		text.Step(step)
	}
	return text.Flush()
}

// Text draws a ladder row by row, for a conversation too long to keep.
type Text struct{ w *bufio.Writer }

// NewText returns a Text that writes to w. Call Flush at the end.
func NewText(w io.Writer) *Text { return &Text{bufio.NewWriter(w)} }

// ends names the rails for the steps that follow.
func (t *Text) ends(left, right string) {
	left = printable(left)
	right = printable(right)
	gap := max(2, span+2-width(left)-width(right))
	fmt.Fprintf(t.w, "%*s %s%*s%s\n", timeWidth, "", left, gap, "", right)
}

// Step draws one step.
func (t *Text) Step(s Step) {
	label := printable(s.Label)
	at := formatTime(s.Time)
	if s.Number != 0 {
		label = fmt.Sprintf("#%d %s", s.Number, label)
	}
	switch s.Kind {
	case renaming:
		fmt.Fprintln(t.w)
		t.ends(s.Label, s.Note)
		return
	case Heading, Skipped:
		fmt.Fprintln(t.w)
		for _, line := range Wrap(label, timeWidth+span+3) {
			fmt.Fprintln(t.w, line)
		}
	case Local:
		dot := "●"
		for _, line := range Wrap(label, span-4) {
			if s.From == Left {
				t.row(at, dot+align(" "+line, Left)+"│")
			} else {
				t.row(at, "│"+align(line+" ", Right)+dot)
			}
			at = ""
			dot = "│"
		}
	default:
		t.row(at, arrow(s.From, label, s.Kind))
	}
	for _, line := range Wrap(printable(s.Code), span-6) {
		t.row("", "│"+align("   "+line+"   ", s.From)+"│")
	}
	for _, line := range Wrap(printable(s.Note), span-6) {
		t.row("", "│"+align("   "+line, Left)+"│")
	}
}

// Flush writes what is buffered and returns the first error of any write.
func (t *Text) Flush() error { return t.w.Flush() }

func (t *Text) row(at, body string) { fmt.Fprintf(t.w, "%*s %s\n", timeWidth, at, body) }

func arrow(from Side, label string, kind Kind) string {
	toRight := ">"
	toLeft := "<"
	switch kind {
	case Lost:
		toRight = "X lost "
		toLeft = " lost X"
	case Missing:
		toRight = "? missing "
		toLeft = " missing ?"
	}
	shaft := strings.Repeat("─", max(1, span-width(label)-4-len(toRight)))
	if from == Left {
		return "├── " + label + " " + shaft + toRight + "│"
	}
	return "│" + toLeft + shaft + " " + label + " ──┤"
}

func align(s string, side Side) string {
	padding := strings.Repeat(" ", max(0, span-width(s)))
	if side == Left {
		return s + padding
	}
	return padding + s
}

func width(s string) int { return utf8.RuneCountInString(s) }

// printable keeps text that came from a peer or a file from steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, s)
}

// Wrap breaks text at spaces into lines of at most limit characters. A longer
// word gets a line to itself.
func Wrap(text string, limit int) []string {
	var lines []string
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && width(lines[last])+1+width(word) <= limit {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
