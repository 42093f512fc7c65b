//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Context is the record of an ibv_context.
type Context struct {
	checker    *Checker
	device     *Device
	pid        int
	process    stack.Process // that opened it
	lastCaller int           // the process; 0 unless the checker is watching
	opened     *stack.Stack
	ownQPs     map[*QP]bool
	queried    bool // by the program or by librdmacm, which may have fitted itself to the limits
	probed     bool // it has had a QP refused, so it may have found them by trial
}

// Open is told of ibv_open_device.
func (d *Device) Open(call Call) *Context {
	d.checker.log.NoteOpened()
	c := &Context{checker: d.checker, device: d, process: processOf(call.site.Thread), ownQPs: map[*QP]bool{}}
	if d.checker.Watching() {
		c.pid = c.process.PID
		c.opened = d.checker.walk(call.site, true)
		d.checker.noteOpener(c.pid)
	}
	return c
}

// CheckCaller looks for a call from another process than the one that opened the context.
func (c *Context) CheckCaller(call Call) {
	if !c.checker.Watching() {
		return
	}
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	pid := c.checker.pidOf(call.site.Thread, c.pid)
	c.lastCaller = pid
	if pid != c.pid && pid != 0 {
		c.checker.report(nil, nil, finding.Finding{
			Rule: finding.UsedAfterFork, Severity: finding.Warning,
			What:   fmt.Sprintf("%s: process %d uses a context that process %d opened", call.verb, pid, c.pid),
			Why:    []string{"a child has its own copy of the library's record of each queue, and its parent's regions still mean the parent's memory"},
			Fix:    "call ibv_open_device after fork, in the process that uses it",
			Places: []finding.Place{place("called at", call.stack), place("opened at", c.opened)},
		})
	}
}

// An endpoint names a queue pair anywhere.
type endpoint struct {
	addr netip.Addr
	qpn  packet.QPN
}

func (e endpoint) String() string { return fmt.Sprintf("QP %v at %v", e.qpn, e.addr) }

// A QP is the record of an ibv_qp.
type QP struct {
	checker        *Checker
	device         *Device
	context        *Context
	engine         *engine.QP
	order          int // of creation
	qpType         qp.Type
	signalAll      bool
	asked, granted abi.QPCaps
	sendCQ, recvCQ *CQ
	receives       *Receives
	rail           *timeline.Rail

	created, destroyedAt *stack.Stack
	left                 endpoint // the peer that it had until resetAt
	resetAt              *stack.Stack
	connection
	sends
}

// A connection is what a reset takes from a queue pair.
type connection struct {
	given             abi.QPAttr // as the program set them: the PSNs are the first
	peer              endpoint
	connected         bool
	misfits           bool // the link cannot carry its path MTU
	accessSet, rtr    *stack.Stack
	rts, stoppedAt    *stack.Stack
	cause             *finding.Finding // of its failure
	failed            bool
	stopped           bool             // the program has moved it to ERR
	refusal           *finding.Finding // of a request from the run, not yet reported
	refusedPost       *stack.Stack
	requestsArrived   uint64
	takenForDuplicate bool // its first request was
	traffic
}

// cqs returns its one or two CQs.
func (q *QP) cqs() []*CQ { return slices.Compact([]*CQ{q.sendCQ, q.recvCQ}) }

func (q *QP) self() endpoint { return endpoint{q.device.addr, q.engine.Number()} }

// find returns the queue pair at an endpoint, if it is in the run.
func (c *Checker) find(e endpoint) *QP {
	if d := c.devices[e.addr]; d != nil {
		return d.qps[e.qpn]
	}
	return nil
}

// partner returns the queue pair's peer, if that is in the run and is connected to it in turn.
func (q *QP) partner() *QP {
	if peer := q.checker.find(q.peer); q.connected && peer != nil && peer.connected && peer.peer == q.self() {
		return peer
	}
	return nil
}

// NewQP begins the record of a queue pair that the engine is about to make.
func (c *Context) NewQP(call Call, in abi.QPInit, granted abi.QPCaps, sendCQ, recvCQ *CQ, receives *Receives) *QP {
	if c.checker.Watching() {
		c.checker.mu.Lock()
		defer c.checker.mu.Unlock()
		sendCQ.learnKind(call.site)
		recvCQ.learnKind(call.site)
	}
	return &QP{
		checker: c.checker, device: c.device, context: c, rail: &timeline.Rail{Process: c.process},
		qpType: qp.Type(in.Type), signalAll: in.SignalAll != 0, asked: in.Caps, granted: granted,
		sendCQ: sendCQ, recvCQ: recvCQ, receives: receives, created: call.stack,
	}
}

// Created is told that the engine has made it.
func (q *QP) Created(e *engine.QP) {
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	q.checker.lastQP++
	q.engine = e
	q.order = q.checker.lastQP
	q.device.qps[e.Number()] = q
	q.context.ownQPs[q] = true
	if !q.receives.shared {
		q.receives.owner = q
	}
}

// Modifying is told of ibv_modify_qp before the engine is, since a flush happens inside the call.
func (q *QP) Modifying(call Call, in abi.ModifyQP) {
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	if qp.AttrMask(in.Mask) == qp.AttrState && qp.State(in.State) == qp.Error && q.engine.State() != qp.Reset {
		q.stopped = true
		q.stoppedAt = call.stack
	}
}

// Modified is told that it has succeeded.
func (q *QP) Modified(call Call, in abi.ModifyQP) {
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	has := func(bits qp.AttrMask) bool { return qp.AttrMask(in.Mask)&bits != 0 }
	if has(qp.AttrState) {
		call.did("QP %v to %v", q.engine.Number(), qp.State(in.State))
	}
	if has(qp.AttrState) && qp.State(in.State) == qp.Reset {
		if q.connected {
			q.left = q.peer
			q.resetAt = call.stack
		}
		q.checkDrained(&ending{call, reset})
		q.forgetConnection()
		q.connection = connection{}
		return
	}
	if has(qp.AttrAccess | qp.AttrQKey) {
		q.accessSet = call.stack
	}
	if has(qp.AttrDestQPN) {
		q.connect(call, in)
	}
	if has(qp.AttrResponderDepth) {
		q.given.MaxDestReadAtomic = in.MaxDestReadAtomic
	}
	if has(qp.AttrInitiatorDepth) {
		q.given.MaxReadAtomic = in.MaxReadAtomic
	}
	if has(qp.AttrSendPSN) {
		q.given.SendPSN = in.SendPSN & uint32(packet.MaxPSN)
		q.rts = call.stack
		q.checkLimits(call)
	}
}

func (q *QP) connect(call Call, in abi.ModifyQP) {
	q.peer = endpoint{netip.AddrFrom16(in.Dest.DGID).Unmap(), packet.QPN(in.DestQPN) & packet.MulticastQPN}
	q.given.RecvPSN = in.RecvPSN & uint32(packet.MaxPSN)
	q.given.PathMTU = in.PathMTU
	q.connected = true
	q.rtr = call.stack
	q.device.byPeer[q.peer] = q
}

func (q *QP) forgetConnection() {
	q.reportRefusal()
	q.forgetSends()
	q.receives.forget(q)
	if q.device.byPeer[q.peer] == q {
		delete(q.device.byPeer, q.peer)
	}
}

// Destroyed is told that the queue pair has gone. With its process, call is the zero Call.
func (q *QP) Destroyed(call Call) {
	q.checker.mu.Lock()
	defer q.checker.mu.Unlock()
	q.checkDrained(&ending{call, destroyed})
	q.forgetConnection()
	delete(q.context.ownQPs, q)
	delete(q.device.qps, q.engine.Number())
	q.device.destroyed.put(q.engine.Number(), &QP{context: q.context, destroyedAt: call.stack})
}

// checkAsked looks for use of the room that the device added to what the program asked for.
func (c *Checker) checkAsked(q *QP, p *post, verb, field string, used int, asked, granted uint32, created *stack.Stack) {
	if used <= int(asked) || c.log.Repeat(finding.MoreThanAsked, finding.Warning, field, p.stack) {
		return
	}
	c.report(q, p.step, finding.Finding{
		Rule: finding.MoreThanAsked, Severity: finding.Warning, Sort: field,
		What:   fmt.Sprintf("%s: wr_id %d needs a %s of %d, but the program asked for %d", verb, p.id, field, used, asked),
		Why:    []string{fmt.Sprintf("this device gave %d, and another may give no more than was asked for", granted)},
		Fix:    fmt.Sprintf("ask for a larger %s, unless the program goes by what the call returned", field),
		Places: []finding.Place{place("posted at", p.stack), place("created at", created)},
	})
}
