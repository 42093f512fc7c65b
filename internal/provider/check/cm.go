//go:build linux && (amd64 || arm64)

package check

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/packet/mad"
)

// The failures of the connection manager are warnings: a sound program may try another port, or try again.

// CMFailed is told that a call of librdmacm has failed with errno, because of err.
func (c *Checker) CMFailed(call Call, errno unix.Errno, err error) {
	if c.reportMisuse(call, errno, err) {
		return
	}
	f := finding.Finding{Rule: finding.CMFailed, Severity: finding.Warning}
	if isInjected(err) {
		f = injected(err.Error())
	}
	c.reportFailure(call, errno, reasonsOf(err), f)
}

// AddressFailed is told why a call will end in RDMA_CM_EVENT_ADDR_ERROR.
func (c *Checker) AddressFailed(call Call, reason string) {
	c.reportEvent(call, "ADDR_ERROR", reason, "")
}

// CMEvent is told of an event, and of the call that began the handshake.
func (c *Checker) CMEvent(call Call, e cm.Event) {
	peer := e.Endpoint.RemoteAddr()
	const listen = "start the server first, and check its address and port"
	switch {
	case e.Kind == cm.Rejected && e.Reason == mad.ReasonInvalidServiceID:
		c.reportEvent(call, "REJECTED", fmt.Sprintf("status %d from %v: %v", uint16(e.Reason), peer, e.Reason), listen)
	case e.Kind == cm.Rejected:
		c.reportEvent(call, "REJECTED", fmt.Sprintf("status %d from %v: %v", uint16(e.Reason), peer, e.Reason), "")
	case e.Kind == cm.Unreachable && !e.TimedOut:
		c.reportEvent(call, "UNREACHABLE", fmt.Sprintf("status %d from %v: %v", uint8(e.SIDRStatus), peer, e.SIDRStatus), "")
	case e.Kind == cm.Unreachable:
		c.mu.Lock()
		why, fix := c.brokenPath(e.Endpoint.LocalAddr().Addr(), peer.Addr())
		c.mu.Unlock()
		if why != "" {
			c.reportEvent(call, "UNREACHABLE", why, fix)
			return
		}
		c.reportEvent(call, "UNREACHABLE", fmt.Sprintf("the handshake with %v was not finished in time", peer),
			"check that a RoCE device has that address, that UDP port 4791 gets through, and that both programs answer their events; `gorxe doctor "+peer.Addr().String()+"` tries the path")
	}
}

func (c *Checker) reportEvent(call Call, event, why, fix string) {
	what := "RDMA_CM_EVENT_" + event
	step := c.timeline.Add(nil, timeline.Step{Label: what, Tone: ladder.Fault, From: railFor(nil, nil, call.stack)})
	if call.verb != "" {
		what = call.verb + " ended in " + what
	}
	c.report(nil, step, finding.Finding{
		Rule: finding.CMFailed, Severity: finding.Warning, Sort: event, What: what, Why: []string{why}, Fix: fix,
		Places: []finding.Place{place("called at", cmp.Or(call.stack, stack.In(processOf(call.site.Thread))))},
	})
}
