//go:build linux && (amd64 || arm64)

package check

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/qp"
)

// This file explains a handle that a context does not have. No two objects of a run share one, so it is either of an
// object that has been destroyed, or of another context's. The preloaded library keeps a destroyed object's memory
// for a while, or the program would crash before its call came here.

// A Kind is a sort of object, as a finding names it.
type Kind string

// The kinds.
const (
	KindQP  Kind = "QP"
	KindMW  Kind = "memory window"
	KindMR  Kind = "region"
	KindAH  Kind = "address handle"
	KindSRQ Kind = "SRQ"
	KindCQ  Kind = "CQ"
	KindPD  Kind = "PD"
	kindID  Kind = "rdma_cm_id"
)

// A life is the record of any object. There are none unless the checker is watching.
type life struct {
	kind               Kind
	context            *Context
	created, destroyed *stack.Stack
}

// Made is told of each new object.
func (c *Context) Made(call Call, kind Kind, handle uint32) {
	if !c.checker.Watching() {
		return
	}
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	l := &life{kind: kind, context: c, created: call.stack}
	c.checker.living[handle] = l
	if kind == KindPD && !call.stack.InCM() {
		c.checker.habitsOf(c.pid).addDomain(l)
	}
}

// Freed is told of its end. With its process, call is the zero Call.
func (c *Context) Freed(call Call, handle uint32) {
	if !c.checker.Watching() {
		return
	}
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	l := c.checker.living[handle]
	if l == nil { // the handles have wrapped, and another context had this one too
		return
	}
	delete(c.checker.living, handle)
	l.destroyed = call.stack
	c.checker.dead.put(handle, l)
	if l.kind == KindAH && call.verb != "" {
		c.checkAHUnused(call, handle)
	}
}

// IDDestroyed is told of rdma_destroy_id.
func (c *Checker) IDDestroyed(call Call, handle uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadIDs.put(handle, &life{kind: kindID, destroyed: call.stack})
}

// Missing returns the error for a handle that a context does not have, or otherwise if the records do not explain it.
func (c *Context) Missing(handle uint32, otherwise error) error {
	if c == nil || !c.checker.Watching() {
		return otherwise
	}
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	if f, known := c.explainMissing(handle); known {
		return &misuse{otherwise, f}
	}
	return otherwise
}

// MissingID does the same for the handle of an rdma_cm_id.
func (c *Checker) MissingID(handle uint32) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l, known := c.deadIDs.get(handle); known {
		return &misuse{unix.ENOENT, l.usedAfterDestroy()}
	}
	return unix.ENOENT
}

// A misuse is an error that comes with its finding, all but the first line.
type misuse struct {
	error
	finding finding.Finding
}

func (m *misuse) Unwrap() error { return m.error }

// reportMisuse reports whether err is one.
func (c *Checker) reportMisuse(call Call, errno unix.Errno, err error) bool {
	m, ok := errors.AsType[*misuse](err)
	if ok {
		c.reportFailure(call, errno, m.finding.Why, m.finding)
	}
	return ok
}

func (c *Context) explainMissing(handle uint32) (f finding.Finding, known bool) {
	if l := c.checker.living[handle]; l != nil {
		if l.context == c {
			return f, false
		}
		return l.ofOtherContext(c), true
	}
	if l, found := c.checker.dead.get(handle &^ abi.DestroyedBit); found {
		return l.usedAfterDestroy(), true
	}
	return f, false
}

const lifeFix = "destroy it once, and only when no thread will use it again"

func (l *life) usedAfterDestroy() finding.Finding {
	return finding.Finding{
		Rule: finding.UseAfterDestroy, Severity: finding.Error, Fix: lifeFix,
		Why:    []string{fmt.Sprintf("the %s has been destroyed, and its memory freed", l.kind)},
		Places: []finding.Place{place("destroyed at", l.destroyed), place("created at", l.created)},
	}
}

// checkAH follows the post of a datagram.
func (q *QP) checkAH(p *post) {
	if f, known := q.context.explainMissing(p.ah); known {
		f.What = fmt.Sprintf("ibv_post_send: wr_id %d cannot use its address handle", p.id)
		f.Places = append([]finding.Place{place("posted at", p.stack)}, f.Places...)
		p.cause = q.checker.report(q, p.step, f)
	}
}

// checkAHUnused gives a warning, since most NICs copy an address handle at the post.
func (c *Context) checkAHUnused(call Call, handle uint32) {
	for q := range c.ownQPs {
		if q.qpType != qp.UD || q.engine.State() != qp.RTS {
			continue
		}
		q.sendCQ.catchUp(false)
		if i := slices.IndexFunc(q.unpolled, func(p *post) bool { return p.ah == handle && p.signaled }); i >= 0 {
			p := q.unpolled[i]
			c.checker.report(q, p.step, finding.Finding{
				Rule: finding.UseAfterDestroy, Severity: finding.Warning, Fix: "poll its completion first",
				What:   fmt.Sprintf("ibv_destroy_ah: %v still uses the address handle", p),
				Why:    []string{"its completion has not been polled, and some devices look the handle up only when they send"},
				Places: []finding.Place{place("destroyed at", call.stack), place("posted at", p.stack)},
			})
		}
	}
}

// ContextClosed is told of a verb on a descriptor that is no device.
func (c *Checker) ContextClosed(site Site) { c.reportClosed(site, "ibv_context", "ibv_close_device") }

// ChannelClosed is told the same of a command of librdmacm.
func (c *Checker) ChannelClosed(site Site) {
	c.reportClosed(site, "rdma_event_channel", "rdma_destroy_event_channel")
}

func (c *Checker) reportClosed(site Site, object, closer string) {
	pid := site.Thread.PID()
	c.mu.Lock()
	_, opened := c.habits.get(pid)
	c.mu.Unlock()
	if opened { // a child may close what it has inherited, and then run its parent's handlers at exit
		c.report(nil, nil, finding.Finding{
			Rule: finding.UseAfterDestroy, Severity: finding.Error, Sort: object,
			What:   fmt.Sprintf("a call uses an %s that has been closed, or one of its objects", object),
			Fix:    fmt.Sprintf("destroy the objects first, and call %s last", closer),
			Places: []finding.Place{place("called at", c.walk(site, false))},
		})
	}
}
