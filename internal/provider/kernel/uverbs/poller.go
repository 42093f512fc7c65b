//go:build linux && (amd64 || arm64)

package uverbs

import (
	"runtime"
	"time"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// Waking a thread costs more than a packet's whole trip. So while programs post and poll, one goroutine of ours
// stays awake. In a loop it answers the doorbells, runs the devices and yields the CPU. The library makes an empty
// ibv_poll_cq yield too, while we have work.
//
// Polling works only while every thread yields the CPU. A program that spins on memory, or any other busy process,
// keeps the CPU for its whole time slice. Then it is better to sleep, because Linux runs a thread that wakes first.

const (
	// lull is how long the poller stays awake with nothing to do.
	lull = 200 * time.Microsecond
	// If a yield takes longer than sharedYield, the CPU has other work, such as the peer's supervisor. Linux
	// does not move either of them, because the CPU of a polling program looks just as busy. So the poller moves.
	sharedYield = 100 * time.Microsecond
	// moveInterval is the least time between two moves to another CPU.
	moveInterval = 2 * time.Millisecond
	// A yield that takes longer than slowYield has lost a time slice.
	slowYield = 500 * time.Microsecond
	// After a slow yield the poller rests: it sleeps between doorbells. The rest doubles until yields are quick again.
	shortestRest = time.Millisecond
	longestRest  = 500 * time.Millisecond
)

// A poller is the state of that goroutine.
type poller struct {
	*Host
	busy             []*engine.Device // those that have had a doorbell since it last slept
	rest             time.Duration
	restUntil, moved time.Time
}

// serveDoorbells answers the doorbell page until the host closes.
func (h *Host) serveDoorbells() {
	p := poller{Host: h}
	page := h.doorbells.page
	mayPoll := runtime.GOMAXPROCS(0) > 1 // sched_yield does not let other goroutines run
	for yields := page.Yields(); !h.closed.Load(); p.busy = p.busy[:0] {
		if !p.answer() {
			page.Sleep()
			continue
		}
		if programsPoll := page.Yields() != yields; programsPoll && mayPoll && time.Now().After(p.restUntil) {
			yields = page.Yields()
			p.stayAwake()
		}
	}
}

func (p *poller) answer() (rung bool) {
	rung = p.doorbells.page.Answer()
	if rung {
		p.doorbells.page.NoteWork()
		p.busy = p.doorbells.ringPosted(p.busy)
	}
	return rung
}

// stayAwake polls until there is a lull, or yields are slow.
func (p *poller) stayAwake() {
	defer func() {
		for _, device := range p.busy {
			device.StopPolling()
		}
	}()
	start := time.Now()
	for lastWork := start; !p.closed.Load(); {
		worked := p.answer()
		for _, device := range p.busy {
			worked = device.Poll() || worked
		}
		yielded := time.Now()
		if worked {
			lastWork = yielded
		} else if yielded.Sub(lastWork) > lull {
			return
		}
		process.YieldCPU()
		switch away := time.Since(yielded); {
		case away > sharedYield && yielded.Sub(p.moved) > moveInterval:
			process.ChangeCPU()
			lastWork = time.Now()
			p.moved = lastWork
		case away > slowYield:
			p.backOff(yielded.Sub(start), away)
			return
		}
	}
}

// backOff follows a slow yield. A rare one, after long polling, is only the host's other work.
func (p *poller) backOff(polled, away time.Duration) {
	p.rest = min(max(2*p.rest, shortestRest), longestRest)
	if polled > 2*away {
		p.rest = 0
	}
	p.restUntil = time.Now().Add(p.rest)
}
