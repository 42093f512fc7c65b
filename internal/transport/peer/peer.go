// Package peer holds what a device knows of another device, for all the queue pairs that are connected to it.
//
// Towards a peer that is not known to be gorxe, a device does only what Linux's rxe or a ConnectX
// also does, since other designs were tested against those.
package peer

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/early"
	"github.com/gorxe/gorxe/packet"
)

// A Peer is the device at one address. The methods that only read may be called from either task.
type Peer struct {
	// These belong to the requester task.
	Window *congestion.Window
	Path   congestion.Path
	// These belong to the receiver task.
	IDs  icrc.History
	Gaps early.Gaps

	Proof Proof
	maker atomic.Uint32
}

// The values of maker.
const (
	unheard = iota
	classicGorxe
	fastGorxe
	foreign
)

// IsGorxe reports whether the peer is known to be gorxe.
func (p *Peer) IsGorxe() bool {
	maker := p.maker.Load()
	return maker == classicGorxe || maker == fastGorxe
}

// IsFastGorxe reports whether it is known to use fast recovery too.
func (p *Peer) IsFastGorxe() bool { return p.maker.Load() == fastGorxe }

// IsForeign reports whether it has sent a packet that gorxe's udp link would not have.
func (p *Peer) IsForeign() bool { return p.maker.Load() == foreign }

// Observe classifies the peer by a valid packet from it. gorxe's mark in the UDP source port is not enough, since
// another device may use such a port by chance. One packet that gorxe would not have sent makes the peer foreign until
// Forget.
func (p *Peer) Observe(mark link.Mark, e *packet.Envelope, header *packet.Packet) {
	maker := uint32(classicGorxe)
	switch {
	case mark == link.Unmarked || !looksLikeGorxe(e, header):
		maker = foreign
	case mark == link.FastGorxe:
		maker = fastGorxe
	}
	if known := p.maker.Load(); known != maker && known != foreign {
		p.maker.Store(maker)
	}
}

// looksLikeGorxe tells gorxe from a ConnectX, whose IDs count up and whose ACKs mostly
// give credits, and from Linux's rxe, whose IDs count up and which clears MigReq.
func looksLikeGorxe(e *packet.Envelope, p *packet.Packet) bool {
	givesCredits := p.Opcode.Has(packet.HasAETH) && p.AETH.Syndrome.IsAck() && p.AETH.Syndrome != packet.Ack
	return icrc.IsSegmentID(e) && !givesCredits && (p.MigReq || p.Opcode == packet.CongestionNotification)
}

// Forget is called for each new connection, which may be to another device at the same address.
func (p *Peer) Forget() { p.maker.Store(unheard) }

// Restart is called for the first connection after a time with none. It forgets everything but the times of the GSO
// trials.
func (p *Peer) Restart() {
	p.Path = congestion.Path{}
	p.IDs = icrc.History{}
	p.Gaps = early.Gaps{}
	p.Proof.Withdraw()
}
