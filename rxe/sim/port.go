package sim

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/packet"
)

// maxReceive leaves room for the few packets that can arrive while another goroutine has the device.
const maxReceive = 8 * packet.MaxLen

// A port is one device's link to the network. The network's mutex guards it.
type port struct {
	network *Network
	info    link.Info
	mark    link.Mark
	device  atomic.Pointer[engine.Device]

	groups   []netip.Addr
	inbox    []link.Datagram
	busyTill time.Duration // when the switch will have sent all that it has queued for this port
}

func (n *Network) attach(cfg link.Config) (*port, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, addr := range cfg.Addrs {
		if n.byAddr[addr] != nil {
			return nil, fmt.Errorf("%w: another simulated device has %v; leave Addr unset to get a free one", link.ErrAddrInUse, addr)
		}
	}
	for len(cfg.Addrs) == 0 {
		n.hosts++
		if addr := netip.AddrFrom4([4]byte{10, byte(n.hosts >> 16), byte(n.hosts >> 8), byte(n.hosts)}); n.byAddr[addr] == nil {
			cfg.Addrs = append(cfg.Addrs, addr)
		}
	}
	p := &port{network: n, mark: cfg.Mark, info: link.Info{Addrs: cfg.Addrs, MTU: n.config.MTU, Buffer: 2 * cfg.Buffer, SeesHeader: true, MaxReceive: maxReceive}}
	n.ports = append(n.ports, p)
	n.schedule.setInUse(true)
	for _, addr := range cfg.Addrs {
		n.byAddr[addr] = p
	}
	return p, nil
}

func (p *port) locked(f func()) error {
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	f()
	return nil
}

func (p *port) Info() link.Info { return p.info }

func (p *port) Receive() (datagrams []link.Datagram) {
	_ = p.locked(func() {
		datagrams = p.inbox
		p.inbox = nil
	})
	return datagrams
}

// The network calls the device when a packet arrives, so nobody waits.

func (p *port) Wait(time.Time) {}

func (p *port) Interrupt() {}

func (p *port) PathMTU(_, _ netip.Addr) (int, error) { return p.info.MTU, nil }

func (p *port) Join(group netip.Addr) error {
	return p.locked(func() { p.groups = append(p.groups, group) })
}

func (p *port) Leave(group netip.Addr) error {
	return p.locked(func() { p.groups = slices.DeleteFunc(p.groups, func(g netip.Addr) bool { return g == group }) })
}

func (p *port) Close() error {
	n := p.network
	return p.locked(func() {
		n.ports = slices.DeleteFunc(n.ports, func(other *port) bool { return other == p })
		n.schedule.setInUse(len(n.ports) > 0)
		for _, addr := range p.info.Addrs {
			delete(n.byAddr, addr)
		}
	})
}

type sender struct {
	port   *port
	summer icrc.Summer
}

func (p *port) NewSender() link.Sender { return &sender{port: p} }

func (s *sender) Seal(b *link.Batch) {
	for _, p := range b.Packets {
		p.Route.SrcPort = s.port.mark.Port(p.Route.Src)
		s.summer.Seal(p.Route, 0, p.Data)
	}
}

func (s *sender) Send(b *link.Batch) (failed int, err error) {
	for i := range b.Packets {
		s.port.network.carry(s.port, b.Packets[i].Envelope(), b.Packets[i].Data)
	}
	return 0, nil
}

// carry decides a packet's fate, and schedules its arrival at the switch.
func (n *Network) carry(from *port, e packet.Envelope, roce []byte) {
	n.mu.Lock()
	n.sent++
	entering := Packet{n.sent, e, roce}
	intercept := n.intercept
	injector := n.injector
	action := injector.Judge(roce, n.Elapsed()-n.faultsSet)
	n.mu.Unlock()
	if intercept != nil {
		action |= intercept(entering)
	}
	if action != 0 {
		from.device.Load().NoteFault(action, roce)
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	for range inject.Copies(action) {
		data := bytes.Clone(roce)
		if action&fault.Corrupt != 0 {
			injector.Corrupt(data)
		}
		n.schedule.AfterFunc(n.config.Latency+injector.Delay(action, 3*n.config.Latency), func() { n.forward(e, data) })
	}
}

// forward queues a packet for each port that it is addressed to.
func (n *Network) forward(e packet.Envelope, roce []byte) {
	var ports []*port
	n.mu.Lock()
	if e.Dst.IsMulticast() {
		ports = slices.DeleteFunc(slices.Clone(n.ports), func(p *port) bool { return !slices.Contains(p.groups, e.Dst) })
	} else if p := n.byAddr[e.Dst]; p != nil {
		ports = append(ports, p)
	}
	n.mu.Unlock()
	for _, p := range ports {
		d := link.Datagram{Envelope: e, Data: roce, SegmentLen: len(roce)}
		if n.config.Bandwidth == 0 {
			p.deliver(d)
		} else {
			p.enqueue(d)
		}
	}
}

func (p *port) queued() int {
	return int(max(0, p.busyTill-p.network.Elapsed()).Seconds() * (float64(p.network.config.Bandwidth) / 8))
}

func (p *port) enqueue(d link.Datagram) {
	n := p.network
	cfg := &n.config
	n.mu.Lock()
	defer n.mu.Unlock()
	const framing = 20 + 8 + 38 // IP, UDP, and Ethernet with its gap
	size := len(d.Data) + framing
	queued := p.queued()
	if cfg.QueueBytes > 0 && queued > 0 && queued+size > cfg.QueueBytes {
		return
	}
	if cfg.MarkBytes > 0 && queued > cfg.MarkBytes && d.Envelope.TrafficClass&packet.ECNMask != 0 {
		d.Envelope.TrafficClass |= packet.ECNCongestion
	}
	now := n.Elapsed()
	bytesPerSecond := float64(cfg.Bandwidth) / 8
	p.busyTill = max(now, p.busyTill) + time.Duration(float64(size)/bytesPerSecond*float64(time.Second))
	n.schedule.AfterFunc(p.busyTill-now, func() { p.deliver(d) })
}

func (p *port) deliver(d link.Datagram) {
	_ = p.locked(func() { p.inbox = append(p.inbox, d) })
	if device := p.device.Load(); device != nil {
		device.Deliver()
	}
}
