// Package congestion limits how much is in flight to one peer.
//
// RoCE assumes a network that loses nothing, and recovers from a loss by sending
// everything after it again. A socket buffer that overflows is such a loss, so
// all the queue pairs that talk to one address share a window that fits its buffer.
//
// flight.go is what a requester sees. window.go shares a window out, classic.go and
// adaptive.go are the two policies for its size, and path.go turns round trips into waits.
package congestion

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
)

// Cost returns what one packet at a path MTU is charged: its payload, and
// about what the kernel spends on keeping it.
func Cost(mtu int) int { return mtu + 512 }

var fullPacket = Cost(packet.MaxPayloadLen)

// usable returns how much of a socket buffer counts: a packet can occupy twice
// its length, and Linux frees a buffer in quarters.
func usable(socketBuffer int) int { return max(2*fullPacket, socketBuffer/8*3) }

// A Window is an allowance, in bytes of Cost.
type Window struct {
	policy      policy
	limit, used int
	first, last *share // the line of those that wait for room

	earned   int // bytes acknowledged towards the next growth
	settling int // bytes still in flight from before the last cut
	peak     int // the most that has been in flight since then
}

// A policy decides how large a window is, and what a silence means.
type policy interface {
	// delivered is told of acknowledged bytes, and grows the window if it is time.
	delivered(w *Window, bytes int)
	// troubled is told of every trouble.
	troubled(now clock.Time, why Trouble)
	// floor returns the least that a cut may leave.
	floor(why Trouble) int
	// patience returns how long a queue pair can go without a response and still be taken to be alive.
	patience() time.Duration
	// crowded reports whether silence now means a full buffer, and not a dead queue pair.
	crowded(now clock.Time) bool
	// silentLimit returns how many packets a silent queue pair may have in flight, of those that it has sent before.
	// It is told whether a timeout or a line for the window suggests that many queue pairs are in trouble.
	silentLimit(sentBefore int, widespread bool) int
}

// A Trouble is a reason to send less.
type Trouble uint8

// The troubles.
const (
	Loss       Trouble = iota // which may be congestion, or just a bad link
	Congestion                // the network or the peer has said so
	Timeout
)

func (w *Window) delivered(bytes int) {
	w.settling = max(0, w.settling-bytes)
	w.earned += bytes
	w.policy.delivered(w, bytes)
}

func (w *Window) grow(bytes, ceiling int) {
	w.earned = 0
	w.limit = min(ceiling, w.limit+bytes)
}

// shrink halves the window, and reports whether it did. One burst of trouble
// draws many signals, so only a timeout can cut it twice in one round trip.
func (w *Window) shrink(now clock.Time, why Trouble) bool {
	w.policy.troubled(now, why)
	if w.settling > 0 && why != Timeout {
		return false
	}
	floor := w.policy.floor(why)
	if w.limit <= floor {
		return false
	}
	w.limit = max(floor, w.limit/2)
	w.earned = 0
	w.settling = w.used
	w.peak = w.used
	return true
}

// fits lets anything into an empty window, since the window may have shrunk below the size of a READ.
func (w *Window) fits(need int) bool { return w.used == 0 || w.used+need <= w.limit }

func (w *Window) wakeFirst() {
	if w.first != nil && w.first.need != neverWoken && w.fits(w.first.need) {
		w.first.wake()
	}
}

// suspectWaiters marks all that wait as suspect. Those behind a suspect one are the only ones that may not be.
func (w *Window) suspectWaiters() {
	for s := w.last; s != nil && !s.suspect; s = s.prev {
		s.suspect = true
		s.need = min(s.need, fullPacket)
	}
}

// A share is one queue pair's part in a Window. Shares that find the window
// full line up, and are woken in order, so that none starves.
type share struct {
	window *Window
	wake   func() // asks for the queue pair to be run

	held       int
	need       int  // what it is waiting for; 0 if it is not in line
	suspect    bool // it waited behind a queue pair that turned out to be dead
	prev, next *share
}

// othersWait reports whether another queue pair is in line.
func (s *share) othersWait() bool {
	return s.window.first != nil && (s.window.first != s || s.next != nil)
}

// room returns how much more the queue pair may put in flight now: at least need, or else 0.
func (s *share) room(need int) int {
	if w := s.window; (w.first == nil || w.first == s) && w.fits(need) {
		return max(need, w.limit-w.used)
	}
	return 0
}

// hold sets how much the queue pair has in flight.
func (s *share) hold(bytes int) {
	if bytes == s.held {
		return
	}
	w := s.window
	w.used += bytes - s.held
	w.peak = max(w.peak, w.used)
	s.held = bytes
	w.wakeFirst()
}

// neverWoken is the need of a queue pair that something else holds up, and will wake.
const neverWoken = -1

// wait keeps the share's place in line, or takes the last, until need bytes are free.
func (s *share) wait(need int) {
	w := s.window
	if s.need == 0 {
		s.prev = w.last
		if w.last != nil {
			w.last.next = s
		} else {
			w.first = s
		}
		w.last = s
	}
	s.need = need
	w.wakeFirst()
}

// stopWaiting leaves the line.
func (s *share) stopWaiting() {
	if s.need == 0 {
		return
	}
	w := s.window
	if s.prev != nil {
		s.prev.next = s.next
	} else {
		w.first = s.next
	}
	if s.next != nil {
		s.next.prev = s.prev
	} else {
		w.last = s.prev
	}
	s.prev = nil
	s.next = nil
	s.need = 0
	w.wakeFirst()
}
