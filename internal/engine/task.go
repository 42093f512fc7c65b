package engine

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A task is work that anyone may run, but only one at a time. One atomic word
// does what rxe_task.c does with a lock.
//
//	from        by                          to
//	idle ------ run, tryRun, borrow ------> busy
//	idle ------ schedule -----------------> again        wakes the driver
//	again ----- run, tryRun --------------> busy         the pass sees the work
//	again ----- borrow -------------------> busy|again   a borrower makes no pass
//	busy ------ run, schedule by another -> busy|again   a note for the owner
//	busy ------ release ------------------> idle         or again, if the pass left work
//	busy|again  release ------------------> again
//
// Whoever releases it to again must run it or wake the driver, so no work is forgotten.
//
// A control verb calls seize, which adds wanted to any state. That turns others
// away as busy does, until the owner has left and seize trades wanted for busy.
type task struct {
	state atomic.Uint32
	pass  func() (more bool) // does a bounded amount of work
	wake  func()             // asks the driver to run it, when nobody else will
	// simulated keeps backOff from sleeping. Under synctest, time stands still while any goroutine waits for a mutex.
	simulated bool
}

const (
	busy   = 1 << iota // someone owns the task
	again              // there is work that no pass has looked at
	wanted             // a control verb is waiting, and goes next
)

// run does one pass, or leaves a note for the owner if there is one. It reports
// whether work is left that the caller must see to.
func (t *task) run() (left bool) {
	for {
		ran, left := t.tryRun()
		if ran {
			return left
		}
		if s := t.state.Load(); s&(busy|wanted) != 0 && t.state.CompareAndSwap(s, s|again) {
			return false
		}
	}
}

// tryRun does one pass if the task is free, and reports whether it was, and whether work is left.
func (t *task) tryRun() (ran, left bool) {
	s := t.state.Load()
	if s&(busy|wanted) != 0 || !t.state.CompareAndSwap(s, busy) {
		return false, false
	}
	return true, t.release(t.pass())
}

// runOrWake does one pass and leaves the rest to the driver.
func (t *task) runOrWake() {
	if t.run() {
		t.wake()
	}
}

// pending reports whether there is work and nobody is doing it.
func (t *task) pending() bool { return t.state.Load() == again }

// owned reports whether someone has the task, or is about to.
func (t *task) owned() bool { return t.state.Load()&(busy|wanted) != 0 }

// borrow takes a free task without running it.
func (t *task) borrow() bool {
	s := t.state.Load()
	return s&(busy|wanted) == 0 && t.state.CompareAndSwap(s, s|busy)
}

// seize waits for the task. A pass is short, unless its goroutine has lost the CPU.
func (t *task) seize() {
	t.state.Or(wanted)
	for tries := 0; ; tries++ {
		if s := t.state.Load(); s&busy == 0 && t.state.CompareAndSwap(s, s&^wanted|busy) {
			return
		}
		t.backOff(tries)
	}
}

func (t *task) backOff(tries int) {
	if tries < 1000 || t.simulated {
		runtime.Gosched()
	} else {
		time.Sleep(50 * time.Microsecond)
	}
}

// release gives the task up, and reports whether work is left.
func (t *task) release(more bool) (left bool) {
	if more {
		t.state.Or(again)
	}
	return t.state.And(^uint32(busy))&again != 0
}

// giveBack ends a borrow or a seize.
func (t *task) giveBack() {
	if t.release(false) {
		t.wake()
	}
}

// schedule notes that there is work, without doing it. The owner, if any, sees the note as it leaves.
func (t *task) schedule() {
	before := t.state.Or(again)
	if before&(busy|wanted) == 0 {
		t.wake()
	}
}
