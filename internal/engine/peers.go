package engine

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/transport/congestion"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/packet"
)

// A peerEntry is a row of the device's table of peers.
type peerEntry struct {
	peer.Peer
	addr    netip.Addr
	offload link.Offload
	users   int  // queue pairs that are connected to it
	former  bool // it is in the device's formerPeers
}

// usePeer connects q to the peer at the end of route, or to none if route is nil.
func (d *Device) usePeer(q *QP, route *packet.Envelope) {
	old := q.peer
	q.peer = nil
	var shared *peer.Peer
	if route != nil {
		q.peer = d.joinPeer(route)
		shared = &q.peer.Peer
	}
	q.requester.UsePeer(shared)
	q.responder.UsePeer(shared)
	if old != nil {
		d.leavePeer(old)
	}
}

func (d *Device) joinPeer(route *packet.Envelope) *peerEntry {
	p := d.peers[route.Dst]
	if p == nil {
		p = &peerEntry{addr: route.Dst}
		d.peers[route.Dst] = p
	}
	if p.users == 0 {
		p.Restart()
		p.Window = congestion.NewWindow(d.info.Buffer)
		if d.config.FastRecovery {
			p.Window = congestion.NewAdaptiveWindow(d.info.Buffer, &p.Path)
		}
		p.offload = d.info.OffloadTo(route.Src, route.Dst)
		p.Proof.Needed = p.offload == link.OffloadWhereSafe
	}
	p.Forget()
	p.users++
	return p
}

// maxFormerPeers bounds the peers that are remembered after their last queue pair has gone.
// They are kept for Peers, and so that a reconnection does not test the path all over again.
const maxFormerPeers = 256

func (d *Device) leavePeer(p *peerEntry) {
	p.users--
	if p.users > 0 || p.former {
		return
	}
	p.former = true
	d.formerPeers = append(d.formerPeers, p)
	if len(d.formerPeers) > maxFormerPeers {
		oldest := d.formerPeers[0]
		d.formerPeers = d.formerPeers[1:]
		oldest.former = false
		if oldest.users == 0 {
			delete(d.peers, oldest.addr)
		}
	}
}

// A PeerWay is how one peer is reached, or was last.
type PeerWay struct {
	Addr netip.Addr
	Way  peer.Way
}

// Peers lists the addresses that queue pairs are or were lately connected to, in order. It works after Close too.
func (d *Device) Peers() (ways []PeerWay) {
	list := func() error {
		for _, addr := range slices.SortedFunc(maps.Keys(d.peers), netip.Addr.Compare) {
			p := d.peers[addr]
			ways = append(ways, PeerWay{addr, p.Way(p.offload)})
		}
		return nil
	}
	if err := d.Exclusive(list); err != nil {
		_ = list() // nothing changes a closed device
	}
	return ways
}

// allowGSOToGorxes marks the packets for peers that take GSO whatever the path does to their IPv4 IDs.
func (d *Device) allowGSOToGorxes(out *link.Batch) {
	var route *packet.Envelope
	toGorxe := false
	for i := range out.Packets {
		p := &out.Packets[i]
		if p.Route != route {
			route = p.Route
			to := d.peers[route.Dst]
			toGorxe = to != nil && to.users > 0 && to.IsGorxe()
		}
		p.GSO = p.GSO || toGorxe
	}
}

// maxDatagramSenders bounds the senders of UD packets whose IPv4 IDs a device remembers.
const maxDatagramSenders = 4096

// trustsID judges the IPv4 ID that a packet's ICRC implies, by the IDs that its sender has used before.
func (r *receiverTask) trustsID(q *QP, e *packet.Envelope, length int) bool {
	d, marked := r.device, r.mark != link.Unmarked
	if d.info.SeesHeader || d.config.ICRC == ICRCOff || !e.Dst.Is4() {
		return true
	}
	if q.peer != nil {
		return q.peer.IDs.Admit(e, length, marked)
	}
	if r.datagramSenders == nil || len(r.datagramSenders) > maxDatagramSenders {
		r.datagramSenders = map[netip.Addr]icrc.History{}
	}
	history := r.datagramSenders[e.Src]
	trusted := history.Admit(e, length, marked)
	r.datagramSenders[e.Src] = history
	return trusted
}
