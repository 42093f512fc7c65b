package congestion

import (
	"math"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// An adaptive window is that of fast recovery. It starts small, doubles in each
// round trip until the first loss or CNP, and then follows its Path.
type adaptive struct {
	path    *Path
	ceiling int

	starting     bool // it has met no trouble yet
	sinceLoss    int  // bytes acknowledged since the last loss
	lossInterval int  // the average of that, from loss to loss
	crowdedUntil clock.Time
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
		// A long path would take minutes to refill a packet at a time. The root
		// keeps a small window gaining on a large one, which is what makes them fair.
		packets := int(math.Sqrt(float64(w.limit/fullPacket))) / 4
		w.grow(max(1, packets)*fullPacket, ceiling)
	}
}

// couldUseMore reports whether the window is what holds the sender back, and not the application or the link.
func (a *adaptive) couldUseMore(w *Window) bool {
	return w.limit < 3*w.peak && (w.limit < shortPathLimit || !a.path.queueing())
}

func (a *adaptive) troubled(now clock.Time, why Trouble) {
	const crowdMemory = 500 * time.Millisecond
	a.starting = false
	if why == Congestion {
		a.crowdedUntil = now.Add(crowdMemory)
	} else {
		a.path.lost(now)
	}
}

// floor keeps random loss from closing the window. A loss costs a window of resends,
// so it allows a quarter of what gets through between two. Where the sender itself is
// the cause, losses come every round trip or two, and so this floor gives way.
func (a *adaptive) floor(why Trouble) int {
	if why != Loss {
		return fullPacket
	}
	const enough = 16 * lossFloor // packets; a long calm must not outweigh what follows it
	a.lossInterval += (min(a.sinceLoss, enough*fullPacket) - a.lossInterval) / 4
	a.sinceLoss = 0
	return max(fullPacket, min(lossFloor*fullPacket, a.lossInterval/4))
}

func (a *adaptive) patience() time.Duration {
	return max(minPatience, 2*a.path.smooth+4*a.path.deviation)
}

func (a *adaptive) crowded(now clock.Time) bool { return now < a.crowdedUntil }

// silentLimit is one packet where the silence may come of many queue pairs overrunning one buffer.
func (*adaptive) silentLimit(sentBefore int, widespread bool) int {
	if widespread {
		return 1
	}
	return classic{}.silentLimit(sentBefore, false)
}
