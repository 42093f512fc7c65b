//go:build linux && (amd64 || arm64)

package uverbs

import (
	"runtime"
	"time"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// Waking a thread costs more than a packet's whole trip, so while programs post and poll, one goroutine of ours
// stays awake: it answers the board, runs the devices and offers its processor, as the library makes an empty
// ibv_poll_cq do while we have work. That works only while everyone offers. A program that spins on memory, or any other busy process,
// keeps the processor for its whole time slice. Then it is better to sleep, since a thread that wakes goes first.

const (
	// lull is how long the poller stays awake with nothing to do.
	lull = 200 * time.Microsecond
	// If an offer takes longer than sharedOffer to come back, the processor has other work, such as the peer's
	// supervisor. The kernel leaves the two together, since it takes a polling program's processor to be as busy.
	sharedOffer = 100 * time.Microsecond
	// moveInterval is the least time between two moves to another processor.
	moveInterval = 2 * time.Millisecond
	// An offer that takes longer than slowOffer has lost a time slice.
	slowOffer = 500 * time.Microsecond
	// After one, the poller does not stay awake for a while, which doubles until offers come back again.
	shortestRest, longestRest = time.Millisecond, 500 * time.Millisecond
)

// A poller is the state of that goroutine.
type poller struct {
	*Host
	busy             []*engine.Device // those that have had a doorbell since it last slept
	rest             time.Duration
	restUntil, moved time.Time
}

// serveBoard answers the doorbells on the board until the host closes.
func (h *Host) serveBoard() {
	p, board := poller{Host: h}, h.doorbells.board
	mayPoll := runtime.GOMAXPROCS(0) > 1 // an offer does not let other goroutines run
	for yields := board.Yields(); !h.closed.Load(); p.busy = p.busy[:0] {
		if !p.answer() {
			board.Sleep()
			continue
		}
		if programsPoll := board.Yields() != yields; programsPoll && mayPoll && time.Now().After(p.restUntil) {
			yields = board.Yields()
			p.stayAwake()
		}
	}
}

func (p *poller) answer() (rung bool) {
	rung = p.doorbells.board.Answer()
	if rung {
		p.doorbells.board.NoteWork()
		p.busy = p.doorbells.ringPosted(p.busy)
	}
	return rung
}

// stayAwake polls until there is a lull, or offers are slow.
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
		offered := time.Now()
		if worked {
			lastWork = offered
		} else if offered.Sub(lastWork) > lull {
			return
		}
		process.OfferProcessor()
		switch away := time.Since(offered); {
		case away > sharedOffer && offered.Sub(p.moved) > moveInterval:
			process.ChangeProcessor()
			lastWork = time.Now()
			p.moved = lastWork
		case away > slowOffer:
			p.backOff(offered.Sub(start), away)
			return
		}
	}
}

// backOff follows a slow offer. A rare one, after long polling, is only the host's other work.
func (p *poller) backOff(polled, away time.Duration) {
	p.rest = min(max(2*p.rest, shortestRest), longestRest)
	if polled > 2*away {
		p.rest = 0
	}
	p.restUntil = time.Now().Add(p.rest)
}
