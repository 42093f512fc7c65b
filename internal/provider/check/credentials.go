//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

// Linux takes a command on rdma_cm only with the very credentials that opened it, and a child has a copy.

// A Channel is the record of an rdma_event_channel. It is empty unless the checker is watching.
type Channel struct {
	checker     *Checker
	pid         int
	credentials string
	created     *stack.Stack
}

// NewChannel is told of rdma_create_event_channel.
func (c *Checker) NewChannel(site Site) *Channel {
	if !c.Watching() {
		return &Channel{checker: c}
	}
	pid := site.Thread.PID()
	c.noteOpener(pid)
	return &Channel{c, pid, site.Thread.Credentials(), c.walk(site, true)}
}

// CheckCaller is told of each command on the channel.
func (ch *Channel) CheckCaller(site Site, verb string) {
	if !ch.checker.Watching() {
		return
	}
	f := finding.Finding{Severity: finding.Error, What: verb + " would fail with EACCES on Linux"}
	switch credentials, pid := site.Thread.Credentials(), site.Thread.PID(); {
	case pid == 0 || ch.pid == 0: // it has been killed
		return
	case pid != ch.pid:
		f.Rule = finding.UsedAfterFork
		f.Why = []string{fmt.Sprintf("process %d uses an event channel that process %d created", pid, ch.pid)}
		f.Fix = "call rdma_create_event_channel after fork or daemon, in the process that uses it"
	case credentials != ch.credentials:
		f.Rule = finding.CredentialsChanged
		f.Why = []string{"the caller's user, groups or capabilities have changed since its event channel was created"}
		f.Fix = "call rdma_create_event_channel after setuid, setgid and the like"
	default:
		return
	}
	if verb == "rdma_destroy_id" {
		f.Severity = finding.Warning // a process that tidies up may not mind the failure
	}
	f.Places = []finding.Place{place("called at", ch.checker.walk(site, false)), place("channel made at", ch.created)}
	ch.checker.report(nil, nil, f)
}
