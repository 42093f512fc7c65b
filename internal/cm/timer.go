package cm

import (
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet/mad"
)

// An endpoint has one timer, and starts it in one of three ways. sendUntilAnswered waits for the peer, awaitOwner waits
// for the endpoint's owner, and enterTimeWait waits for old packets to leave the network. handleTimeout ends all three.

const (
	// The kernel's choices, which a REQ announces.
	defaultResponseTimeout mad.Timeout = 20 // 4.3 s
	maxRetries             int         = 15

	// A peer chooses how long we wait and how often we resend, but only within these bounds.
	shortestWait mad.Timeout = 12 // 17 ms
	longestWait  mad.Timeout = 22 // 17 s

	// serviceTimeout is how long an endpoint's owner may take to answer a REQ or a
	// REP. It is what our MRAs ask for, and the most that a peer's MRA gets.
	serviceTimeout mad.Timeout = 24 // 69 s

	// maxTimeWait is the number of connections beyond which time-wait is skipped.
	maxTimeWait = 1 << 16
)

func bounded(t mad.Timeout) time.Duration { return min(max(t, shortestWait), longestWait).Duration() }

// Advance sets the time for the calls that follow, and acts on every deadline that has passed.
func (m *Machine) Advance(now clock.Time) {
	m.now = max(m.now, now)
	for due := m.timers.TakeDue(m.now); due != nil; due = m.timers.TakeDue(m.now) {
		due.Owner.handleTimeout()
	}
}

// Deadline returns when Advance next has work to do, or clock.Never.
func (m *Machine) Deadline() clock.Time { return m.timers.Deadline() }

// sendUntilAnswered enters a state in which the timer resends m.
func (e *Endpoint) sendUntilAnswered(s state, m mad.MAD) {
	e.state = s
	e.retriesLeft = e.maxRetries
	e.extended = false
	e.sendAndKeep(m)
	e.startTimer(e.interval)
}

// awaitOwner enters a state that only a call from the endpoint's owner should end.
func (e *Endpoint) awaitOwner(s state, limit time.Duration, event Event) {
	e.state = s
	e.retriesLeft = 0
	e.startTimer(limit)
	e.emit(event)
}

// enterTimeWait keeps the endpoint on record for d, so that late duplicates find it.
func (e *Endpoint) enterTimeWait(d time.Duration) {
	if len(e.m.byID) > maxTimeWait {
		d = 0
	}
	e.state = timeWait
	e.retriesLeft = 0
	forget(e.m.byPeerQP, e.peerQP, e) // the peer is free to connect that QP again
	e.startTimer(d)
}

// timeWaitForPackets waits until the connection's packets have left the network.
func (e *Endpoint) timeWaitForPackets() { e.enterTimeWait(bounded(e.qp.Timeout)) }

// timeWaitForResends waits long enough to answer a request again, if the answer gets lost.
func (e *Endpoint) timeWaitForResends(theirs mad.Timeout) { e.enterTimeWait(2 * bounded(theirs)) }

func (e *Endpoint) handleTimeout() {
	if e.retriesLeft > 0 {
		e.retriesLeft--
		e.m.count(Resent, e.local.Addr(), e.last)
		e.send(e.last)
		e.startTimer(e.interval)
		return
	}
	switch e.state {
	case reqSent, repSent, repReceived:
		e.giveUp()
		e.emit(Event{Kind: Unreachable, TimedOut: true})
	case reqReceived, sidrReceived:
		// Not ReasonTimeout: the kernel cannot match that to a REQ that it has sent.
		e.reject(mad.ReasonNoResources, nil)
		e.emit(Event{Kind: Unreachable, TimedOut: true})
	case sidrSent:
		e.finish()
		e.emit(Event{Kind: Unreachable, TimedOut: true})
	case dreqSent:
		e.timeWaitForPackets()
		e.emit(Event{Kind: Disconnected, TimedOut: true})
	case dreqReceived:
		e.disconnect()
	case timeWait:
		e.finish()
		if e.connected {
			e.emit(Event{Kind: TimeWaitExit})
		}
	}
}

func (e *Endpoint) startTimer(d time.Duration) {
	e.timer.Owner = e
	e.m.timers.Start(&e.timer, e.m.now.Add(d))
}

func (e *Endpoint) stopTimer() { e.m.timers.Stop(&e.timer) }
