package congestion

import (
	"math"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// adaptive is the window policy of fast recovery. The window starts small, and doubles in each round trip until the
// first loss or CNP. After that it grows slowly, and only while the path shows no queue.
type adaptive struct {
	path    *Path
	ceiling int

	starting       bool // in slow start: there has been no loss or CNP yet
	sinceLoss      int  // bytes acknowledged since the last loss
	lossInterval   int  // the average number of bytes between two losses
	congestedUntil clock.Time
}

// Sizes, in full packets.
const (
	initialSize = 32
	lossFloor   = 32 // two bursts, so that the second can reveal the loss of the first
)

// NewAdaptiveWindow is NewWindow for fast recovery.
func NewAdaptiveWindow(socketBuffer int, path *Path) *Window {
	a := &adaptive{path: path, ceiling: usable(socketBuffer), starting: true, lossInterval: 4 * lossFloor * fullPacket}
	return &Window{policy: a, limit: min(initialSize*fullPacket, a.ceiling)}
}

// NewReadWindow returns a window of fixed size, for the READ data that a device has asked of all its peers together.
func NewReadWindow(socketBuffer int) *Window { return &Window{limit: usable(socketBuffer)} }

func (a *adaptive) delivered(w *Window, bytes int) {
	a.sinceLoss += bytes
	ceiling := a.ceiling
	if a.path.base < shortPath {
		ceiling = min(ceiling, shortPathLimit)
	}
	switch {
	case !a.couldUseMore(w):
		w.earned = 0
	case a.starting:
		w.grow(w.earned, ceiling)
	case w.earned >= w.limit:
		// A long path would take minutes to refill a packet at a time. With the square root, a small
		// window still grows faster for its size than a large one, so the two converge on fair shares.
		packets := int(math.Sqrt(float64(w.limit/fullPacket))) / 4
		w.grow(max(1, packets)*fullPacket, ceiling)
	}
}

// couldUseMore reports whether the window is what holds the sender back, and not the application or the link.
func (a *adaptive) couldUseMore(w *Window) bool {
	return w.limit < 3*w.peak && (w.limit < shortPathLimit || !a.path.queueing())
}

func (a *adaptive) signalled(now clock.Time, why Signal) {
	const congestionMemory = 500 * time.Millisecond
	a.starting = false
	if why == Congestion {
		a.congestedUntil = now.Add(congestionMemory)
	} else {
		a.path.lost(now)
	}
}

// floor keeps random loss from closing the window. Each loss costs a window of resends, so the floor is a quarter of
// what gets through between two losses. If the sender itself causes the losses, they come every round trip or two, and
// the floor falls.
func (a *adaptive) floor(why Signal) int {
	if why != Loss {
		return fullPacket
	}
	const enough = 16 * lossFloor // packets; one long time without loss must not dominate the average
	a.lossInterval += (min(a.sinceLoss, enough*fullPacket) - a.lossInterval) / 4
	a.sinceLoss = 0
	return max(fullPacket, min(lossFloor*fullPacket, a.lossInterval/4))
}

func (a *adaptive) silenceTimeout() time.Duration {
	return max(minSilenceTimeout, 2*a.path.smooth+4*a.path.deviation)
}

func (a *adaptive) congested(now clock.Time) bool { return now < a.congestedUntil }

// silentLimit is one packet if the cause may be that many queue pairs are overrunning one buffer.
func (*adaptive) silentLimit(sentBefore int, widespread bool) int {
	if widespread {
		return 1
	}
	return classic{}.silentLimit(sentBefore, false)
}
