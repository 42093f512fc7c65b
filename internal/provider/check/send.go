//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// The way of a send:
//  1. Posted reads it from the ring while its thread waits, and only then lets the engine see it.
//  2. start gives it its PSNs (packets.go).
//  3. Pop sees the engine finish with it. If it is to have a completion, Push sees that (completion.go).
//  4. retire sees the program poll that completion or a later one. A NIC frees its slot only now.

// A post is a work request. Where none is known, a blank one stands in.
type post struct {
	id      uint64
	op      qp.Op
	length  uint64
	stack   *stack.Stack
	step    *timeline.Step // the latest that belongs to it
	buffers []buffer
	cause   *finding.Finding // of its failure, if that was plain at the post
	ah      uint32           // of a datagram

	number           uint64 // in its queue
	signaled, failed bool
	completed        bool
	requestsArrived  uint64 // at its QP, before it was posted
	first            packet.PSN
	packets          int
	waited           time.Duration
	postedAt         time.Time // of a receive, if its call was seen
	contents
}

func (p *post) String() string { return describe(p.id, p.op, p.length) }

// sends is what a queue pair knows of its send queue. It is empty unless the checker is watching.
type sends struct {
	ring    *queue.Send
	visible atomic.Int32 // len(queued), for the engine
	posts   uint64
	fence   uint64 // the number of the latest request with a fence

	queued     []*post // that the engine has not finished with
	started    int     // of those
	sent       []*post // the latest few that it has
	completing []*post // whose completions are about to be pushed
	unpolled   []*post // that hold a slot on a NIC
	fetches    []fetch // among those, since the fence
	byBuffer   map[buffer]*post
	owed       int // signalled, and not yet in the CQ
}

func (q *QP) oldest() *post {
	if len(q.queued) == 0 {
		return new(post)
	}
	return q.queued[0]
}

func (q *QP) nextToStart() *post {
	if q.started == len(q.queued) {
		return new(post)
	}
	return q.queued[q.started]
}

// startedAt returns the request that a PSN belongs to.
func (q *QP) startedAt(psn packet.PSN) *post {
	for _, list := range [][]*post{q.queued[:q.started], q.sent} {
		for _, p := range slices.Backward(list) {
			if n := psn.Sub(p.first); n >= 0 && n < p.packets {
				return p
			}
		}
	}
	return new(post)
}

// WatchSends returns the queue that the engine is to use for ring.
func (q *QP) WatchSends(ring *queue.Send) work.SendQueue {
	if !q.checker.Watching() {
		return ring
	}
	q.ring = ring
	q.byBuffer = map[buffer]*post{}
	return (*sendQueue)(q)
}

type sendQueue QP

// At implements work.SendQueue.
func (s *sendQueue) At(n int) *work.Send {
	if n >= int(s.visible.Load()) {
		return nil
	}
	return s.ring.At(n)
}

// Pop implements work.SendQueue.
func (s *sendQueue) Pop() {
	q := (*QP)(s)
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	p := q.queued[0]
	q.queued = q.queued[1:]
	q.started = max(0, q.started-1)
	q.visible.Add(-1)
	q.ring.Pop()
	if q.engine.State() == qp.Reset {
		return
	}
	const remembered = 256
	q.sent = append(q.sent[max(0, len(q.sent)-remembered):], p)
	if p.signaled || p.failed {
		q.completing = append(q.completing, p)
	}
	if !p.failed {
		q.checkSuccess(p)
	}
}

func (q *QP) checkSuccess(p *post) {
	if p.waited > 0 {
		q.checker.report(q, p.step, finding.Finding{
			Rule: finding.RNRRetry, Severity: finding.Warning, Lost: p.waited, Fix: receiveFix,
			What:   fmt.Sprintf("ibv_post_send: %v got through only by RNR retries", p),
			Why:    []string{fmt.Sprintf("%v had no receive posted when it first came", q.peer)},
			Places: []finding.Place{place("posted at", p.stack)},
		})
	}
	if peer := q.partner(); q.takenForDuplicate && peer != nil && p.packets > 0 && p.first.Sub(packet.PSN(peer.given.RecvPSN)) < 0 {
		f := q.wrongPSN(peer)
		f.What = fmt.Sprintf("ibv_post_send: %v ended in IBV_WC_SUCCESS, but the peer took it for a duplicate and threw it away", p)
		f.Places = append([]finding.Place{place("posted at", p.stack)}, f.Places...)
		q.checker.report(q, p.step, f)
	}
	q.takenForDuplicate = false
}

// Posted is told that the program has rung the doorbell.
func (q *QP) Posted(call Call) {
	if !q.checker.Watching() {
		return
	}
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	for wr := q.ring.Peek(len(q.queued)); wr != nil; wr = q.ring.Peek(len(q.queued)) {
		q.posts++
		p := &post{
			id: wr.ID, op: wr.Op, length: incident.Length(wr), stack: call.stack, number: q.posts, buffers: q.device.buffersOf(wr.SGEs),
			signaled: q.signalAll || wr.Flags&qp.Signaled != 0, requestsArrived: q.requestsArrived,
		}
		p.step = q.checker.note(q, nil, p.stack, ladder.Plain, func() string { return "ibv_post_send: " + p.String() })
		if !work.TraitsOf(wr.Op).Fetches {
			p.contents = q.checker.readContents(p.buffers)
		}
		// The buffer is read first: whatever another thread has polled by then must count as polled.
		q.sendCQ.catchUp(false)
		q.queued = append(q.queued, p)
		q.unpolled = append(q.unpolled, p)
		if p.signaled {
			q.owed++
			q.sendCQ.owedSends++
			q.sendCQ.checkRoom(q, p, "ibv_post_send")
		}
		if wr.Flags&qp.Fence != 0 {
			q.fence = p.number
		}
		if q.qpType == qp.UD {
			p.ah = q.ring.PeekedAH()
			q.checkAH(p)
		}
		q.checkFence(p, wr)
		q.checkReuse(p)
		q.checkOwner(call, p)
		q.checkSlots(p, wr)
		q.checkReads(p)
	}
	q.visible.Store(int32(len(q.queued)))
}

// checkOwner looks for a child that posts its parent's memory.
func (q *QP) checkOwner(call Call, p *post) {
	for _, b := range p.buffers {
		if pid := q.checker.pidOf(call.site.Thread, b.region.pid); pid != b.region.pid && pid != 0 && !q.checker.sameContents(b, pid) {
			q.checker.report(q, p.step, finding.Finding{
				Rule: finding.UsedAfterFork, Severity: finding.Error,
				What:   fmt.Sprintf("ibv_post_send: process %d posts %v, whose region process %d registered", pid, p, b.region.pid),
				Why:    []string{"the device uses the memory of that process, which no longer holds the same bytes"},
				Fix:    "call ibv_open_device and ibv_reg_mr after fork, in the process that posts",
				Places: []finding.Place{place("posted at", p.stack), place("registered at", b.region.registered)},
			})
		}
	}
}

func (q *QP) checkSlots(p *post, wr *work.Send) {
	const verb = "ibv_post_send"
	q.checkLimit(messageLimit, verb, "the length", p.length, p.stack)
	q.checker.checkEmptySGE(q, p, verb, wr.SGEs)
	if wr.IsInline {
		q.checker.checkAsked(q, p, verb, "max_inline_data", len(wr.Inline), q.asked.Inline, q.granted.Inline, q.created)
	} else {
		q.checker.checkAsked(q, p, verb, "max_send_sge", len(wr.SGEs), q.asked.SendSGE, q.granted.SendSGE, q.created)
	}
	if len(q.unpolled) <= int(q.granted.SendWR) {
		q.checker.checkAsked(q, p, verb, "max_send_wr", len(q.unpolled), q.asked.SendWR, q.granted.SendWR, q.created)
		return
	}
	if !q.checker.log.Repeat(finding.SendQueueOverflow, finding.Error, "", p.stack) {
		q.checker.report(q, p.step, finding.Finding{
			Rule: finding.SendQueueOverflow, Severity: finding.Error,
			What: fmt.Sprintf("ibv_post_send: %v would fail with ENOMEM on a NIC", p),
			Why: []string{
				fmt.Sprintf("the send queue has %s, and as many requests have been posted since the last whose completion was polled", spelling.Count(q.granted.SendWR, "slot")),
				"a NIC frees a slot only when the program polls the completion of that request or of a later one",
			},
			Fix:    fmt.Sprintf("set IBV_SEND_SIGNALED on at least one request in %d, and poll its completion before posting beyond it", max(1, q.asked.SendWR)),
			Places: []finding.Place{place("posted at", p.stack), place("QP created at", q.created)},
		})
	}
	q.retire(q.unpolled[0], false)
}

// checkReads counts the READs and atomics that a NIC could have in flight, if the peer allows fewer than this end.
func (q *QP) checkReads(p *post) {
	peer := q.partner()
	if peer == nil || !work.TraitsOf(p.op).Fetches {
		return
	}
	allowed, reads := peer.given.MaxDestReadAtomic, 0
	if allowed == 0 || q.given.MaxReadAtomic <= allowed {
		return // with none allowed, the request fails here too
	}
	for _, earlier := range q.unpolled {
		if earlier.number >= q.fence && work.TraitsOf(earlier.op).Fetches {
			reads++
		}
	}
	if reads > int(allowed) {
		q.checker.report(q, p.step, finding.Finding{
			Rule: finding.ReadDepth, Severity: finding.Error, Fix: depthFix,
			What:   fmt.Sprintf("ibv_post_send: with %v, %d READs and atomics can be in flight", p, min(reads, int(q.given.MaxReadAtomic))),
			Why:    []string{fmt.Sprintf("max_rd_atomic is %d, but the max_dest_rd_atomic of %v is %d", q.given.MaxReadAtomic, q.peer, allowed)},
			Places: []finding.Place{place("posted at", p.stack), place("one set at", q.rts), place("the other at", peer.rtr)},
		})
	}
}

// retire frees the slots up to that of last. With compare, the program cannot yet have seen that it may reuse their buffers.
func (q *QP) retire(last *post, compare bool) {
	for len(q.unpolled) > 0 && q.unpolled[0].number <= last.number {
		p := q.unpolled[0]
		q.unpolled = q.unpolled[1:]
		if compare {
			q.checkContents(p)
		}
		if len(p.buffers) > 0 && q.byBuffer[p.buffers[0]] == p {
			delete(q.byBuffer, p.buffers[0])
		}
	}
}

// forgetSends follows a reset, in which the engine has popped every request.
func (q *QP) forgetSends() {
	q.sendCQ.owedSends -= q.owed
	q.sent = nil
	q.completing = nil
	q.unpolled = nil
	q.owed = 0
	q.fetches = nil
	clear(q.byBuffer)
}
