// Package finding collects what `gorxe run` has to say about a program: it counts repeats, and
// prints findings as they occur or when the program has failed (report.go), unless they are suppressed (suppress.go).
package finding

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

// A Log holds the findings of a run. Set its fields before any is added.
type Log struct {
	Checking     bool // print each finding as it occurs
	Off          []Rule
	Suppressions []*Suppression
	Output       io.Writer

	mu           sync.Mutex
	findings     []*Finding
	byStack      map[key[stack.Key]]*Finding
	leftOut      int
	errorLeftOut bool
	suppressed   atomic.Int64 // those of the findings that are known to be
	opened       bool

	// Looking up a line can take seconds, and the engine must not wait for that. So each
	// finding is printed by a goroutine, which waits for the one before.
	lastPrint chan struct{}
	printed   map[key[string]]bool
}

type key[Where comparable] struct {
	rule     Rule
	severity Severity
	sort     string
	where    Where
	stacks   uint64 // a hash of all of them, if the rule has suppressions
}

func keyOf[Where comparable](f *Finding, where Where) key[Where] {
	return key[Where]{rule: f.Rule, severity: f.Severity, sort: f.Sort, where: where}
}

// The findings that are kept, without and with those that are suppressed.
const (
	mostFindings       = 1000
	mostWithSuppressed = 20_000
)

// Repeat counts a finding that has been added before, and reports whether it has or is turned off.
// That spares the caller its text. If the rule has suppressions, the origin is not enough to tell, and Add counts it.
func (l *Log) Repeat(rule Rule, severity Severity, sort string, origin *stack.Stack) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.byStack[key[stack.Key]{rule: rule, severity: severity, sort: sort, where: origin.Key()}]
	if first != nil {
		first.Count++
		first.addProcess(origin.Process())
	}
	return first != nil || slices.Contains(l.Off, rule)
}

// Add counts f, and returns the finding that stands for it and whether that is new. It returns nil if none does.
func (l *Log) Add(f Finding) (_ *Finding, isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.Off, f.Rule) {
		return nil, false
	}
	if l.byStack == nil {
		l.byStack = map[key[stack.Key]]*Finding{}
		l.printed = map[key[string]]bool{}
	}
	origin := Origin(f.Places)
	f.Count = 1
	if p := origin.Process(); p.PID != 0 {
		f.Processes = []stack.Process{p}
	}
	k := keyOf(&f, origin.Key())
	if l.mayBeSuppressed(f.Rule) {
		k.stacks = hashStacks(f.Places)
	}
	if first := l.byStack[k]; first != nil {
		first.absorb(&f)
		return first, false
	}
	if len(l.findings)-int(l.suppressed.Load()) >= mostFindings || len(l.findings) >= mostWithSuppressed {
		l.leftOut++
		l.errorLeftOut = l.errorLeftOut || f.Severity == Error
		return nil, false
	}
	f.suppression = sync.OnceValue(func() *Suppression { return l.suppressionOf(f.Rule, f.Places) })
	l.findings = append(l.findings, &f)
	l.byStack[k] = &f
	if l.Checking {
		l.printSoon(f)
	}
	return &f, true
}

func (l *Log) printSoon(f Finding) {
	previous, done := l.lastPrint, make(chan struct{})
	l.lastPrint = done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		if f.suppression() != nil || f.Severity == Note {
			return
		}
		if k := keyOf(&f, f.location()); !l.printed[k] {
			l.printed[k] = true
			l.print(&f)
		}
	}()
}

// AddFlush counts a request that was flushed because of f.
func (l *Log) AddFlush(f *Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.Flushed++
}

// NoteOpened records that the program has opened a device.
func (l *Log) NoteOpened() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opened = true
}

// Opened reports whether it has.
func (l *Log) Opened() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.opened
}

// HasErrors reports whether any finding is an error that is not suppressed.
func (l *Log) HasErrors() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasErrors()
}

// HasCause reports whether some finding may be why the program failed: an error, a call that failed, or an injected fault.
func (l *Log) HasCause() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasErrors() || slices.ContainsFunc(l.findings, func(f *Finding) bool {
		return f.Rule == VerbFailed || f.Rule == CMFailed || f.Rule == Injected
	})
}

func (l *Log) hasErrors() bool {
	return l.errorLeftOut || slices.ContainsFunc(l.findings, func(f *Finding) bool { return f.Severity == Error && f.suppression() == nil })
}

// Shown returns copies of the findings that the user should see, once the program has ended.
func (l *Log) Shown(failed bool) []*Finding {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shown(failed)
}

// shown returns copies of the findings that the user should see, with one for each line of the source
// however it was reached. Notes count only for a failure that no error explains.
func (l *Log) shown(failed bool) []*Finding {
	withNotes := failed && !l.hasErrors()
	return l.merged(func(f *Finding) bool { return (f.Severity != Note || withNotes) && f.suppression() == nil })
}

// hidden returns the errors and warnings that were suppressed, in the same way.
func (l *Log) hidden() []*Finding {
	return l.merged(func(f *Finding) bool { return f.Severity != Note && f.suppression() != nil })
}

func (l *Log) merged(wanted func(*Finding) bool) (list []*Finding) {
	byPlace := map[key[string]]*Finding{}
	for _, f := range l.findings {
		if !wanted(f) {
			continue
		}
		k := keyOf(f, f.location())
		if first := byPlace[k]; first != nil {
			first.absorb(f)
		} else {
			byPlace[k] = new(*f)
			list = append(list, byPlace[k])
		}
	}
	return list
}
