// Package timeline draws a program's run as a ladder: its verbs, the packets that they became,
// their completions and the findings about them.
//
// A run may have millions of steps, so this file chooses those to keep as they come. At the end,
// rails.go gives each process a rail, and page.go writes the page.
package timeline

import (
	"iter"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

// What is kept. The findings are bounded by their log.
const (
	firstSteps = 1000
	lastSteps  = 1000
	// The first few findings of each severity keep the steps around them, and so does an interrupt.
	stepsBefore, stepsAfter = 80, 20
	mostSurrounded          = 20
	// A finding can lead back to any of this many control verbs, however many steps ago they were.
	lastControlVerbs = 4096
)

// A Timeline holds the steps of a run that its page will show. Its zero value is ready to use, and nil takes none.
type Timeline struct {
	mu           sync.Mutex
	count        int
	kept         []*Step // in no order
	keepUntil    int     // the number of a step
	latest       ring
	controlVerbs ring
	surrounded   map[finding.Severity]int
	processes    []*process // the first mostProcesses
	ending       Ending
	outstanding  []string
}

// Add adds a step, as the sequel of cause, which may be nil.
func (t *Timeline) Add(cause *Step, s Step) *Step {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.add(cause, &s)
}

func (t *Timeline) add(cause, s *Step) *Step {
	t.count++
	s.number = t.count
	if s.At.IsZero() {
		s.At = time.Now()
	}
	s.first = s
	if cause != nil {
		s.first = cause.first
	}
	t.latest.add(s, lastSteps)
	if s.Lasting {
		t.controlVerbs.add(s, lastControlVerbs)
	}
	if s.number <= max(firstSteps, t.keepUntil) {
		t.keep(s)
	}
	if s.Stack != nil {
		t.noteCall(s)
	}
	return s
}

// keep keeps a step, and the post that it came from.
func (t *Timeline) keep(s *Step) {
	for _, each := range []*Step{s, s.first} {
		if !each.kept {
			each.kept = true
			t.kept = append(t.kept, each)
		}
	}
}

// surround keeps the steps before and after this moment.
func (t *Timeline) surround() {
	for s := range t.latest.backward() {
		if t.count-s.number > stepsBefore {
			break
		}
		t.keep(s)
	}
	t.keepUntil = t.count + stepsAfter
}

// AddFinding adds a finding, and keeps the calls that it names.
func (t *Timeline) AddFinding(cause *Step, at *Rail, f *finding.Finding) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keep(t.add(cause, &Step{From: at, finding: identify(f)}))
	for _, place := range f.Places {
		if s := t.madeBy(place.Stack); s != nil {
			t.keep(s)
		}
	}
	if t.surrounded == nil {
		t.surrounded = map[finding.Severity]int{}
	}
	t.surrounded[f.Severity]++
	if t.surrounded[f.Severity] <= mostSurrounded {
		t.surround()
	}
}

// madeBy returns the step of a call, or nil. Each call has a Stack of its own.
func (t *Timeline) madeBy(call *stack.Stack) *Step {
	if call == nil {
		return nil
	}
	for _, r := range []*ring{&t.latest, &t.controlVerbs} {
		for s := range r.backward() {
			if s.first.Stack == call {
				return s.first
			}
		}
	}
	return nil
}

// Place puts the steps at r on another rail, including those that have been added.
func (t *Timeline) Place(r *Rail, to Rail) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*r = to
}

// A ring holds the latest steps.
type ring struct {
	steps []*Step
	added int
}

func (r *ring) add(s *Step, size int) {
	if len(r.steps) < size {
		r.steps = append(r.steps, nil)
	}
	r.steps[r.added%size] = s
	r.added++
}

func (r *ring) backward() iter.Seq[*Step] {
	return func(yield func(*Step) bool) {
		for age := range len(r.steps) {
			if !yield(r.steps[(r.added-1-age)%len(r.steps)]) {
				return
			}
		}
	}
}
