// Package congestion limits how much is in flight to one peer.
//
// RoCE assumes a network that loses nothing, and recovers from a loss by sending
// everything after it again. A socket buffer that overflows is such a loss, so
// all the queue pairs that talk to one address share a window that fits its buffer.
//
// window.go shares a window out, policy.go decides its size, and path.go turns
// round trips into the waits of fast recovery.
package congestion

// A Window is the allowance for one peer, in bytes of Cost.
type Window struct {
	Path *Path // nil unless the window is adaptive

	limit, floor, ceiling int
	used                  int
	first, last           *Share

	earned       int  // bytes acknowledged towards the next growth
	settling     int  // bytes still in flight from before the last cut
	peak         int  // the most that has been in flight since then
	starting     bool // it has met no trouble yet
	sinceLoss    int  // bytes acknowledged since the last loss
	lossInterval int  // the average of that, from loss to loss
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

// Used returns how much of it all the queue pairs have in flight.
func (s *Share) Used() int { return s.Window.used }

// OthersWait reports whether another queue pair is in line.
func (s *Share) OthersWait() bool {
	return s.Window.first != nil && (s.Window.first != s || s.next != nil)
}

// Alone reports whether no other queue pair has anything in flight.
func (s *Share) Alone() bool { return s.Window.used == s.held }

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
	s.Window.peak = max(s.Window.peak, s.Window.used)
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

// KeepPlace is Wait for a queue pair that something else holds up, and will wake.
func (s *Share) KeepPlace() { s.Wait(neverWoken) }

const neverWoken = -1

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
	if w.first != nil && w.first.need != neverWoken && w.fits(w.first.need) {
		w.first.Wake()
	}
}
