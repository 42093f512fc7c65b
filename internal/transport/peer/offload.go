package peer

import (
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
)

// A trial is a small GSO send that tests the path. Its packets may arrive with bad ICRCs, so a peer gets at most
// trialsInPeriod failed trials in each trialPeriod.
const (
	TrialPackets   = 3
	trialsInPeriod = 5
	trialPeriod    = time.Minute
)

// A Proof says whether the path to a foreign peer has been seen to keep the IPv4 IDs of a GSO send.
// Holds and Withdraw may be called from either task. The rest belongs to the requester task.
type Proof struct {
	Needed bool // the link uses GSO to the peer only where it is told that it may
	holds  atomic.Bool
	trying bool
	tried  bool
	// blockedUntil has a time for each of the latest trials that has not been confirmed, the oldest first.
	blockedUntil [trialsInPeriod]clock.Time
}

// Holds reports whether GSO may be used for what can be sent again without it.
func (p *Proof) Holds() bool { return p.holds.Load() }

// Withdraw stops the use of GSO, after a loss.
func (p *Proof) Withdraw() {
	if p.Holds() {
		p.holds.Store(false)
	}
}

// MayTry reports whether a trial may start now.
func (p *Proof) MayTry(now clock.Time) bool {
	return p.Needed && !p.trying && now >= p.blockedUntil[0]
}

// StartTrial counts a trial as failed, until Confirm says otherwise.
func (p *Proof) StartTrial(now clock.Time) {
	p.trying = true
	p.tried = true
	copy(p.blockedUntil[:], p.blockedUntil[1:])
	p.blockedUntil[trialsInPeriod-1] = now.Add(trialPeriod)
}

// EndTrial records whether the trial's packets arrived.
func (p *Proof) EndTrial(arrived bool) {
	p.trying = false
	p.holds.Store(arrived)
}

// Confirm records that GSO has carried more than a trial, so any trials that failed before met ordinary loss.
func (p *Proof) Confirm() { p.blockedUntil = [trialsInPeriod]clock.Time{} }

// A Way is how a peer is reached, and why.
type Way uint8

// The ways.
const (
	PlainAlways Way = iota
	PlainUnheard
	PlainUntried
	PlainAfterLoss
	GSOAlways
	GSOToGorxe
	GSOProven
)

var ways = [...]string{
	PlainAlways:    "one packet at a time, because GSO is turned off or the link has none",
	PlainUnheard:   "one packet at a time, because it is on another host and has not answered",
	PlainUntried:   "one packet at a time, because it is not gorxe; with fast recovery, a burst of RC requests tries GSO",
	PlainAfterLoss: "one packet at a time, because it is not gorxe and packets sent by GSO were lost",
	GSOAlways:      "by GSO, because it is on this host or on IPv6, or offload was asked for",
	GSOToGorxe:     "by GSO, because it is gorxe",
	GSOProven:      "by GSO, because the path has been seen to keep the IPv4 IDs",
}

func (w Way) String() string { return ways[w] }

// Way returns how the peer is reached by a link that uses GSO to it as offload says.
func (p *Peer) Way(offload link.Offload) Way {
	switch {
	case offload == link.OffloadNever:
		return PlainAlways
	case offload == link.OffloadAlways:
		return GSOAlways
	case p.IsGorxe():
		return GSOToGorxe
	case p.Proof.Holds():
		return GSOProven
	case p.Proof.tried:
		return PlainAfterLoss
	case p.IsForeign():
		return PlainUntried
	}
	return PlainUnheard
}
