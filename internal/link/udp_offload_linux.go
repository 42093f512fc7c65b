package link

import (
	"net/netip"
	"slices"
	"sync/atomic"
)

// The ICRC of a GSO segment counts on its IPv4 ID being its index. That holds on this
// host, but a NIC that segments, or a router that joins and splits again, may number
// them otherwise. So a link sends to other IPv4 hosts as NICs do, one packet at a time
// and with no UDP checksum, unless the packet or the link's Config says that GSO is safe.

// mayUseGSO reports whether p may be a segment of a larger send.
func (l *udpLink) mayUseGSO(p *Packet) bool {
	return l.gso.Load() && (p.GSO || l.alwaysGSO(p.Route.Src, p.Route.Dst))
}

func (l *udpLink) alwaysGSO(src, dst netip.Addr) bool {
	return l.config.Offload == OffloadAlways || dst.Is6() || src.IsLoopback() || l.nearby.has(dst)
}

func (l *udpLink) OffloadTo(src, dst netip.Addr) Offload {
	switch {
	case !l.gso.Load():
		return OffloadNever
	case l.alwaysGSO(src, dst):
		return OffloadAlways
	}
	return OffloadWhereSafe
}

// nearby is the peers that have been found to be on this host.
type nearby struct {
	addrs atomic.Pointer[[]netip.Addr] // replaced, never changed, so that senders need no lock
}

func (n *nearby) learn(dst netip.Addr) {
	for local := isLocal(dst); ; {
		old := n.addrs.Load()
		if lists(old, dst) == local {
			return
		}
		var addrs []netip.Addr
		if old != nil {
			addrs = slices.DeleteFunc(slices.Clone(*old), func(a netip.Addr) bool { return a == dst })
		}
		if local {
			addrs = append(addrs, dst)
		}
		n.addrs.CompareAndSwap(old, &addrs)
	}
}

func (n *nearby) has(dst netip.Addr) bool { return lists(n.addrs.Load(), dst) }

func lists(addrs *[]netip.Addr, addr netip.Addr) bool {
	return addrs != nil && slices.Contains(*addrs, addr)
}

// isLocal reports whether addr is this host's: only then can a socket be bound to it and
// also reach it from there. Listing the interfaces would cost far more, for every queue pair.
func isLocal(addr netip.Addr) bool {
	_, err := (&socket{addr: addr}).pathMTU(addr)
	return err == nil
}
