package timeline

import (
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/spelling"
)

// A run is a timeline with its log, and one process.
type run struct {
	Timeline
	log  finding.Log
	rail Rail
}

func newRun() *run {
	return &run{log: finding.Log{Output: io.Discard}, rail: Rail{Process: stack.Process{PID: 1 << 30, Name: "program"}}}
}

func (r *run) call(label string) *Step {
	return r.Add(nil, Step{Label: label, From: &r.rail, Stack: stack.In(r.rail.Process)})
}

// pass adds steps that all belong to one work request.
func (r *run) pass(steps int) {
	var last *Step
	for range steps {
		last = r.Add(last, Step{Label: "filler", From: &r.rail})
	}
}

func (r *run) report(severity finding.Severity, cause *Step, places ...finding.Place) {
	f, _ := r.log.Add(finding.Finding{Rule: finding.OutOfRange, Severity: severity, Sort: fmt.Sprint(r.count), What: "a mistake", Places: places})
	r.AddFinding(cause, &r.rail, f)
}

func (r *run) page(t *testing.T) string {
	var text strings.Builder
	require.NoError(t, r.WriteHTML(&text, []string{"program"}, &r.log))
	return text.String()
}

func heapInUse() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestALongRunTakesLittleMemoryAndMakesASmallPage(t *testing.T) {
	before := heapInUse()
	r := newRun()
	r.pass(200_000)
	for i := range 1000 {
		r.pass(200)
		r.report([]finding.Severity{finding.Error, finding.Warning, finding.Note}[i%3], nil)
	}
	assert.Less(t, heapInUse(), before+8<<20)
	assert.Less(t, len(r.page(t)), 6<<20)
}

func TestEachStepIsShownOrCounted(t *testing.T) {
	for _, steps := range []int{firstSteps + lastSteps, firstSteps + lastSteps + 1, 10_000} {
		r := newRun()
		for range steps {
			r.call("a call")
		}
		text, leftOut := r.page(t), steps-firstSteps-lastSteps
		assert.Equal(t, firstSteps+lastSteps, strings.Count(text, `<button id="step`))
		assert.Equal(t, leftOut > 0, strings.Contains(text, `class="skipped">`+spelling.Count(leftOut, "step")+" left out<"))
		assert.Equal(t, leftOut == 0, strings.Contains(text, "leaves out no step"))
	}
}

func TestAnErrorAfterManyWarningsKeepsItsStepsAndItsCalls(t *testing.T) {
	r := newRun()
	r.pass(5000)
	registration := r.Add(nil, Step{Label: "the registration", From: &r.rail, Stack: stack.In(r.rail.Process), Lasting: true})
	post := r.call("the post")
	for range 2 * mostSurrounded {
		r.pass(200)
		r.report(finding.Warning, nil)
	}
	r.pass(5000)
	r.call("long before")
	r.pass(stepsBefore)
	r.call("just before")
	r.report(finding.Error, post, finding.Place{Label: "posted at", Stack: post.Stack}, finding.Place{Label: "registered at", Stack: registration.Stack})
	r.call("just after")
	r.pass(stepsAfter)
	r.call("long after")
	r.pass(5000)
	r.call("the last call")
	r.pass(5000)

	text := r.page(t)
	for _, s := range []*Step{post, registration} {
		assert.True(t, strings.Contains(text, fmt.Sprintf(`<button id="%s"`, s.id())), s.Label)
		assert.Regexp(t, fmt.Sprintf(`<a href="#%s">\w+ at %s</a>`, s.id(), s.Label), text)
	}
	for label, want := range map[string]bool{"long before": false, "just before": true, "just after": true, "long after": false, "the last call": true} {
		assert.Equal(t, want, strings.Contains(text, ">"+label+"<"), label)
	}
}

func TestANoteIsShownOnlyIfTheProgramFailed(t *testing.T) {
	for _, failed := range []bool{false, true} {
		r := newRun()
		r.report(finding.Note, r.call("the post"))
		r.End(Ending{Failed: failed})
		assert.Equal(t, failed, strings.Contains(r.page(t), "note: out-of-range"))
	}
}
