//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"runtime"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
)

// This file reads libibverbs' public structures, for what no command tells.

// A field lies skip bytes after an object's mutex and condition variable. The object's handle shows that it is one.
type field struct{ handleAt, mutexAt, skip uint64 }

// startPoll is in struct ibv_cq_ex. The rxe provider gives each CQ room for that, and leaves it null in a plain one.
var startPoll = field{24, 32, 24}

func readField[T uint32 | uint64](site Site, f field, object uint64, handle uint32) (value T, known bool) {
	const conditionLen = 48
	mutexLen := uint64(40)
	if runtime.GOARCH == "arm64" {
		if site.Registers.PC == 0 {
			return 0, false // the C library may not be glibc, and others have a shorter mutex
		}
		mutexLen = 48
	}
	own, handleErr := abi.Load[uint32](site.Thread, object+f.handleAt)
	value, err := abi.Load[T](site.Thread, object+f.mutexAt+mutexLen+conditionLen+f.skip)
	return value, handleErr == nil && own == handle && err == nil
}

// An Acknowledgement says where an object counts the events that the program has acknowledged, and by which verb.
type Acknowledgement struct {
	field
	verb string
}

// The counts in struct ibv_cq, ibv_qp and ibv_srq.
var (
	CompletionEvents = Acknowledgement{field{24, 32, 0}, "ibv_ack_cq_events"}
	CQEvents         = Acknowledgement{field{24, 32, 4}, "ibv_ack_async_event"}
	QPEvents         = Acknowledgement{field{48, 64, 0}, "ibv_ack_async_event"}
	SRQEvents        = Acknowledgement{field{24, 32, 0}, "ibv_ack_async_event"}
)

// CheckEvents is told how many events the program has taken for the object at an address, which it is destroying.
// libibverbs is about to wait until as many have been acknowledged.
func (c *Checker) CheckEvents(call Call, a Acknowledgement, object uint64, handle, taken uint32) {
	if taken == 0 {
		return
	}
	thread := call.site.Thread
	acknowledged, known := readField[uint32](call.site, a.field, object, handle)
	if !known || acknowledged == taken {
		return
	}
	severity := finding.Error
	if !thread.Alone() {
		severity = finding.Note // another thread may be about to acknowledge it
	}
	c.report(nil, nil, finding.Finding{
		Rule: finding.Unacknowledged, Severity: severity, Sort: a.verb,
		What:   call.verb + " waits until every event has been acknowledged",
		Why:    []string{fmt.Sprintf("the program has taken %s and acknowledged %d", finding.Count(taken, "event"), acknowledged)},
		Fix:    fmt.Sprintf("call %s for each event, before %s", a.verb, call.verb),
		Places: []finding.Place{place("called at", c.walk(call.site, false))},
	})
}
