package requester

import (
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// This file decides when an RC request may go, and never what its packets hold.
// The queue pairs that talk to one peer share a window, and take turns when it is full.

// silentWindow is how many packets a silent queue pair may still bring its flight up to, in classic recovery.
const silentWindow = 16

// room is what a queue pair waits for, in its peer's window and in the device's intake.
type room struct{ window, intake int }

// UsePeer connects an idle requester to a peer, or to none.
func (r *Requester) UsePeer(p *peer.Peer) {
	r.forgetFlight()
	r.peer = p
	r.share.Window = nil
	if p != nil && r.qp.Type == qp.RC {
		r.share.Window = p.Window
	}
}

// Window returns the size of the window that the queue pair shares, and how much of it is in use.
func (r *Requester) Window() (limit, used int) {
	if r.share.Window == nil {
		return 0, 0
	}
	return r.share.Limit(), r.share.Used()
}

// packetCost returns what each PSN in flight is charged against the window.
func (r *Requester) packetCost() int { return congestion.Cost(r.qp.Attr.PathMTU) }

// readPiece returns how many of a READ's packets to ask for at a time. Nothing
// acknowledges READ responses, so only the asking can pace them.
func (r *Requester) readPiece(packets int) int {
	if window := r.share.Limit() / r.packetCost(); packets > window {
		return max(1, window/2)
	}
	return packets
}

// quota returns how many bytes may go in one turn. Every turn costs an ACK and its
// system calls, so a queue pair takes a quarter of the window, or less if others wait.
func (r *Requester) quota() int {
	switch {
	case r.qp.Type != qp.RC:
		return turn.BurstBytes
	case r.share.OthersWait():
		return min(r.share.Limit()/4, 2*turn.BurstBytes)
	}
	return r.share.Limit() / 4
}

// admit applies RC's limits to the next packets of wr. It returns how many may
// go, or else the room that is worth waiting for, if any.
func (r *Requester) admit(wr *work.Send, packets int, startsBurst bool) (allowed int, want room) {
	cost := r.packetCost()
	window := r.share.Limit() / cost
	switch {
	case r.silent && r.path() != nil:
		window = 1 // the silence may come of many queue pairs overrunning one buffer
	case r.silent:
		window = min(window, max(silentWindow, int(r.sent-r.unacked)))
	}
	// Waiting for room for a fair-sized run keeps GSO sends large.
	need := min(packets, int(wr.End()-r.next), max(1, window/2))
	if r.silent {
		need = 1
	}
	if work.TraitsOf(wr.Op).NeedsResource() {
		if r.awaited >= max(1, int(r.qp.Attr.InitiatorDepth)) {
			return 0, room{}
		}
		need = int(r.pieceEnd(wr, r.next) - r.next)
	}
	ownRoom := window - int(r.next-r.unacked)
	if r.next != r.unacked && (need > ownRoom || startsBurst && !r.silent && ownRoom < window/4) {
		return 0, room{} // its own next ACK will bring it back
	}
	if !r.silent {
		packets = min(packets, r.share.Room(need*cost)/cost)
		if packets == 0 {
			return 0, room{window: need * cost}
		}
		if wr.Op == qp.Read && r.path() != nil && r.intake.Room(need*cost) == 0 {
			return 0, room{window: need * cost, intake: need * cost}
		}
	}
	return max(1, min(packets, ownRoom)), room{}
}

// queueForRoom ends a burst. The queue pair keeps its place in the window's line
// only if it sent nothing and still wants room.
func (r *Requester) queueForRoom(sent bool, want room) {
	if sent || want.window == 0 {
		r.share.StopWaiting()
	}
	if sent || want.intake == 0 {
		r.intake.StopWaiting()
	}
	switch {
	case want.intake > 0:
		r.share.KeepPlace()
		r.intake.Wait(want.intake)
	case want.window > 0:
		r.share.Wait(want.window)
	}
}

// chargeWindow follows the sending of packets.
func (r *Requester) chargeWindow(t *turn.Turn) {
	if r.silentAt == clock.Never && !r.silent {
		r.silentAt = t.Now.Add(r.share.Patience())
	}
	r.updateShare()
}

// creditWindow follows the acknowledgement of packets.
func (r *Requester) creditWindow(t *turn.Turn, packets int) {
	r.silentAt = clock.Never
	if r.next != r.unacked {
		r.silentAt = t.Now.Add(r.share.Patience())
	}
	r.share.Delivered(packets * r.packetCost())
	r.updateShare()
}

// updateShare tells the window how much is in flight now.
func (r *Requester) updateShare() {
	r.excused = min(max(r.excused, r.unacked), r.next)
	if r.silent {
		r.excused = r.next
	}
	flight := int(r.next-r.excused) * r.packetCost()
	r.share.Hold(flight)
	if r.awaited == 0 || r.path() == nil {
		flight = 0
	}
	r.intake.Hold(flight)
}

func (r *Requester) releaseShare() {
	r.silentAt = clock.Never
	if r.share.Window != nil {
		r.share.StopWaiting()
		r.share.Hold(0)
		r.intake.StopWaiting()
		r.intake.Hold(0)
	}
}

// fallSilent follows a long wait. Where the path is crowded, the queue pair keeps to the
// window instead: if each made way for the next, all would soon be sending, and timing out.
func (r *Requester) fallSilent(t *turn.Turn) {
	r.silent, r.silentAt = true, clock.Never
	if path := r.path(); path != nil && path.Crowded(t.Now) {
		r.silent, r.silentAt = false, t.Now.Add(r.share.Patience())
	}
	r.updateShare()
}

// heard ends a silence. Only now is a timeout known to have been a loss, and not
// a dead peer, which says nothing about the path that others share.
func (r *Requester) heard(t *turn.Turn) {
	if r.timedOut {
		r.shrinkWindow(t, congestion.Timeout)
	}
	r.silent, r.timedOut = false, false
}

// HandleCongestion slows down, on a CNP or on READ data that came with a congestion mark.
func (r *Requester) HandleCongestion(t *turn.Turn) {
	if r.share.Window != nil {
		r.shrinkWindow(t, congestion.Congestion)
	}
}

func (r *Requester) shrinkWindow(t *turn.Turn, why congestion.Trouble) {
	switch path := r.path(); {
	case path == nil:
	case why == congestion.Congestion:
		path.Congested(t.Now)
	default:
		path.Lost(t.Now)
	}
	shrunk := r.share.Shrink(why)
	if shrunk {
		r.note(t, trace.WindowShrunk, r.unacked, r.share.Limit(), "")
	}
}
