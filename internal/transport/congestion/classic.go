package congestion

import (
	"math"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A classic window starts full, halves on a loss, a timeout or a CNP, and grows by a packet for each window acknowledged.
type classic struct{ ceiling int }

const (
	// shortPathLimit is enough to keep a fast link busy if its round trip is below
	// shortPath. More only spills out of the CPU's caches.
	shortPathLimit = 1 << 20
	shortPath      = 400 * time.Microsecond
	// minSilenceTimeout is longer than a busy host usually leaves a thread waiting.
	minSilenceTimeout = 20 * time.Millisecond
)

// NewWindow returns a classic window for a peer with a socket buffer of the
// given size. The peer's is unknown, so callers pass their own.
func NewWindow(socketBuffer int) *Window {
	ceiling := min(shortPathLimit, usable(socketBuffer))
	return &Window{policy: classic{ceiling}, limit: ceiling}
}

// NewUnlimitedReadWindow is NewReadWindow for classic recovery, which sets no such limit.
func NewUnlimitedReadWindow() *Window { return &Window{limit: math.MaxInt} }

func (c classic) delivered(w *Window, _ int) {
	if w.earned >= w.limit {
		w.grow(fullPacket, c.ceiling)
	}
}

func (classic) signalled(clock.Time, Signal) {}

func (c classic) floor(Signal) int { return min(8*fullPacket, c.ceiling) }

func (classic) silenceTimeout() time.Duration { return minSilenceTimeout }

func (classic) congested(clock.Time) bool { return false }

// silentLimit lets a timeout resend everything, as Linux's rxe does, but allows few new packets.
func (classic) silentLimit(sentBefore int, _ bool) int { return max(16, sentBefore) }
