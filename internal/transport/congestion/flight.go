package congestion

import "github.com/gorxe/gorxe/internal/transport/clock"

// A Flight is the packets that one RC queue pair has sent and had no response to. It says when more may go.
//
// The packets count against the peer's window, and READs against the device's READ window too. Two rules keep
// queue pairs whose peers are dead from holding up the others:
//   - One that hears no response for long is silent. It then neither counts
//     against the windows nor waits for them, and sends little that is new.
//   - Those that were waiting behind it may be dead too. Each is suspect, and has
//     only one packet in flight until it hears a response.
type Flight struct {
	window, reads share
	cost          int // of one packet
	wanted        room

	packets   int
	uncounted int  // the oldest of them, which were sent before or during a silence, and do not count
	reading   bool // some of them ask for data

	silent   bool
	silentAt clock.Time
	timedOut bool // since the last response
}

// room is what a queue pair waits for in each window.
type room struct{ window, reads int }

// NewFlight returns a flight with no peer yet. It calls wake when a queue pair that had to wait may send.
func NewFlight(reads *Window, wake func()) Flight {
	return Flight{window: share{wake: wake}, reads: share{window: reads, wake: wake}, silentAt: clock.Never}
}

// Join moves an empty flight to the window of its peer, or to none.
func (f *Flight) Join(w *Window, pathMTU int) {
	f.Reset()
	f.window.window = w
	f.cost = Cost(pathMTU)
}

// Window returns the size of the peer's window, and how much of it all queue pairs have in use.
func (f *Flight) Window() (limit, used int) {
	if w := f.window.window; w != nil {
		return w.limit, w.used
	}
	return 0, 0
}

// Alone reports whether no other queue pair has anything in flight to the peer.
func (f *Flight) Alone() bool { return f.window.window.used == f.window.held }

// Quantum returns how many bytes may go before the next queue pair sends. Every quantum costs an ACK and its
// system calls, so a queue pair takes a quarter of the window, or at most fairShare if others wait.
func (f *Flight) Quantum(fairShare int) int {
	if f.window.othersWait() {
		return min(f.window.window.limit/4, fairShare)
	}
	return f.window.window.limit / 4
}

// Unanswered reports whether the queue pair has gone without a response for long.
func (f *Flight) Unanswered() bool { return f.silent || f.timedOut }

func (f *Flight) suspect() bool { return f.window.suspect || f.reads.suspect }

// ReadPiece returns how many packets to ask for at a time, of a READ with so many.
// Nothing acknowledges READ responses, so only the asking can pace them.
func (f *Flight) ReadPiece(packets int) int {
	switch window := f.window.window.limit / f.cost; {
	case f.suspect():
		return 1
	case packets > window:
		return max(1, window/2)
	}
	return packets
}

// A Request asks for room in the windows.
type Request struct {
	Packets     int  // that are ready to go
	Whole       bool // one packet asks for all of them, so they cannot go in part
	Read        bool
	StartsBurst bool
	SentBefore  int // packets that have been sent at least once, and not acknowledged
}

// Admit returns how many of the packets may go now. If none may, EndBurst has the queue pair woken when they can.
func (f *Flight) Admit(r Request) int {
	w := f.window.window
	limit := w.limit / f.cost
	// Waiting for room for a fair-sized run keeps GSO sends large.
	need := min(r.Packets, max(1, limit/2))
	switch {
	case f.silent:
		limit = min(limit, w.policy.silentLimit(r.SentBefore, f.timedOut || f.window.othersWait()))
		need = 1
	case f.suspect():
		limit = 1
		need = 1
	}
	if r.Whole {
		need = r.Packets
	}
	ownRoom := limit - f.packets
	tooLittle := need > ownRoom || r.StartsBurst && !f.silent && ownRoom < limit/4
	if f.packets > 0 && tooLittle {
		return 0 // its own next ACK will bring it back
	}
	packets := max(1, min(r.Packets, ownRoom))
	if f.silent {
		return packets
	}
	bytes := need * f.cost
	free := f.window.room(bytes)
	switch {
	case free == 0:
		f.wanted = room{window: bytes}
	case r.Read && f.reads.room(bytes) == 0:
		f.wanted = room{window: bytes, reads: bytes}
	default:
		return min(packets, free/f.cost)
	}
	return 0
}

// EndBurst follows the calls to Admit. A queue pair keeps its place in a line only if it sent nothing and still wants room.
func (f *Flight) EndBurst(sent bool) {
	wanted := f.wanted
	f.wanted = room{}
	if sent || wanted.window == 0 {
		f.window.stopWaiting()
	}
	if sent || wanted.reads == 0 {
		f.reads.stopWaiting()
	}
	switch {
	case wanted.reads > 0:
		f.window.wait(neverWoken)
		f.reads.wait(wanted.reads)
	case wanted.window > 0:
		f.window.wait(wanted.window)
	}
}

// Sent follows the sending of packets, or their being taken back, and is told how many are in flight now.
func (f *Flight) Sent(now clock.Time, inFlight int, reading bool) {
	if f.silentAt == clock.Never && !f.silent {
		f.awaitResponse(now)
	}
	f.hold(inFlight, reading)
}

// Acknowledged follows a response that covers so many more packets.
func (f *Flight) Acknowledged(now clock.Time, packets, inFlight int, reading bool) {
	f.silentAt = clock.Never
	if inFlight > 0 {
		f.awaitResponse(now)
	}
	f.uncounted = max(0, f.uncounted-packets)
	f.window.window.delivered(packets * f.cost)
	f.hold(inFlight, reading)
}

func (f *Flight) awaitResponse(now clock.Time) {
	f.silentAt = now.Add(f.window.window.policy.patience())
}

func (f *Flight) hold(packets int, reading bool) {
	f.packets = packets
	f.reading = reading
	f.uncounted = min(f.uncounted, packets)
	if f.silent {
		f.uncounted = packets
	}
	bytes := (packets - f.uncounted) * f.cost
	f.window.hold(bytes)
	if !reading {
		bytes = 0
	}
	f.reads.hold(bytes)
}

// Heard ends a silence, and reports whether that cut the window. Only now is a timeout
// known to have been a loss, and not a dead peer, which says nothing about the path that others share.
func (f *Flight) Heard(now clock.Time) (shrunk bool) {
	shrunk = f.timedOut && f.Shrink(now, Timeout)
	f.trust()
	return shrunk
}

func (f *Flight) trust() {
	f.silent = false
	f.timedOut = false
	f.window.suspect = false
	f.reads.suspect = false
}

// Shrink halves the peer's window unless it has just been halved, and reports whether it did.
func (f *Flight) Shrink(now clock.Time, why Trouble) bool { return f.window.window.shrink(now, why) }

// Deadline returns when HandleTimeout must next be called, or clock.Never.
func (f *Flight) Deadline() clock.Time { return f.silentAt }

// HandleTimeout makes the queue pair silent if it has waited too long.
func (f *Flight) HandleTimeout(now clock.Time) {
	if now >= f.silentAt {
		f.fallSilent(now)
	}
}

// AckTimedOut follows the expiry of the ACK timer.
func (f *Flight) AckTimedOut(now clock.Time) {
	f.fallSilent(now)
	f.timedOut = true
}

// fallSilent follows a long wait. Where the path is crowded, the queue pair keeps to the
// window instead: if each made way for the next, all would soon be sending, and timing out.
func (f *Flight) fallSilent(now clock.Time) {
	f.silent = !f.window.window.policy.crowded(now)
	f.silentAt = clock.Never
	if !f.silent {
		f.awaitResponse(now)
		return
	}
	for _, s := range [...]*share{&f.window, &f.reads} {
		if s.held > 0 {
			s.window.suspectWaiters()
		}
	}
	f.hold(f.packets, f.reading)
}

// Clear follows a go-back: nothing counts as in flight until it is sent again.
func (f *Flight) Clear() {
	f.silentAt = clock.Never
	f.window.stopWaiting()
	f.reads.stopWaiting()
	f.hold(0, false)
}

// Reset is Clear for a queue pair that will not send those packets again.
func (f *Flight) Reset() {
	f.Clear()
	f.trust()
}
