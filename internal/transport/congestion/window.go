// Package congestion limits how much is in flight to one peer.
//
// RoCE assumes a network that loses nothing, and recovers from a loss by sending
// everything after it again. A socket buffer that overflows is such a loss, so
// all the queue pairs that talk to one address share a window that fits its buffer.
package congestion

import "github.com/gorxe/gorxe/packet"

// Cost returns what one packet at a path MTU is charged: its payload, and
// about what the kernel spends on keeping it.
func Cost(mtu int) int { return mtu + 512 }

var fullPacket = Cost(packet.MaxPayloadLen)

// maxLimit is enough to keep a fast link busy. More only spills out of the CPU's caches.
const maxLimit = 1 << 20

// A Window is the allowance for one peer, in bytes of Cost. It halves on loss or
// congestion, and grows by a packet for each window that is acknowledged.
type Window struct {
	limit, floor, ceiling int
	used                  int
	earned                int // bytes acknowledged towards the next growth
	settling              int // bytes still in flight from before the last cut
	first, last           *Share
}

// NewWindow returns the window for a peer with a socket buffer of the given
// size. The peer's is unknown, so callers pass their own. Only 3/8 of it counts:
// a packet can occupy twice its length, and Linux frees a buffer in quarters.
func NewWindow(socketBuffer int) *Window {
	ceiling := max(2*fullPacket, min(maxLimit, socketBuffer/8*3))
	return &Window{limit: ceiling, floor: min(8*fullPacket, ceiling), ceiling: ceiling}
}

// A Share is one queue pair's part in a Window. Shares that find the window
// full line up, and are woken in order, so that none starves.
type Share struct {
	Window *Window
	Wake   func() // asks for the queue pair to be run

	held       int
	need       int // what it is waiting for; 0 if it is not in line
	prev, next *Share
}

// Limit returns the size of the whole window.
func (s *Share) Limit() int { return s.Window.limit }

// OthersWait reports whether another queue pair is in line.
func (s *Share) OthersWait() bool {
	return s.Window.first != nil && (s.Window.first != s || s.next != nil)
}

// Room returns how much more the queue pair may put in flight now: at least need, or else 0.
func (s *Share) Room(need int) int {
	if w := s.Window; (w.first == nil || w.first == s) && w.fits(need) {
		return max(need, w.limit-w.used)
	}
	return 0
}

// fits lets anything into an empty window, since the window may have shrunk below the size of a READ.
func (w *Window) fits(need int) bool { return w.used == 0 || w.used+need <= w.limit }

// Hold sets how much the queue pair has in flight.
func (s *Share) Hold(bytes int) {
	s.Window.used += bytes - s.held
	s.held = bytes
	s.Window.wakeFirst()
}

// Wait keeps the share's place in line, or takes the last, until need bytes are free.
func (s *Share) Wait(need int) {
	w := s.Window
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

// StopWaiting leaves the line.
func (s *Share) StopWaiting() {
	if s.need == 0 {
		return
	}
	w := s.Window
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
	s.prev, s.next, s.need = nil, nil, 0
	w.wakeFirst()
}

func (w *Window) wakeFirst() {
	if w.first != nil && w.fits(w.first.need) {
		w.first.Wake()
	}
}

// Delivered reports bytes that the peer has acknowledged.
func (s *Share) Delivered(bytes int) {
	w := s.Window
	w.settling = max(0, w.settling-bytes)
	w.earned += bytes
	if w.earned >= w.limit {
		w.earned, w.limit = 0, min(w.ceiling, w.limit+fullPacket)
	}
}

// Shrink halves the window, and reports whether it did. One burst of trouble
// draws many signals, so only a timeout can cut it twice in one round trip.
func (s *Share) Shrink(timeout bool) bool {
	w := s.Window
	if w.limit == w.floor || w.settling > 0 && !timeout {
		return false
	}
	w.limit, w.earned, w.settling = max(w.floor, w.limit/2), 0, w.used
	return true
}
