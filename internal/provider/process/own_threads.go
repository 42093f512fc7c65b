//go:build linux && (amd64 || arm64)

package process

import (
	"runtime"
	"sync"
	"time"
)

// Go starts a thread for each goroutine that lingers in a system call, and ends the process if it cannot.
// This file keeps the supervisor to the threads that it started with.

// ReserveThreads starts n threads, which Go keeps for later.
// By then the programs may have taken all that `ulimit -u` or a container allows.
func ReserveThreads(n int) {
	var started sync.WaitGroup
	started.Add(n)
	for range n {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}

// Waiters bounds the goroutines that each tie up a thread in a long system call. Its capacity is the bound.
type Waiters chan struct{}

// Try calls wait if there is room, and reports whether there was.
func (w Waiters) Try(wait func()) bool {
	select {
	case w <- struct{}{}:
		wait()
		<-w
		return true
	default:
		return false
	}
}

// A Gate bounds the goroutines that are making system calls for programs. Its capacity is the bound.
//
// Any such call may linger. While Linux enlarges our table of descriptors, for one, every thread that opens a file waits.
type Gate chan struct{}

// Work is the gate for all the calls of a run.
var Work = make(Gate, 4)

// longestStay is how long a goroutine counts against the bound. It may be waiting for a
// program that needs us first, such as a FUSE server.
const longestStay = 500 * time.Millisecond

// Enter waits for room. Only the first call of leave has an effect.
func (g Gate) Enter() (leave func()) {
	g <- struct{}{}
	overdue := time.AfterFunc(longestStay, func() { <-g })
	return func() {
		if overdue.Stop() {
			<-g
		}
	}
}
