package cm_test

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

var (
	clientAddr = netip.MustParseAddr("192.0.2.3")
	serverAddr = netip.MustParseAddr("192.0.2.2")
	service    = netip.AddrPortFrom(serverAddr, 7174)
)

// A network joins two machines by a wire with no delay.
type network struct {
	testing.TB
	now            clock.Time
	client, server *host
	wire           []mad.MAD
	// copies says how many times a datagram arrives. Nil means once.
	copies func(d cm.Datagram) int
}

type host struct {
	*cm.Machine
	events []cm.Event
	react  func(cm.Event)
}

func newHost(addr netip.Addr, mtu int, seed uint64) *host {
	return &host{Machine: cm.NewMachine(cm.Config{
		Addrs: []cm.LocalAddr{{Addr: addr, GUID: uint64(addr.As4()[3]), MTU: mtu}}, MaxDepth: 16, Rand: rand.New(rand.NewPCG(seed, 0)),
	})}
}

func newNetwork(t testing.TB) *network {
	return &network{TB: t, client: newHost(clientAddr, 4096, 1), server: newHost(serverAddr, 4096, 2)}
}

// settle delivers datagrams and events until there are none.
func (n *network) settle() {
	for busy := true; busy; {
		busy = false
		for _, pair := range [][2]*host{{n.client, n.server}, {n.server, n.client}} {
			from, to := pair[0], pair[1]
			for event, ok := from.PollEvent(); ok; event, ok = from.PollEvent() {
				from.events = append(from.events, event)
				if from.react != nil {
					from.react(event)
				}
			}
			if d, ok := from.PollTransmit(); ok {
				busy = true
				n.carry(d, to)
			}
		}
	}
}

func (n *network) carry(d cm.Datagram, to *host) {
	n.wire = append(n.wire, d.MAD)
	copies := 1
	if n.copies != nil {
		copies = n.copies(d)
	}
	for range copies {
		m, err := mad.Parse(d.MAD.Append(nil))
		require.NoError(n, err)
		to.Handle(cm.Datagram{Local: d.Remote, Remote: d.Local, MAD: m})
	}
}

// run lets d pass.
func (n *network) run(d time.Duration) {
	for end := n.now.Add(d); ; {
		n.settle()
		if n.now == end {
			return
		}
		n.now = min(end, n.client.Deadline(), n.server.Deadline())
		n.client.Advance(n.now)
		n.server.Advance(n.now)
	}
}

// expectWire checks the messages sent since the last check, and returns them.
func (n *network) expectWire(want string) []mad.MAD {
	n.Helper()
	n.settle()
	var got []string
	for _, m := range n.wire {
		got = append(got, m.Message.Attribute().String())
	}
	require.Equal(n, want, strings.Join(got, " "))
	wire := n.wire
	n.wire = nil
	return wire
}

// expectEvents checks a host's events since the last check, and returns the last.
func (n *network) expectEvents(h *host, want ...cm.EventKind) (last cm.Event) {
	n.Helper()
	n.settle()
	var got []cm.EventKind
	for _, last = range h.events {
		got = append(got, last.Kind)
	}
	require.Equal(n, want, got)
	h.events = nil
	return last
}

// expectNothingLeft checks that both machines forget everything in time.
func (n *network) expectNothingLeft() {
	n.Helper()
	n.run(time.Hour)
	for _, h := range []*host{n.client, n.server} {
		require.Zero(n, h.Tracked())
		require.Equal(n, clock.Never, h.Deadline(), "a timer is left")
	}
}

func (n *network) endpoint(h *host, transport packet.Transport) *cm.Endpoint {
	space := mad.PortSpaceTCP
	if transport == packet.UD {
		space = mad.PortSpaceUDP
	}
	e, err := h.NewEndpoint(space, transport, nil)
	require.NoError(n, err)
	return e
}

func (n *network) listen(transport packet.Transport, backlog int) *cm.Endpoint {
	l := n.endpoint(n.server, transport)
	require.NoError(n, l.Bind(service))
	require.NoError(n, l.Listen(backlog))
	return l
}

func (n *network) dial(transport packet.Transport, p cm.Params) *cm.Endpoint {
	e := n.endpoint(n.client, transport)
	require.NoError(n, e.Resolve(netip.AddrPort{}, service))
	require.NoError(n, e.Connect(p))
	return e
}

// cooperate makes both hosts say yes to everything.
func (n *network) cooperate() {
	qpn := packet.QPN(0x100)
	react := func(event cm.Event) {
		switch e := event.Endpoint; event.Kind {
		case cm.ConnectRequest:
			qpn++
			require.NoError(n, e.Accept(cm.Params{QPN: qpn}))
		case cm.ConnectResponse:
			require.NoError(n, e.Confirm())
		case cm.Disconnected:
			require.NoError(n, e.Disconnect())
		}
	}
	n.client.react, n.server.react = react, react
}

// connect returns both ends of a connection from QP 0x15 to a listener that exists.
func (n *network) connect() (active, passive *cm.Endpoint) {
	n.cooperate()
	active = n.dial(packet.RC, cm.Params{QPN: 0x15})
	n.expectWire("REQ REP RTU")
	n.expectEvents(n.client, cm.ConnectResponse)
	return active, n.expectEvents(n.server, cm.ConnectRequest, cm.Established).Endpoint
}

// first makes the next message of one kind arrive the given number of times.
func (n *network) first(attribute mad.Attribute, copies int) {
	n.copies = func(d cm.Datagram) int {
		if d.MAD.Message.Attribute() != attribute {
			return 1
		}
		n.copies = nil
		return copies
	}
}

func (n *network) cut() { n.copies = func(cm.Datagram) int { return 0 } }
