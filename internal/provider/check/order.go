//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A NIC starts a request without waiting for the responses to earlier READs and atomics, unless it has a fence.
// This file finds the requests that depend on such a response.

// A fetch is a READ or an atomic that may not have had its response.
type fetch struct {
	*post
	target target
}

// A target is the memory that a request names at the peer.
type target struct {
	key packet.Key
	span
	buffers []buffer // if the peer is in the run
}

func (q *QP) targetOf(p *post, wr *work.Send) target {
	t := target{key: wr.Key, span: span{wr.RemoteAddr, wr.RemoteAddr + p.length}}
	if peer := q.partner(); peer != nil {
		t.buffers = peer.device.buffersOf([]qp.SGE{{Addr: wr.RemoteAddr, Length: uint32(p.length), LKey: wr.Key}})
	}
	return t
}

func (t target) overlaps(other target) bool {
	return t.key == other.key && t.span.overlaps(other.span) || shareBytes(t.buffers, other.buffers)
}

func shareBytes(some, others []buffer) bool {
	return slices.ContainsFunc(some, func(a buffer) bool {
		return slices.ContainsFunc(others, func(b buffer) bool { return a.region.pid == b.region.pid && a.overlaps(b.span) })
	})
}

// checkFence compares a request with the fetches that it may overtake, and then adds it to them if it is one.
func (q *QP) checkFence(p *post, wr *work.Send) {
	const remembered = 128
	oldest := max(q.fence, q.unpolled[0].number)
	for len(q.fetches) > 0 && (q.fetches[0].number < oldest || len(q.fetches) > remembered) {
		q.fetches = q.fetches[1:]
	}
	fetches := work.TraitsOf(p.op).Fetches
	if len(q.fetches) == 0 && !fetches {
		return
	}
	later := fetch{p, q.targetOf(p, wr)}
	for _, earlier := range q.fetches {
		if hazard := earlier.hazardFrom(later); hazard != "" {
			q.reportFence(earlier.post, p, hazard)
			break
		}
	}
	if fetches {
		q.fetches = append(q.fetches, later)
	}
}

// hazardFrom says what goes wrong if a later request overtakes f, or returns "".
func (f fetch) hazardFrom(later fetch) string {
	changesTarget := slices.Contains([]qp.Op{qp.Write, qp.WriteImm, qp.CompareSwap, qp.FetchAdd, qp.AtomicWrite}, later.op)
	usesKey := func(b buffer) bool { return b.region.key == later.target.key }
	switch {
	case f.op == qp.Read && changesTarget && later.length > 0 && f.length > 0 && f.target.overlaps(later.target):
		return "it changes bytes at the peer that the READ asks for, so the READ may return the new ones"
	case !work.TraitsOf(later.op).Fetches && shareBytes(f.buffers, later.buffers):
		return "it sends bytes that the earlier request fetches, so the peer may get the old ones"
	case later.op == qp.SendInvalidate && f.op == qp.Read && f.target.key == later.target.key,
		later.op == qp.LocalInvalidate && slices.ContainsFunc(f.buffers, usesKey):
		return "it invalidates a key that the earlier request still needs"
	}
	return ""
}

// reportFence gives a warning, since a program may not care which bytes it gets, as a benchmark does not.
func (q *QP) reportFence(earlier, later *post, hazard string) {
	if q.checker.log.Repeat(finding.MissingFence, finding.Warning, "", later.stack) {
		return
	}
	q.checker.report(q, later.step, finding.Finding{
		Rule: finding.MissingFence, Severity: finding.Warning,
		What:   fmt.Sprintf("ibv_post_send: %v has no fence, and on a NIC can overtake %v", later, earlier),
		Why:    []string{hazard},
		Fix:    "give the later request IBV_SEND_FENCE, or poll the completion of the earlier one first",
		Places: []finding.Place{place("posted at", later.stack), place("the earlier at", earlier.stack)},
	})
}
