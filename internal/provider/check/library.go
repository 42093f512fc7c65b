//go:build linux && (amd64 || arm64)

package check

import (
	"fmt"
	"runtime"
	"time"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/spelling"
)

// This file reads the structures of libibverbs and librdmacm, for what no command tells.

// A field lies some way from an object's mutex and condition variable. The object's handle shows that it is one.
type field struct{ handleAt, at offset }

// An offset counts the mutexes before it apart, since their size depends on the processor.
type offset struct{ bytes, mutexes uint64 }

// afterLocks describes the public structures of libibverbs.
func afterLocks(handleAt, mutexAt, skip uint64) field {
	return field{offset{bytes: handleAt}, offset{mutexAt + conditionLen + skip, 1}}
}

const conditionLen = 48

// startPoll is in struct ibv_cq_ex. The rxe provider gives each CQ room for that, and leaves it null in a plain one.
var startPoll = afterLocks(24, 32, 24)

func readField[T uint32 | uint64](site Site, f field, object uint64, handle uint32) (value T, known bool) {
	mutexLen := uint64(40)
	if runtime.GOARCH == "arm64" {
		if site.Registers.PC == 0 {
			return 0, false // the C library may not be glibc, and others have a shorter mutex
		}
		mutexLen = 48
	}
	address := func(o offset) uint64 { return object + o.bytes + o.mutexes*mutexLen }
	own, handleErr := abi.Load[uint32](site.Thread, address(f.handleAt))
	value, err := abi.Load[T](site.Thread, address(f.at))
	return value, handleErr == nil && own == handle && err == nil
}

// An Acknowledgement says where an object counts the events that the program has acknowledged, and by which verb.
type Acknowledgement struct {
	field
	verb string
}

// The counts in struct ibv_cq, ibv_qp and ibv_srq, and in librdmacm's records of an ID and of a multicast group.
var (
	CompletionEvents = Acknowledgement{afterLocks(24, 32, 0), "ibv_ack_cq_events"}
	CQEvents         = Acknowledgement{afterLocks(24, 32, 4), "ibv_ack_async_event"}
	QPEvents         = Acknowledgement{afterLocks(48, 64, 0), "ibv_ack_async_event"}
	SRQEvents        = Acknowledgement{afterLocks(24, 32, 0), "ibv_ack_async_event"}
	IDEvents         = Acknowledgement{field{offset{idLen + 40 + conditionLen, 1}, offset{bytes: idLen + 24}}, "rdma_ack_cm_event"}
	GroupEvents      = Acknowledgement{field{offset{bytes: 32 + conditionLen}, offset{bytes: 24}}, "rdma_ack_cm_event"}
)

// The size of struct rdma_cm_id, and the place of its event.
const idLen, idEventAt = 416, 352

// count returns how many events have been acknowledged, or are about to be by the library itself.
func (a Acknowledgement) count(site Site, object uint64, handle uint32) (count uint32, known bool) {
	count, known = readField[uint32](site, a.field, object, handle)
	if a != IDEvents {
		return count, known
	}
	// An ID with no channel of the program's keeps its latest event.
	if event, _ := abi.Load[uint64](site.Thread, object+idEventAt); event != 0 {
		count++
	}
	return count, known
}

// patience is how long another thread has to acknowledge an event before the wait for it is a warning.
const patience = time.Second

// CheckEvents is told how many events the program has taken for the object at an address, which it is destroying or moving.
// The library is about to wait until as many have been acknowledged.
func (c *Checker) CheckEvents(call Call, a Acknowledgement, object uint64, handle, taken uint32) {
	if taken == 0 {
		return
	}
	acknowledged, known := a.count(call.site, object, handle)
	if !known || int32(taken-acknowledged) <= 0 {
		return
	}
	f := finding.Finding{
		Rule: finding.Unacknowledged, Severity: finding.Error, Sort: a.verb,
		What:   call.verb + " waits until every event has been acknowledged",
		Why:    []string{fmt.Sprintf("the program has taken %s and acknowledged %d", spelling.Count(taken, "event"), acknowledged)},
		Fix:    fmt.Sprintf("call %s for each event, before %s", a.verb, call.verb),
		Places: []finding.Place{place("called at", c.walk(call.site, false))},
	}
	if call.site.Thread.Alone() {
		c.report(nil, nil, f)
		return
	}
	f.Severity = finding.Note // another thread may be about to acknowledge it
	c.report(nil, nil, f)
	if c.Watching() {
		time.AfterFunc(patience, func() {
			if now, known := a.count(call.site, object, handle); known && now == acknowledged {
				f.Severity = finding.Warning
				f.Why = append(f.Why, fmt.Sprintf("no other thread has acknowledged one in %v", patience))
				c.report(nil, nil, f)
			}
		})
	}
}
