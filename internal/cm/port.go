package cm

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet/mad"
)

// Before any message, an endpoint takes a port with Bind. The active side then
// names its peer with Resolve. The passive side calls Listen, after which
// listenerFor matches requests to it, and spawn puts each in its backlog until Claim.

// Linux's default range of ephemeral ports.
const firstEphemeral, ephemeralPorts = 32768, 28232

// MaxBacklog is the default backlog, and the largest.
const MaxBacklog = 1024

// Bind takes a port, or a free one if the port is 0. The address is one of the
// device's, or a wildcard: 0.0.0.0, ::, or the zero Addr, which means ::.
func (e *Endpoint) Bind(local netip.AddrPort) error {
	if e.state != idle {
		return e.wrongState("bind")
	}
	if e.bound {
		return errs.Invalidf("already bound to %v", e.local)
	}
	addr := local.Addr().Unmap()
	if !addr.IsValid() {
		addr = netip.IPv6Unspecified()
	}
	if !addr.IsUnspecified() && e.m.findAddr(addr) < 0 {
		return fmt.Errorf("%w: the device has %v, not %v", ErrAddrNotAvailable, e.m.config.Addrs, addr)
	}
	port := local.Port()
	if port == 0 {
		port = e.m.freePort(e.space)
		if port == 0 {
			return fmt.Errorf("%w: all %d ephemeral ports are taken; close some connections", ErrAddrNotAvailable, ephemeralPorts)
		}
	}
	local = netip.AddrPortFrom(addr, port)
	if err := e.checkShared(local, e.ReuseAddr); err != nil {
		return err
	}
	service := e.space.Service(port)
	e.local = local
	e.bound = true
	e.m.ports[service] = append(e.m.ports[service], e)
	return nil
}

func (m *Machine) freePort(space mad.PortSpace) uint16 {
	start := m.config.Rand.IntN(ephemeralPorts)
	for i := range ephemeralPorts {
		if port := uint16(firstEphemeral + (start+i)%ephemeralPorts); m.ports[space.Service(port)] == nil {
			return port
		}
	}
	return 0
}

// checkShared returns an error if local conflicts with the address of another endpoint that has the port.
func (e *Endpoint) checkShared(local netip.AddrPort, reuse bool) error {
	for _, other := range e.m.ports[e.space.Service(local.Port())] {
		mayShare := reuse && other.ReuseAddr && other.state != listening
		if other == e || mayShare {
			continue
		}
		if covers(local.Addr(), e.V6Only, other.local.Addr()) || covers(other.local.Addr(), other.V6Only, local.Addr()) {
			taken := ErrAddrInUse
			if local.Addr().IsUnspecified() || other.local.Addr().IsUnspecified() {
				taken = ErrWildcardInUse
			}
			return fmt.Errorf("%w: %v is taken on this device; choose another port", taken, other.local)
		}
	}
	return nil
}

// covers reports whether a bound address stands for addr.
func covers(bound netip.Addr, v6Only bool, addr netip.Addr) bool {
	if bound.IsUnspecified() {
		return bound.Is4() == addr.Is4() || bound.Is6() && !v6Only
	}
	return SameAddr(bound, addr)
}

func (e *Endpoint) unbind() {
	if !e.bound {
		return
	}
	e.bound = false
	service := e.space.Service(e.local.Port())
	e.m.ports[service] = slices.DeleteFunc(e.m.ports[service], func(other *Endpoint) bool { return other == e })
	if len(e.m.ports[service]) == 0 {
		delete(e.m.ports, service)
	}
}

// Resolve sets the peer and chooses the local address to reach it from. An
// endpoint that is not yet bound is bound to src, which may be zero. One
// that is bound to a wildcard takes the address of src, and keeps its port.
func (e *Endpoint) Resolve(src, dst netip.AddrPort) error {
	if e.state != idle {
		return e.wrongState("resolve")
	}
	peer := dst.Addr().Unmap()
	if !peer.IsValid() || peer.IsUnspecified() {
		return errs.Invalidf("%v is not a peer's address", dst)
	}
	if e.bound && !e.local.Addr().IsUnspecified() {
		src = e.local
	}
	addr := src.Addr().Unmap()
	if !addr.IsValid() || addr.IsUnspecified() {
		addr = e.m.sourceFor(peer)
	}
	if !addr.IsValid() || addr.Is4() != peer.Is4() {
		return fmt.Errorf("%w: reaching %v needs a local address of the same IP version; the device has %v",
			ErrAddrNotAvailable, peer, e.m.config.Addrs)
	}
	if !e.bound {
		if err := e.Bind(netip.AddrPortFrom(addr, src.Port())); err != nil {
			return err
		}
	}
	e.local = netip.AddrPortFrom(addr, e.local.Port())
	e.remote = netip.AddrPortFrom(peer, dst.Port())
	e.planPath()
	return nil
}

// sourceFor returns the device's address that shares the longest prefix with peer.
func (m *Machine) sourceFor(peer netip.Addr) netip.Addr {
	for bits := peer.BitLen(); bits >= 0; bits-- {
		prefix, _ := peer.Prefix(bits)
		for _, addr := range m.config.Addrs {
			if prefix.Contains(addr.WithZone("")) {
				return addr.Addr
			}
		}
	}
	return netip.Addr{}
}

// Listen starts to take requests, on a free port if the endpoint is not bound.
// While backlog of them are unclaimed, it ignores others, whose senders try
// again. A backlog out of range means MaxBacklog.
func (e *Endpoint) Listen(backlog int) error {
	if e.state != idle && e.state != listening || e.remote.IsValid() {
		return e.wrongState("listen on")
	}
	if !e.bound {
		if err := e.Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return err
		}
	}
	if err := e.checkShared(e.local, false); err != nil {
		return err
	}
	if backlog <= 0 || backlog > MaxBacklog {
		backlog = MaxBacklog
	}
	e.state = listening
	e.backlog = backlog
	return nil
}

// Claim takes an endpoint that came with a ConnectRequest out of its listener's
// backlog. From then on it outlives the listener. Close claims too.
func (e *Endpoint) Claim() {
	if l := e.listener; l != nil {
		l.pending = slices.DeleteFunc(l.pending, func(other *Endpoint) bool { return other == e })
		e.listener = nil
	}
}

// An origin is what a request's IP header adds to its datagram.
type origin struct {
	port     uint16
	loopback netip.Addr // set only if the request reached the listener by this address
}

// listenerFor returns who listens for a request, if anyone, and the request's origin and private data.
func (m *Machine) listenerFor(d Datagram, service mad.ServiceID, private []byte) (l *Endpoint, from origin, data []byte) {
	header, data, err := mad.ParseIPHeader(private)
	if err != nil {
		return nil, from, nil
	}
	for _, e := range m.ports[service] {
		switch {
		case e.state != listening:
		case covers(e.local.Addr(), e.V6Only, d.Local):
			return e, origin{port: header.Src.Port()}, data
		case SameAddr(d.Local, d.Remote) && e.isWildcardForLoopback(header.Dst):
			return e, origin{header.Src.Port(), header.Dst}, data
		}
	}
	return nil, from, nil
}

// isWildcardForLoopback reports whether dst is a loopback address, and e is bound to the wildcard of its IP version.
func (e *Endpoint) isWildcardForLoopback(dst netip.Addr) bool {
	return dst.IsLoopback() && e.local.Addr().IsUnspecified() && e.local.Addr().Is4() == dst.Is4()
}

// IsEarly reports whether d is a request for a port where nothing listens yet.
func (m *Machine) IsEarly(d Datagram) bool {
	isEarly := func(service mad.ServiceID, private []byte) bool {
		listener, _, _ := m.listenerFor(d, service, private)
		_, port, ok := service.Port()
		return listener == nil && ok && port != 0 // nothing can ever listen on port 0
	}
	switch req := d.MAD.Message.(type) {
	case *mad.REQ:
		return isEarly(req.ServiceID, req.PrivateData[:])
	case *mad.SIDRREQ:
		return isEarly(req.ServiceID, req.PrivateData[:])
	}
	return false
}

// spawn makes the endpoint for a request, or returns nil if the backlog is full.
func (e *Endpoint) spawn(d Datagram, from origin) *Endpoint {
	if len(e.pending) >= e.backlog {
		return nil
	}
	child := e.m.newEndpoint(e.space, e.transport, e.Handler)
	child.Options = e.Options
	child.listener = e
	child.Loopback = from.loopback
	child.local = netip.AddrPortFrom(d.Local, e.local.Port())
	child.remote = netip.AddrPortFrom(d.Remote, from.port)
	child.request = d.MAD
	child.transaction = d.MAD.TransactionID
	child.register()
	e.pending = append(e.pending, child)
	return child
}

// privateData fills a request's private data: the IP header, then the owner's part.
func (e *Endpoint) privateData(field, data []byte) {
	header := mad.IPHeader{Src: e.local, Dst: e.remote.Addr()}
	if e.Loopback.IsValid() {
		header = mad.IPHeader{Src: netip.AddrPortFrom(e.Loopback, e.local.Port()), Dst: e.Loopback}
	}
	copy(field, append(header.Append(nil), data...))
}
