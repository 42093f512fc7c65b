package engine

import (
	"net/netip"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/packet"
)

// A peerEntry is a row of the device's table of peers.
type peerEntry struct {
	peer.Peer
	addr  netip.Addr
	users int // queue pairs that are connected to it
}

// usePeer connects q to the peer at dst, or to none if dst is not valid.
func (d *Device) usePeer(q *QP, dst netip.Addr) {
	if old := q.peer; old != nil {
		old.users--
		if old.users == 0 {
			delete(d.peers, old.addr)
		}
	}
	q.peer = nil
	var shared *peer.Peer
	if dst.IsValid() {
		q.peer = d.peerAt(dst)
		q.peer.users++
		q.peer.Forget()
		shared = &q.peer.Peer
	}
	q.requester.UsePeer(shared)
	q.responder.UsePeer(shared)
}

func (d *Device) peerAt(addr netip.Addr) *peerEntry {
	p := d.peers[addr]
	if p == nil {
		p = &peerEntry{addr: addr}
		p.Window = congestion.NewWindow(d.info.Buffer)
		if d.config.FastRecovery {
			p.Window = congestion.NewAdaptiveWindow(d.info.Buffer)
		}
		d.peers[addr] = p
	}
	return p
}

// maxStrangers bounds the senders of datagrams whose IDs a device remembers.
const maxStrangers = 4096

// trustsID judges the IPv4 ID that a packet's ICRC implies, by the IDs that its sender has used before.
func (r *receiverTask) trustsID(q *QP, e *packet.Envelope, length int) bool {
	d, marked := r.device, r.mark != link.Unmarked
	if d.info.SeesHeader || d.config.ICRC == ICRCOff || !e.Dst.Is4() {
		return true
	}
	if q.peer != nil {
		return q.peer.IDs.Admit(e, length, marked)
	}
	if r.strangers == nil || len(r.strangers) > maxStrangers {
		r.strangers = map[netip.Addr]icrc.History{}
	}
	history := r.strangers[e.Src]
	trusted := history.Admit(e, length, marked)
	r.strangers[e.Src] = history
	return trusted
}
