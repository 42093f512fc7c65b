// Package private is a network inside one process. It uses no socket, so nothing
// outside can reach it, and its addresses need not be the host's.
package private

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

// mtu is that of jumbo frames, which carry the largest path MTU.
const mtu = 9000

// A Network is a switch with no delay. The zero Network is empty, and ready for use.
type Network struct {
	mu sync.RWMutex
	// ports lists who receives each address: one port, or the members of a group.
	ports map[netip.Addr][]*port
}

// Attach returns a link with the addresses of cfg.
func (n *Network) Attach(cfg link.Config) (link.Link, error) {
	p := &port{network: n, mark: cfg.Mark, inbox: newInbox(cfg.Buffer)}
	// Buffer is counted as Linux does, which doubles what was asked for.
	p.info = link.Info{MTU: mtu, Buffer: 2 * cfg.Buffer, SeesHeader: true, MaxReceive: pageBytes}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range cfg.Addrs {
		addr = addr.WithZone("")
		if len(n.ports[addr]) > 0 {
			return nil, fmt.Errorf("%w: another device of the private network has %v; give each its own", link.ErrAddrInUse, addr)
		}
		p.info.Addrs = append(p.info.Addrs, addr)
	}
	for _, addr := range p.info.Addrs {
		n.add(addr, p)
	}
	return p, nil
}

func (n *Network) add(addr netip.Addr, p *port) {
	if n.ports == nil {
		n.ports = map[netip.Addr][]*port{}
	}
	n.ports[addr] = append(n.ports[addr], p)
}

func (n *Network) remove(addr netip.Addr, p *port) {
	n.ports[addr] = slices.DeleteFunc(n.ports[addr], func(other *port) bool { return other == p })
	if len(n.ports[addr]) == 0 {
		delete(n.ports, addr)
	}
}

// A port is one device's link.
type port struct {
	*inbox
	network *Network
	info    link.Info
	mark    link.Mark
}

func (p *port) Info() link.Info { return p.info }

func (p *port) PathMTU(_, dst netip.Addr) (int, error) {
	p.network.mu.RLock()
	defer p.network.mu.RUnlock()
	if len(p.network.ports[dst]) == 0 {
		return 0, fmt.Errorf("%w: no device of the private network has %v; use a device's own address, or leave out --private to reach other hosts",
			link.ErrUnreachable, dst)
	}
	return mtu, nil
}

func (p *port) Join(group netip.Addr) error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.network.add(group, p)
	return nil
}

func (p *port) Leave(group netip.Addr) error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.network.remove(group, p)
	return nil
}

func (p *port) Close() error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	for addr := range p.network.ports {
		p.network.remove(addr, p)
	}
	return nil
}

func (p *port) NewSender() link.Sender { return &sender{network: p.network, mark: p.mark} }

type sender struct {
	network *Network
	mark    link.Mark
	summer  icrc.Summer
}

func (s *sender) Seal(b *link.Batch) {
	for _, p := range b.Packets {
		p.Route.SrcPort = s.mark.Port(p.Route.Src)
		s.summer.Seal(p.Route, p.ID, p.Data)
	}
}

// Send never fails: like a switch, it loses in silence what has nowhere to go.
func (s *sender) Send(b *link.Batch) (failed int, err error) {
	s.network.mu.RLock()
	defer s.network.mu.RUnlock()
	for packets := b.Packets; len(packets) > 0; {
		route := packets[0].Route
		n := sameRoute(packets, route)
		for _, p := range s.network.ports[route.Dst] {
			p.put(packets[:n])
		}
		packets = packets[n:]
	}
	return 0, nil
}

// sameRoute counts the packets at the front that take route.
func sameRoute(packets []link.Packet, route *packet.Envelope) (n int) {
	for n < len(packets) && packets[n].Route == route {
		n++
	}
	return n
}
