package link

import (
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/packet"
)

// The ICRC of a GSO segment counts on its IPv4 ID being its index. That holds on this
// host, but a NIC that segments, or a router that joins and splits again, may number
// them otherwise. So unless told to, a link sends to other hosts as NICs do: one packet
// at a time, with no UDP checksum. Linux refuses GSO on a socket that omits the
// checksum, so peers on this host are served from a second one.

// A localSocket only sends, from a port of its own.
type localSocket struct {
	fd   int
	port uint16
}

func (s *socket) keepGSOOnThisHost(buffer int) error {
	fd, err := newDatagramSocket(s.addr)
	if err != nil {
		return err
	}
	s.local = &localSocket{fd: fd}
	second := socket{fd: fd, addr: s.addr, iface: s.iface}
	if err = second.configure(buffer); err != nil {
		return err
	}
	if err = second.filter(dropAll); err != nil {
		return err
	}
	var bound unix.Sockaddr
	if err = unix.Bind(fd, sockaddr(s.addr, 0, s.iface)); err == nil {
		bound, err = unix.Getsockname(fd)
	}
	if err != nil {
		return fmt.Errorf("binding a second UDP port on %v: %w", s.addr, err)
	}
	s.local.port = uint16(bound.(*unix.SockaddrInet4).Port)
	return s.omitChecksum()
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

// A way is how packets leave for one peer.
type way struct {
	port uint16
	gso  bool
}

func (l *udpLink) wayFor(route *packet.Envelope) way {
	switch s := l.socketFor(route.Src); {
	case s == nil || s.local == nil:
		return way{packet.Port, true}
	case l.nearby.has(route.Dst):
		return way{s.local.port, true}
	}
	return way{packet.Port, false}
}
