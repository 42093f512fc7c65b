//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/status"
)

// This file explains a program that sleeps on a completion channel while completions wait. Package status says what
// waits; the record adds whether any of it has raised an event, how long it has lain there, and the places.

// wakeups is what the record of a CQ knows of its channel. It is empty unless the checker is watching.
type wakeups struct {
	armedAt       *stack.Stack
	everArmed     bool
	solicitedOnly bool
	pushed        int       // completions, in all
	lastEvent     int       // the value of pushed at the latest event
	stirred       time.Time // by a completion, a poll or ibv_req_notify_cq
}

// neglect is how long a CQ must lie still before its completions count as overlooked.
const neglect = 250 * time.Millisecond

// HasChannel is told of a CQ that has a completion channel, and of its number in a status report.
func (cq *CQ) HasChannel(number uint32) {
	if cq.checker.Watching() {
		cq.checker.mu.Lock()
		defer cq.checker.mu.Unlock()
		cq.checker.wakers[number] = cq
	}
}

// Notifier returns what the engine is to call in place of notify.
func (cq *CQ) Notifier(notify func()) func() {
	if !cq.checker.Watching() {
		return notify
	}
	return func() {
		cq.checker.mu.Lock()
		cq.lastEvent = cq.pushed
		cq.checker.mu.Unlock()
		notify()
	}
}

// Armed is told of ibv_req_notify_cq.
func (cq *CQ) Armed(call Call, solicitedOnly bool) {
	if !cq.checker.Watching() {
		return
	}
	cq.checker.mu.Lock()
	defer cq.checker.mu.Unlock()
	cq.armedAt = call.stack
	cq.everArmed = true
	cq.solicitedOnly = solicitedOnly
	cq.stirred = time.Now()
}

// Destroyed is told how the CQ was at its end. What that shows is kept for ExplainFailure.
func (cq *CQ) Destroyed(last status.CQ) {
	const most = 100
	c := cq.checker
	if !c.Watching() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.hangs) < most {
		c.lookForLostWakeup(last)
	}
	delete(c.wakers, last.Number)
}

// ExplainFailure is told what is waiting when the run is interrupted, or has failed.
func (c *Checker) ExplainFailure(now *status.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range now.Processes {
		for _, cq := range p.CQs {
			c.lookForLostWakeup(cq)
		}
	}
	for _, f := range c.hangs {
		c.report(nil, nil, f)
	}
	c.hangs = nil
	c.explainBareIDs()
}

func (c *Checker) lookForLostWakeup(now status.CQ) {
	cq := c.wakers[now.Number]
	if cq == nil || now.Unpolled == 0 || time.Since(cq.stirred) < neglect {
		return
	}
	if announced := cq.lastEvent > cq.pushed-now.Unpolled; announced && !now.Armed {
		return // the program has had its event, or has it coming
	}
	delete(c.wakers, now.Number)
	f := finding.Finding{
		Rule: finding.LostWakeup, Severity: finding.Warning, What: now.Neglect(),
		Why:    []string{fmt.Sprintf("nothing has happened on the CQ for %v, and ibv_get_cq_event will not return for these", time.Since(cq.stirred).Round(100*time.Millisecond))},
		Fix:    "before each wait, call ibv_req_notify_cq, and then poll again until the CQ is empty",
		Places: []finding.Place{place("last armed at", cq.armedAt), place("CQ created at", cq.created)},
	}
	switch {
	case !cq.everArmed: // libraries give a channel to a CQ that they only poll
		f.Severity = finding.Note
		f.Why = append(f.Why, "it has a completion channel, but has never been armed")
	case !now.Armed:
		f.Why = append(f.Why, "ibv_req_notify_cq asks for one event, and the CQ was not armed again after that came")
	case cq.solicitedOnly:
		f.Severity = finding.Note
		f.Why = append(f.Why, "it is armed for solicited completions only")
	}
	c.hangs = append(c.hangs, f)
}
