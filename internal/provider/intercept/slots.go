//go:build linux && (amd64 || arm64)

package intercept

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

// A filter sees a descriptor's number but not its file, and trapping every
// write would slow every program. So under the filter, a device gets a number
// from a range that programs seldom reach.
type slots struct {
	ranges []slotRange
	mu     sync.Mutex // two threads must not choose the same number
}

type slotRange struct{ first, end int } // end is not included

// reserveSlots takes the top eighth of the numbers that select can watch and, for
// a process that has filled those, the top eighth of many more.
func reserveSlots() (*slots, error) {
	const fewest, fdSetSize, many = 64, 1024, 1 << 16
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	if limit.Max < fewest {
		return nil, errs.WithFix(fmt.Errorf("the hard limit of %d open files is too low for the seccomp filter", limit.Max),
			fmt.Sprintf("raise it to at least %d (ulimit -Hn)", fewest))
	}
	low, high := int(min(limit.Max, fdSetSize)), int(min(limit.Max, many))
	s := &slots{ranges: []slotRange{{low - low/8, low}}}
	if high > low {
		s.ranges = append(s.ranges, slotRange{max(low, high-high/8), high})
	}
	return s, nil
}

// hold lists the filter's tests that a call's first argument is a slot, and that the other conditions hold too.
func (s *slots) hold(others []seccomp.Condition) (alternatives [][]seccomp.Condition) {
	for _, r := range s.ranges {
		inRange := []seccomp.Condition{seccomp.AtLeast(0, uint32(r.first)), seccomp.Below(0, uint32(r.end))}
		alternatives = append(alternatives, append(inRange, others...))
	}
	return alternatives
}

// place gives the caller a copy of fd in a free slot.
//
// Linux overwrites whatever has that number by then. It gives the program's other
// threads the lowest free number, so a slot is safe if plenty are free below it.
func (s *slots) place(call *seccomp.Call, fd int, closeOnExec bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := process.Thread(call.Thread).Descriptors()
	slices.Sort(open)
	plenty := s.ranges[0].end / 4
	for _, r := range s.ranges {
		for slot := r.end - 1; slot >= r.first; slot-- {
			if below, taken := slices.BinarySearch(open, slot); !taken && slot-below >= plenty {
				defer admit(call.Thread, slot)()
				if _, err := call.AddFD(fd, slot, closeOnExec); err != nil {
					return 0, unix.EMFILE
				}
				return slot, nil
			}
		}
	}
	return 0, unix.EMFILE
}

// admit lifts a soft limit on open files that would exclude slot, until restore is called.
func admit(thread, slot int) (restore func()) {
	var old unix.Rlimit
	if unix.Prlimit(thread, unix.RLIMIT_NOFILE, nil, &old) != nil || old.Cur > uint64(slot) {
		return func() {}
	}
	_ = unix.Prlimit(thread, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: old.Max, Max: old.Max}, nil)
	return func() { _ = unix.Prlimit(thread, unix.RLIMIT_NOFILE, &old, nil) }
}
