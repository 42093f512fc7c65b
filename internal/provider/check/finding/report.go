package finding

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/spelling"
)

func (l *Log) print(f *Finding) {
	fmt.Fprintf(l.Output, "gorxe: %s [%s]%s: %s\n", f.Severity, f.Rule, repeats(f), strings.Join(f.Lines(), "\n  "))
}

func repeats(f *Finding) string {
	if f.Count == 1 {
		return ""
	}
	return fmt.Sprintf(", %d times", f.Count)
}

// Conclude prints what is left to say once the program has ended.
func (l *Log) Conclude(failed bool) {
	if !failed && !l.Checking {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastPrint != nil {
		<-l.lastPrint
	}
	shown := l.shown(failed)
	switch {
	case l.Checking:
		l.explain(slices.DeleteFunc(slices.Clone(shown), func(f *Finding) bool { return f.Severity != Note }))
		l.summarize(shown)
	case len(shown) > 0:
		fmt.Fprintln(l.Output, "gorxe: the program failed or was interrupted, and this may be why:")
		l.explain(shown)
		fmt.Fprintln(l.Output, "gorxe: `gorxe run --check` names the place of each post and registration, and looks for more")
	}
}

// explain prints the few most telling findings. The first error is the likeliest cause of the others.
// Short of an error, the last thing that went wrong is the likeliest to have ended the program.
func (l *Log) explain(findings []*Finding) {
	const few = 3
	if l.hasErrors() {
		findings = slices.DeleteFunc(findings, func(f *Finding) bool { return f.Severity != Error })
	} else {
		slices.Reverse(findings)
		slices.SortStableFunc(findings, func(a, b *Finding) int { return cmp.Compare(rank(a), rank(b)) })
	}
	for _, f := range findings[:min(few, len(findings))] {
		l.print(f)
	}
}

func rank(f *Finding) int { return slices.Index([]Severity{Error, Warning, Note}, f.Severity) }

func (l *Log) summarize(findings []*Finding) {
	counts := map[Severity]int{}
	for _, f := range findings {
		counts[f.Severity]++
	}
	hidden := l.hidden()
	total := fmt.Sprintf("gorxe: --check found %s and %s", spelling.Count(counts[Error], "error"), spelling.Count(counts[Warning], "warning"))
	if len(l.Suppressions) > 0 {
		total += fmt.Sprintf("; %d suppressed", len(hidden))
	}
	fmt.Fprintln(l.Output, total)
	for _, f := range findings {
		if f.Severity != Note {
			fmt.Fprintf(l.Output, "  %s %s\n", f.Severity, f.brief())
		}
	}
	for _, f := range hidden {
		fmt.Fprintf(l.Output, "  suppressed by %s %s\n", strings.Map(printable, f.suppression().source), f.brief())
	}
	if l.leftOut > 0 {
		fmt.Fprintf(l.Output, "  and %d more, beyond the %d that are kept\n", l.leftOut, mostFindings)
	}
}

// brief returns the finding as the summary has it.
func (f *Finding) brief() string {
	line := fmt.Sprintf("[%s]%s", f.Rule, repeats(f))
	if f.Lost > 0 {
		line += fmt.Sprintf(", %v lost", f.Lost)
	}
	if f.Flushed > 0 {
		line += ", " + spelling.Count(f.Flushed, "request") + " flushed"
	}
	if len(f.Processes) > 0 {
		line += ", in process " + f.processes()
	}
	if location := f.location(); location != "" {
		line += ": " + strings.Map(printable, location)
	}
	return line
}

// WriteReport writes the findings as JSON.
func (l *Log) WriteReport(w io.Writer, failed bool) error {
	type entry struct {
		Rule      Rule            `json:"rule"`
		Severity  Severity        `json:"severity"`
		Message   string          `json:"message"`
		Location  string          `json:"location"`
		Count     int             `json:"count"`
		Processes []stack.Process `json:"processes"`
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := []entry{}
	for _, f := range l.shown(failed) {
		entries = append(entries, entry{f.Rule, f.Severity, strings.Join(f.Lines(), "\n"), f.location(), f.Count, append([]stack.Process{}, f.Processes...)})
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Findings   []entry `json:"findings"`
		Suppressed int     `json:"suppressed"`
	}{entries, len(l.hidden())})
}
