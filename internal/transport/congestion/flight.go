package congestion

import "github.com/gorxe/gorxe/internal/transport/clock"

// A Flight is the packets that one RC queue pair has sent and had no response to. It says when more may go.
//
// For each burst, the requester calls:
//  1. Quantum, for how many bytes the burst may have.
//  2. Admit, for each request, and Sent when it has built the packets.
//  3. EndBurst, which puts the queue pair in line if it found no room.
//
// Then Acknowledged gives room back as responses come, and Clear gives all of it back before a resend.
//
// The packets count against the peer's window, and READs also against the device's READ window. Two rules keep queue
// pairs whose peers are dead from holding up the others:
//   - A queue pair that gets no response for a long time is silent. It neither counts against the windows nor waits for
//     them, and it sends few new packets.
//   - The queue pairs that were waiting behind it may have dead peers too. Each is suspect, and has only one packet in
//     flight until it gets a response.
type Flight struct {
	window, reads share
	cost          int // of one packet
	wanted        room

	packets   int
	uncounted int  // the oldest of them, sent before or during a silence, which do not count against the windows
	reading   bool // some of them are READs or atomics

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

// Quantum returns how many bytes a queue pair may send before the next one is served. Each quantum costs an ACK and its
// system calls, so it is a quarter of the window, or at most fairShare if others wait.
func (f *Flight) Quantum(fairShare int) int {
	if f.window.othersWait() {
		return min(f.window.window.limit/4, fairShare)
	}
	return f.window.window.limit / 4
}

// Unanswered reports whether the queue pair has gone without a response for long.
func (f *Flight) Unanswered() bool { return f.silent || f.timedOut }

func (f *Flight) suspect() bool { return f.window.suspect || f.reads.suspect }

// ReadPiece returns how many response packets to ask for at a time, for a READ of the given number. Nothing
// acknowledges READ responses, so the requester can pace them only by asking for fewer.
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
	Whole       bool // a READ or an atomic: one packet asks for all the PSNs, so all must fit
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
		return 0 // its own next ACK makes room, so it need not wait in line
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

// EndBurst is called after a burst's calls to Admit. A queue pair keeps its place in line only if it sent nothing and
// still wants room.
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

// Sent records how many packets are in flight, after some have been sent or taken back.
func (f *Flight) Sent(now clock.Time, inFlight int, reading bool) {
	if f.silentAt == clock.Never && !f.silent {
		f.awaitResponse(now)
	}
	f.hold(inFlight, reading)
}

// Acknowledged records a response that covers the given number of packets, and how many are still in flight.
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
	f.silentAt = now.Add(f.window.window.policy.silenceTimeout())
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

// Heard records that the peer has responded, and reports whether that cut the window. A timeout cuts the window only
// now, when it is known to have been a loss. A dead peer says nothing about the path that others share.
func (f *Flight) Heard(now clock.Time) (shrunk bool) {
	shrunk = f.timedOut && f.Shrink(now, Timeout)
	f.endSilence()
	return shrunk
}

func (f *Flight) endSilence() {
	f.silent = false
	f.timedOut = false
	f.window.suspect = false
	f.reads.suspect = false
}

// Shrink halves the peer's window unless it has just been halved, and reports whether it did.
func (f *Flight) Shrink(now clock.Time, why Signal) bool { return f.window.window.shrink(now, why) }

// Deadline returns when HandleTimeout must next be called, or clock.Never.
func (f *Flight) Deadline() clock.Time { return f.silentAt }

// HandleTimeout makes the queue pair silent if it has waited too long.
func (f *Flight) HandleTimeout(now clock.Time) {
	if now >= f.silentAt {
		f.fallSilent(now)
	}
}

// AckTimedOut records that the ACK timer has expired.
func (f *Flight) AckTimedOut(now clock.Time) {
	f.fallSilent(now)
	f.timedOut = true
}

// fallSilent makes the queue pair silent, unless the path is congested. Then it keeps to the window: if each queue pair
// gave up its room to the next, all would soon be sending, and timing out.
func (f *Flight) fallSilent(now clock.Time) {
	f.silent = !f.window.window.policy.congested(now)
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

// Clear is called when the requester goes back. Nothing counts as in flight until it is sent again.
func (f *Flight) Clear() {
	f.silentAt = clock.Never
	f.window.stopWaiting()
	f.reads.stopWaiting()
	f.hold(0, false)
}

// Reset is Clear for a queue pair that will not send those packets again.
func (f *Flight) Reset() {
	f.Clear()
	f.endSilence()
}
