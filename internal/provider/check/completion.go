//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// A CQ is the record of an ibv_cq.
type CQ struct {
	checker *Checker
	device  *Device
	ring    *queue.Completions
	asked   uint32
	created *stack.Stack
	handle  uint32
	object  uint64 // its address in the program
	// An extended CQ shows its completions before it moves the ring's index, so each counts as polled at once.
	extended bool
	// announcesPolls is set once the preloaded library has told of one.
	announcesPolls bool

	waiting                 []completion // in the ring
	owedSends, owedReceives int          // posted, and not in the ring yet
	wakeups
}

type completion struct {
	qp    *QP
	post  *post
	after *ending // of its queue pair, if that came before its poll
}

const cqFix = "give ibv_create_cq an entry for each signalled send and each receive that can be outstanding at once"

// NewCQ begins the record of a completion queue.
func (c *Context) NewCQ(call Call, ring *queue.Completions, handle uint32, in abi.CQInit) *CQ {
	return &CQ{checker: c.checker, device: c.device, ring: ring, asked: in.Entries, created: call.stack, handle: handle, object: in.UserHandle}
}

// learnKind must wait until the CQ is used, because the same command makes both kinds.
func (cq *CQ) learnKind(site Site) {
	function, known := readField[uint64](site, startPoll, cq.object, cq.handle)
	cq.extended = cq.extended || !known || function != 0
}

// Sink returns where the engine is to push completions.
func (cq *CQ) Sink() work.Sink {
	if !cq.checker.Watching() {
		return cq.ring
	}
	return (*sink)(cq)
}

// Resized is told of ibv_resize_cq.
func (cq *CQ) Resized(call Call, asked uint32) {
	cq.checker.mu.Lock()
	defer cq.checker.mu.Unlock()
	cq.asked = asked
	cq.created = call.stack
}

type sink CQ

// Push implements work.Sink.
func (s *sink) Push(c *qp.Completion) bool {
	cq := (*CQ)(s)
	cq.checker.mu.Lock()
	defer cq.checker.mu.Unlock()
	cq.catchUp(false)
	q, p := cq.device.qps[c.QPN], new(post)
	switch {
	case q == nil:
	case c.Op >= qp.Recv:
		p = q.receives.complete(c.ID)
	case len(q.completing) > 0:
		p = q.completing[0]
		q.completing = q.completing[1:]
		q.completeSend(p)
	}
	tone := ladder.Plain
	endOfConnection := c.Status == qp.Flushed && c.Op >= qp.Recv
	if c.Status != qp.Success && !endOfConnection {
		tone = ladder.Fault
	}
	p.step = cq.checker.note(q, p.step, nil, tone, func() string { return fmt.Sprintf("completion: wr_id %d, %s", c.ID, statusName(c.Status)) })
	pushed := cq.ring.Push(c)
	if pushed {
		cq.pushed++
		cq.stirred = time.Now()
	}
	if pushed && !cq.extended {
		cq.waiting = append(cq.waiting, completion{qp: q, post: p})
	}
	return pushed
}

// completeSend comes just before the program can see a completion. If its poll will not be seen, this is the last look at the buffers.
func (q *QP) completeSend(last *post) {
	if last.signaled {
		q.owed--
		q.sendCQ.owedSends--
	}
	for _, p := range q.unpolled {
		if p.number > last.number {
			break
		}
		if !p.completed && !q.sendCQ.announcesPolls {
			q.checkContents(p)
		}
		p.completed = true
	}
	if q.sendCQ.extended {
		q.retire(last, false)
	}
}

// Polled is told that ibv_poll_cq is about to return completions.
func (cq *CQ) Polled(call Call) {
	cq.checker.mu.Lock()
	defer cq.checker.mu.Unlock()
	cq.announcesPolls = !cq.extended
	cq.stirred = time.Now()
	for _, c := range cq.waiting[:max(0, len(cq.waiting)-cq.ring.Len())] {
		cq.checker.note(c.qp, c.post.step, call.stack, ladder.Quiet, func() string { return fmt.Sprintf("ibv_poll_cq: wr_id %d", c.post.id) })
	}
	cq.catchUp(true)
}

// catchUp retires what the program has polled. Only with inPoll is it sure not to have acted on that yet.
func (cq *CQ) catchUp(inPoll bool) {
	for unpolled := cq.ring.Len(); len(cq.waiting) > unpolled; cq.waiting = cq.waiting[1:] {
		switch c := cq.waiting[0]; {
		case c.after != nil:
			c.reportStale()
		case c.qp != nil && c.post.op != qp.Recv:
			c.qp.retire(c.post, inPoll)
		}
	}
}

// checkRoom follows a post. A send completes whatever the peer does, and a receive only if the peer sends or the QP fails.
func (cq *CQ) checkRoom(q *QP, p *post, verb string) {
	certain := len(cq.waiting) + cq.owedSends
	possible, severity := certain+cq.owedReceives, finding.Warning
	if p.op != qp.Recv && certain > cq.ring.Depth() {
		severity = finding.Error
	}
	if possible <= int(cq.asked) || cq.checker.log.Repeat(finding.CQTooSmall, severity, "", p.stack) {
		return
	}
	cq.checker.report(q, p.step, finding.Finding{
		Rule: finding.CQTooSmall, Severity: severity, Fix: cqFix,
		What: fmt.Sprintf("%s: with %v, %d completions can be waiting in the CQ", verb, p, possible),
		Why: []string{fmt.Sprintf("the program asked for %d entries, and this device gave %d; if they come before it polls, the CQ overruns",
			cq.asked, cq.ring.Depth())},
		Places: []finding.Place{place("posted at", p.stack), place("CQ created at", cq.created)},
	})
}
