//go:build linux && (amd64 || arm64)

package check

import (
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
)

// injected is the finding for a failure that the user asked for. It is a note, since the program has made no mistake.
func injected(why string) finding.Finding {
	return finding.Finding{Rule: finding.Injected, Severity: finding.Note, Why: []string{why}}
}

// faultBehind returns the fault that explains why q hears nothing from its peer, or "".
func (q *QP) faultBehind() string {
	for _, d := range []*Device{q.device, q.checker.devices[q.peer.addr]} {
		if d != nil && d.engine.TakenDown() {
			return fmt.Sprintf("a fault has taken down the device at %v", d.addr)
		}
	}
	if peer := q.partner(); peer != nil && peer.cause != nil && peer.cause.Rule == finding.Injected {
		return fmt.Sprintf("a fault has stopped %v", q.peer)
	}
	return ""
}

func isInjected(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.rule == finding.Injected || errors.As(err, new(callfault.Fault))
}
