//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/qp"
)

// This file finds sizes that this device takes and others do not. docs/check-rules.md has the sources.

// A limit is the most that common NICs take.
type limit struct {
	most    uint64
	refuser string
	fix     string
}

var (
	sgeLimit       = limit{13, "Intel's E810 and others", "stay within the max_sge of ibv_query_device"}
	inlineLimit    = limit{101, "Intel's E810 and others", "ask for less, or try again with less if the call fails"}
	queueLimit     = limit{8192, "Broadcom's NICs and others", "stay within the max_qp_wr of ibv_query_device"}
	srqLimit       = limit{32767, "QLogic's NICs", "stay within the max_srq_wr of ibv_query_device"}
	cqLimit        = limit{65435, "AMD's NICs", "stay within the max_cqe of ibv_query_device"}
	responderLimit = limit{16, "ConnectX and others", "stay within the max_qp_rd_atom of ibv_query_device"}
	initiatorLimit = limit{16, "ConnectX and others", "stay within the max_qp_init_rd_atom of ibv_query_device"}
	messageLimit   = limit{1 << 30, "common NICs", "split the message, unless the program goes by the max_msg_sz of ibv_query_port"}
)

func (q *QP) checkLimit(l limit, verb, field string, value uint64, at *stack.Stack) {
	if value > l.most {
		q.checker.report(q, nil, finding.Finding{
			Rule: finding.NICLimits, Severity: finding.Warning, Sort: field, Fix: l.fix,
			What:   fmt.Sprintf("%s: %s is %d, and %s refuse more than %d", verb, field, value, l.refuser, l.most),
			Places: []finding.Place{place("called at", at)},
		})
	}
}

// Queried is told of ibv_query_device.
func (c *Context) Queried(call Call) {
	if !c.checker.Watching() {
		return
	}
	c.checker.mu.Lock()
	defer c.checker.mu.Unlock()
	c.queried = true
	if !call.stack.InCM() {
		c.checker.habitsOf(c.pid).askedLimits = true
	}
}

// Probed is told that ibv_create_qp has failed.
func (c *Context) Probed() { c.probed = true }

// checkLimits waits until a queue pair is put to use, because libraries make some only to see if they can.
func (q *QP) checkLimits(call Call) {
	if !q.checker.Watching() {
		return
	}
	const create = "ibv_create_qp"
	if !q.context.probed {
		q.checkLimit(inlineLimit, create, "max_inline_data", uint64(q.asked.Inline), q.created)
	}
	if !q.context.queried { // librdmacm keeps these two within the device's
		q.checkLimit(responderLimit, "ibv_modify_qp", "max_dest_rd_atomic", uint64(q.given.MaxDestReadAtomic), q.rtr)
		q.checkLimit(initiatorLimit, "ibv_modify_qp", "max_rd_atomic", uint64(q.given.MaxReadAtomic), call.stack)
	}
	if q.checker.habitsOf(q.context.pid).askedLimits || q.context.probed {
		return
	}
	q.checkLimit(sgeLimit, create, "max_send_sge", uint64(q.asked.SendSGE), q.created)
	q.checkLimit(queueLimit, create, "max_send_wr", uint64(q.asked.SendWR), q.created)
	r, verb, depthLimit := q.receives, create, queueLimit
	if r.shared {
		verb = "ibv_create_srq"
		depthLimit = srqLimit
	}
	q.checkLimit(sgeLimit, verb, r.field("sge"), uint64(r.askedSGEs), r.created)
	q.checkLimit(depthLimit, verb, r.field("wr"), uint64(r.asked), r.created)
	for _, cq := range q.cqs() {
		q.checkLimit(cqLimit, "ibv_create_cq", "cqe", uint64(cq.asked), cq.created)
	}
}

// checkEmptySGE looks at a post. q is nil for one to an SRQ.
func (c *Checker) checkEmptySGE(q *QP, p *post, verb string, list []qp.SGE) {
	const sort = "an empty SGE"
	empty := slices.ContainsFunc(list, func(sge qp.SGE) bool { return sge.Length == 0 })
	if !empty || c.log.Repeat(finding.NICLimits, finding.Warning, sort, p.stack) {
		return
	}
	c.report(q, p.step, finding.Finding{
		Rule: finding.NICLimits, Severity: finding.Warning, Sort: sort,
		What:   fmt.Sprintf("%s: %v has an SGE of length 0, which some NICs take to mean 2 GiB", verb, p),
		Fix:    "leave that SGE out; an empty message has a num_sge of 0",
		Places: []finding.Place{place("posted at", p.stack)},
	})
}

func (m *Region) checkLength() {
	if m.extent.Length == 0 {
		m.checker.report(nil, nil, finding.Finding{
			Rule: finding.NICLimits, Severity: finding.Warning, Sort: "an empty region",
			What:   "ibv_reg_mr: length is 0, which some NICs refuse",
			Fix:    "register nothing; a request with no bytes needs no key",
			Places: []finding.Place{place("called at", m.registered)},
		})
	}
}
