//go:build linux && (amd64 || arm64)

package process

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// This file keeps the supervisor within its own limits, which all the programs of a run share.

var shortage atomic.Pointer[error]

// RunShort records that the supervisor has run out of something, and returns the error for it.
func RunShort(errno unix.Errno, what, fix string) error {
	err := fmt.Errorf("the supervisor has run out of %s (%w); %s", what, errno, fix)
	shortage.Store(&err)
	return err
}

// Shortage returns the latest error of RunShort, or nil.
func Shortage() error {
	if err := shortage.Load(); err != nil {
		return *err
	}
	return nil
}

// spareDescriptors counts those that may still be kept for programs. Some are left over
// for a moment's use, without which we could not even tell a program that there are none.
var spareDescriptors = sync.OnceValue(func() *atomic.Int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it cannot fail
	most, spare := int64(min(limit.Cur, 1<<30)), new(atomic.Int64)
	spare.Store(most - min(32, most/4) - int64(len(numbersIn("/proc/self/fd"))))
	return spare
})

// TakeDescriptors must come before n descriptors are kept for a program. It fails with EMFILE.
func TakeDescriptors(n int) error {
	if spareDescriptors().Add(int64(-n)) < 0 {
		ReturnDescriptors(n)
		return RunShort(unix.EMFILE, "descriptors", "raise `ulimit -Hn`, or run fewer programs at once")
	}
	return nil
}

// ReturnDescriptors undoes TakeDescriptors.
func ReturnDescriptors(n int) { spareDescriptors().Add(int64(n)) }
