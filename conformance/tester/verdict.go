package tester

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// A case passes or fails only on what it saw of its own rule. This file holds the
// ways in which it can end with neither.

// Preliminary takes steps that come before the case's point. A failure in them is no verdict.
func (t *T) Preliminary(steps func()) {
	t.settingUp++
	steps()
	t.settingUp--
}

// Aside makes checks that are not the case's point: it can pass if they cannot be made.
func (t *T) Aside(checks func()) {
	t.asides++
	checks()
	t.asides--
}

// CannotSee stands in for a check that this device does not allow. The case goes
// on, since it may yet fail on something else.
func (t *T) CannotSee(what, why string) {
	note := fmt.Sprintf("%s was not checked: %s", what, why)
	if t.asides > 0 {
		t.Saw("%s", note)
	} else {
		t.unseen = cmp.Or(t.unseen, note)
	}
}

// judge gives the outcome of a script that stopped as end says.
func (t *T) judge(end Ending) Ending {
	switch {
	case end.Outcome == Pass && t.unseen != "":
		return Ending{Outcome: Unchecked, reason: t.unseen}
	case end.Outcome != Fail:
	case t.settingUp > 0:
		end = end.withdrawn("the set-up failed")
		end.InSetUp = true
	case t.timerUnknown && !t.Streaming && t.resentUnasked():
		return end.withdrawn("the device's ACK timer ran out during the case, so lengthen it")
	}
	return end
}

// withdrawn turns a failure into no verdict.
func (e Ending) withdrawn(why string) Ending {
	return Ending{Outcome: Unchecked, reason: fmt.Sprintf("%s: expected %s, but got %s", why, e.Expected, e.Actual)}
}

// withdrawAfterLoss withdraws a failure that the tester's own full buffer may have caused. A device
// that floods it still fails, on its first packet too many.
func (t *T) withdrawAfterLoss() {
	if t.Ending.Outcome == Fail && !t.Ending.beforeLoss && t.Lost() > 0 {
		t.Ending = t.Ending.withdrawn(fmt.Sprintf(
			"the device sends faster than the tester can receive, so the tester lost %s (raise net.core.rmem_max)", spelling.Count(t.Lost(), "packet")))
	}
}

// resentUnasked reports whether the device repeated a request with no response from the tester in between.
func (t *T) resentUnasked() bool {
	sent := map[packet.PSN]bool{}
	for _, e := range t.entries {
		switch f := e.frame; {
		case f == nil || f.runt:
		case !e.fromDevice && f.Opcode.IsResponse():
			clear(sent)
		case e.fromDevice && f.Opcode.IsRequest():
			if sent[f.PSN] {
				return true
			}
			sent[f.PSN] = true
		}
	}
	return false
}

// Blame fails a case that had not failed, for what a check after it found.
func (t *T) Blame(check *T) {
	t.Ending = Ending{Outcome: Fail, Expected: "a device that still works after the case: " + check.Ending.Expected, Actual: check.Ending.Actual}
	t.record(entry{at: check.start, event: "the case is over; does the device still work?"})
	for _, e := range check.entries {
		t.record(e)
	}
}

// heardFromDevice reports whether the device sent any packet during the case.
func (t *T) heardFromDevice() bool {
	return slices.ContainsFunc(t.entries, func(e entry) bool { return e.fromDevice && e.frame != nil })
}
