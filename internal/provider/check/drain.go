//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/qp"
)

// This file finds work that is lost when a queue pair is reset or destroyed. Most programs end that way on
// purpose, so the loss itself is a note, and becomes a warning only when the program carries on.

const drainFix = "move the QP to ERR, wait for IBV_EVENT_QP_LAST_WQE_REACHED if it has an SRQ, and poll until its CQs are empty; only then reset or destroy it"

// An ending is the reset or the destruction of a queue pair.
type ending struct {
	Call
	done string // one of the words below
}

const reset, destroyed = "reset", "destroyed"

func (e *ending) isReset() bool { return e.done == reset }

func (e *ending) place() finding.Place { return place(e.done+" at", e.stack) }

// checkDrained comes before the record forgets the queue pair's work.
func (q *QP) checkDrained(e *ending) {
	if !q.checker.Watching() || e.verb == "" {
		return
	}
	q.checkDiscarded(e)
	unpolledReceives := 0
	for _, cq := range q.cqs() {
		cq.catchUp(false)
		for i, c := range cq.waiting {
			if c.qp != q || c.after != nil {
				continue
			}
			cq.waiting[i].after = e
			if c.post.op == qp.Recv {
				unpolledReceives++
			}
		}
	}
	if q.receives.shared {
		q.checkSRQDrained(e, unpolledReceives)
	}
}

func (q *QP) checkDiscarded(e *ending) {
	found := func(severity finding.Severity, p *post, count int, noun, fix string) {
		q.checker.report(q, p.step, finding.Finding{
			Rule: finding.WorkDiscarded, Severity: severity, Sort: noun, Fix: fix,
			What:   fmt.Sprintf("%s: QP %v is %s with %s outstanding", e.verb, q.engine.Number(), e.done, spelling.Count(count, noun)),
			Why:    []string{fmt.Sprintf("no completion will ever come for them, not even a flush; the oldest is %v", p)},
			Places: []finding.Place{e.place(), place("posted at", p.stack)},
		})
	}
	if i := slices.IndexFunc(q.unpolled, func(p *post) bool { return p.signaled && !p.completed }); i >= 0 {
		severity := finding.Note
		if e.isReset() {
			severity = finding.Warning
		}
		found(severity, q.unpolled[i], q.owed, "signalled send", drainFix)
	}
	if r := q.receives; e.isReset() && r.owner == q && len(r.taken) > 0 {
		found(finding.Note, r.taken[0], len(r.taken), "receive", "post them again after the reset, or move the QP to ERR first to get them back")
	}
}

// checkSRQDrained looks for receives that the queue pair may have taken from its SRQ for good.
func (q *QP) checkSRQDrained(e *ending, unpolled int) {
	var why string
	switch {
	case unpolled > 0:
		why = fmt.Sprintf("the CQ holds %s of its receives that the program has not polled", spelling.Count(unpolled, "completion"))
	case q.requestsArrived > 0 && !q.failed && !q.stopped:
		why = "it was not in ERR, so a receive that it has taken for a message on its way gets no completion"
	default:
		return
	}
	f := finding.Finding{
		Rule: finding.NotDrained, Severity: finding.Note, Fix: drainFix,
		What:   fmt.Sprintf("%s: QP %v is %s with no drain, so its SRQ may never get those buffers back", e.verb, q.engine.Number(), e.done),
		Why:    []string{why},
		Places: []finding.Place{e.place(), place("SRQ created at", q.receives.created)},
	}
	if unpolled > 0 {
		q.checker.report(q, nil, f)
	}
	f.Severity = finding.Warning
	q.receives.undrained = &f
}

// checkCarriesOn follows each post to a receive queue.
func (r *Receives) checkCarriesOn() {
	if r.undrained != nil {
		r.checker.report(nil, nil, *r.undrained)
		r.undrained = nil
	}
}

// reportStale follows the poll of a completion that has outlived its queue pair's connection.
func (c completion) reportStale() {
	severity := finding.Warning
	if c.after.isReset() && !c.qp.connected {
		severity = finding.Note // emptying the CQ between a reset and the next connection is sound
	}
	c.qp.checker.report(c.qp, c.post.step, finding.Finding{
		Rule: finding.NotDrained, Severity: severity, Sort: "polled", Fix: drainFix,
		What:   fmt.Sprintf("ibv_poll_cq: the completion of %v is polled after its QP, %v, was %s", c.post, c.qp.engine.Number(), c.after.done),
		Why:    []string{"this device leaves such a completion in the CQ, where it may name what the program has freed; ConnectX removes it, so it never comes"},
		Places: []finding.Place{c.after.place(), place("posted at", c.post.stack)},
	})
}
