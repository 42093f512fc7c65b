package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/spelling"
)

// A Finding is one mistake, however often it is made.
type Finding struct {
	Rule     Rule
	Severity Severity
	// Sort keeps apart findings of one rule at one place, or at places that are not known.
	Sort string

	What   string   // one line: the verb, and what became of it
	Why    []string // with the numbers
	Fix    string
	Places []Place // the first that is known is the finding's location
	// Processes are those that made the mistake, in order. Log.Add puts the process of the location first, if that is known.
	Processes []stack.Process

	Count   int
	Flushed int           // requests that were flushed because of it
	Lost    time.Duration // in waits, over all repeats

	suppression func() *Suppression // slow the first time; it returns nil if none matches
}

// A Place is a call that bears on a finding.
type Place struct {
	Label string // such as "posted at"
	Stack *stack.Stack
}

// Origin returns the first place that is known, or else the first whose process is, or nil.
func Origin(places []Place) (origin *stack.Stack) {
	for _, p := range places {
		if p.Stack.HasCalls() {
			return p.Stack
		}
		origin = cmp.Or(origin, p.Stack)
	}
	return origin
}

// mostProcesses bounds those that a finding keeps.
const mostProcesses = 1000

// absorb counts a repeat of f.
func (f *Finding) absorb(repeat *Finding) {
	f.Count += repeat.Count
	f.Lost += repeat.Lost
	f.Flushed += repeat.Flushed
	for _, p := range repeat.Processes {
		f.addProcess(p)
	}
}

func (f *Finding) addProcess(p stack.Process) {
	if p.PID != 0 && len(f.Processes) < mostProcesses && !slices.Contains(f.Processes, p) {
		f.Processes = append(slices.Clip(f.Processes), p) // copies of f share the old list
	}
}

// processes names the first few, as in `41 "server", 42 "client"`.
func (f *Finding) processes() string {
	const few = 4
	var names []string
	for _, p := range f.Processes[:min(few, len(f.Processes))] {
		names = append(names, p.String())
	}
	if len(f.Processes) > few {
		names = append(names, "and others")
	}
	return strings.Join(names, ", ")
}

func (f *Finding) location() string { return Origin(f.Places).Location() }

// Lines returns the text of the finding, without its rule.
func (f *Finding) Lines() []string {
	lines := append([]string{f.What}, f.Why...)
	if f.Lost > 0 {
		lines = append(lines, fmt.Sprintf("the waits took %v in all", f.Lost))
	}
	if f.Flushed > 0 {
		lines = append(lines, fmt.Sprintf("%s then ended in IBV_WC_WR_FLUSH_ERR because of this", spelling.Count(f.Flushed, "other request")))
	}
	if f.Fix != "" {
		lines = append(lines, "fix: "+f.Fix)
	}
	labelled := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("%-17s %s", label, strings.Map(printable, text)))
		}
	}
	for _, p := range f.Places {
		where, process := p.Stack.String(), p.Stack.Process()
		if where != "" && len(f.Processes) > 0 && process.PID != f.Processes[0].PID {
			where += fmt.Sprintf(", in process %v", process)
		}
		labelled(p.Label, where)
	}
	labelled("in process", f.processes())
	return lines
}

// printable keeps a program's names from steering the terminal.
func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return '?'
}
