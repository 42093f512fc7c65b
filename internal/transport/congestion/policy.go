package congestion

import (
	"math"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// This file decides how large a Window is. A classic one starts full, halves on any
// trouble, and grows by a packet for each window acknowledged. An adaptive one follows its Path.

// Cost returns what one packet at a path MTU is charged: its payload, and
// about what the kernel spends on keeping it.
func Cost(mtu int) int { return mtu + 512 }

var fullPacket = Cost(packet.MaxPayloadLen)

// shortPathLimit is enough to keep a fast link busy if its round trip is below
// shortPath. More only spills out of the CPU's caches.
const (
	shortPathLimit = 1 << 20
	shortPath      = 400 * time.Microsecond
)

// Sizes, in full packets.
const (
	classicFloor = 8
	initialSize  = 32
	lossFloor    = 32 // two bursts, so that the second can reveal the loss of the first
)

// usable returns how much of a socket buffer counts: a packet can occupy twice
// its length, and Linux frees a buffer in quarters.
func usable(socketBuffer int) int { return max(2*fullPacket, socketBuffer/8*3) }

// NewWindow returns a classic window for a peer with a socket buffer of the
// given size. The peer's is unknown, so callers pass their own.
func NewWindow(socketBuffer int) *Window {
	ceiling := min(shortPathLimit, usable(socketBuffer))
	return &Window{limit: ceiling, floor: min(classicFloor*fullPacket, ceiling), ceiling: ceiling}
}

// NewAdaptiveWindow returns a window that starts small, and doubles in each round trip until it meets trouble.
func NewAdaptiveWindow(socketBuffer int) *Window {
	ceiling := usable(socketBuffer)
	return &Window{
		Path: new(Path), limit: min(initialSize*fullPacket, ceiling), floor: fullPacket, ceiling: ceiling,
		starting: true, lossInterval: 4 * lossFloor * fullPacket,
	}
}

// NewIntake returns a window of fixed size, for the READ data that a device has asked of all its peers together.
func NewIntake(socketBuffer int) *Window {
	size := usable(socketBuffer)
	return &Window{limit: size, floor: size, ceiling: size}
}

// Delivered reports bytes that the peer has acknowledged.
func (s *Share) Delivered(bytes int) {
	w := s.Window
	w.settling = max(0, w.settling-bytes)
	w.sinceLoss += bytes
	w.earned += bytes
	switch {
	case w.Path != nil && !w.couldUseMore():
		w.earned = 0
	case w.starting:
		w.grow(w.earned)
	case w.earned >= w.limit:
		w.grow(w.step())
	}
}

// couldUseMore reports whether the window is what holds the sender back, and not the application or the link.
func (w *Window) couldUseMore() bool {
	return w.limit < 3*w.peak && (w.limit < shortPathLimit || !w.Path.queueing())
}

// step returns the growth for one round trip. A long path would take minutes to
// refill a packet at a time. The root keeps a small window gaining on a large one, which is what makes them fair.
func (w *Window) step() int {
	if w.Path == nil {
		return fullPacket
	}
	return fullPacket * max(1, int(math.Sqrt(float64(w.limit/fullPacket)))/4)
}

func (w *Window) grow(bytes int) {
	ceiling := w.ceiling
	if w.Path != nil && w.Path.base < shortPath {
		ceiling = min(ceiling, shortPathLimit)
	}
	w.earned, w.limit = 0, min(ceiling, w.limit+bytes)
}

// A Trouble is a reason to send less.
type Trouble uint8

// The troubles.
const (
	Loss       Trouble = iota // which may be congestion, or just a bad link
	Congestion                // the network or the peer has said so
	Timeout
)

// Shrink halves the window, and reports whether it did. One burst of trouble
// draws many signals, so only a timeout can cut it twice in one round trip.
func (s *Share) Shrink(why Trouble) bool {
	w := s.Window
	if w.settling > 0 && why != Timeout {
		return false
	}
	floor := w.floor
	if w.Path != nil && why == Loss {
		floor = max(floor, w.floorAfterLoss())
	}
	w.starting = false
	if w.limit <= floor {
		return false
	}
	w.limit, w.earned, w.settling, w.peak = max(floor, w.limit/2), 0, w.used, w.used
	return true
}

// floorAfterLoss keeps random loss from closing the window. A loss costs a window of
// resends, so it allows a quarter of what gets through between two. Where the sender
// itself is the cause, losses come every round trip or two, and so this floor gives way.
func (w *Window) floorAfterLoss() int {
	const enough = 16 * lossFloor // packets; a long calm must not outweigh what follows it
	w.lossInterval += (min(w.sinceLoss, enough*fullPacket) - w.lossInterval) / 4
	w.sinceLoss = 0
	return min(lossFloor*fullPacket, w.lossInterval/4)
}
