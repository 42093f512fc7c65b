// Package congestion limits how much is in flight to one peer.
//
// RoCE assumes a network that loses nothing, and recovers from a loss by sending everything after it again. A socket
// buffer that overflows is such a loss, so all the queue pairs that talk to one address share a window that fits its
// buffer.
//
// Start with flight.go, which is what a requester calls. window.go divides a window among queue pairs. classic.go and
// adaptive.go are the two policies for its size. path.go estimates the round trip, and pacer.go limits the rate of READ
// responses.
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

// A Window limits the bytes in flight, counted as Cost counts them.
type Window struct {
	policy      policy
	limit, used int
	first, last *share // the list of queue pairs that wait for room, oldest first

	earned   int // bytes acknowledged towards the next growth
	settling int // bytes still in flight from before the last cut
	peak     int // the most that has been in flight since the last cut
}

// A policy decides how large a window is, and how to treat a queue pair that gets no response.
type policy interface {
	// delivered is told of acknowledged bytes, and grows the window if it is time.
	delivered(w *Window, bytes int)
	// signalled is told of every signal, even one that does not cut the window.
	signalled(now clock.Time, why Signal)
	// floor returns the smallest size that a cut may leave.
	floor(why Signal) int
	// silenceTimeout returns how long a queue pair may go without a response before its peer is suspected dead.
	silenceTimeout() time.Duration
	// congested reports whether a lack of responses now points to a full buffer, and not to a dead peer.
	congested(now clock.Time) bool
	// silentLimit returns how many packets a silent queue pair may have in flight, given how many it has sent
	// before. widespread says that a timeout, or other queue pairs waiting, suggests that it is not the only one.
	silentLimit(sentBefore int, widespread bool) int
}

// A Signal is a reason to send less.
type Signal uint8

// The signals.
const (
	Loss       Signal = iota // which may be congestion, or just a bad link
	Congestion               // a CNP, or an ECN mark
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

// shrink halves the window, and reports whether it did. One episode of congestion causes many signals, so only a
// timeout can cut the window twice in one round trip.
func (w *Window) shrink(now clock.Time, why Signal) bool {
	w.policy.signalled(now, why)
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

// suspectWaiters marks every waiting queue pair as suspect. It can stop at the first one that is already marked,
// because all those ahead of that were marked with it.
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
	suspect    bool // it waited behind a queue pair that got no response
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

// neverWoken is the need of a queue pair that keeps its place here while it waits for the READ window, which wakes it.
const neverWoken = -1

// wait has the share woken when need bytes are free. It joins the end of the line, unless it is in line already.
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
