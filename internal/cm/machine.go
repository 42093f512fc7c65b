package cm

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A Config describes the devices that a Machine serves. The devices of a host share
// one Machine, so that they share its ports, and a wildcard listens on all of them.
type Config struct {
	Addrs    []LocalAddr // at least one
	PKey     packet.PKey
	MaxDepth uint8      // the most READs and atomics that a QP can have outstanding, each way
	Rand     *rand.Rand // for IDs, PSNs and ports
	// TrafficClass is the default for a connection that this side starts. The peer then uses it too.
	TrafficClass uint8
}

// A LocalAddr is an address of one of the devices.
type LocalAddr struct {
	netip.Addr
	GUID uint64 // the device's
	MTU  int    // the device's largest path MTU
}

// findAddr returns the index of addr in Config.Addrs, or -1.
func (m *Machine) findAddr(addr netip.Addr) int {
	return slices.IndexFunc(m.config.Addrs, func(a LocalAddr) bool { return SameAddr(a.Addr, addr) })
}

// deviceAt describes the device that has an address. For any other address, it describes the first.
func (m *Machine) deviceAt(addr netip.Addr) LocalAddr {
	return m.config.Addrs[max(0, m.findAddr(addr))]
}

func (e *Endpoint) guid() uint64 { return e.m.deviceAt(e.local.Addr()).GUID }

// A Datagram is a MAD on its way to or from another device's QP1.
type Datagram struct {
	Local, Remote netip.Addr
	TrafficClass  uint8
	MAD           mad.MAD
}

// A Machine is the connection manager of a device, or of all those of a host.
type Machine struct {
	config Config
	now    clock.Time
	timers clock.Timers[*Endpoint]

	ports    map[mad.ServiceID][]*Endpoint
	byID     map[mad.CommID]*Endpoint // every endpoint that messages can reach
	byPeerID map[peerID]*Endpoint     // finds duplicates
	byPeerQP map[peerQP]*Endpoint     // finds stale connections
	accepted map[ownQP]*Endpoint      // passive sides, by their own QP
	counts   map[Counter]uint64
	closed   bool

	outbox []Datagram
	events []Event
}

// A peerID is the peer's name for a connection, or with datagram for a lookup.
type peerID struct {
	addr     netip.Addr
	id       mad.CommID
	datagram bool
}

type peerQP struct {
	addr netip.Addr
	guid uint64
	qpn  packet.QPN
}

type ownQP struct {
	guid uint64
	qpn  packet.QPN
}

// NewMachine returns a connection manager with no endpoints, at time zero.
func NewMachine(config Config) *Machine {
	return &Machine{
		config:   config,
		ports:    map[mad.ServiceID][]*Endpoint{},
		byID:     map[mad.CommID]*Endpoint{},
		byPeerID: map[peerID]*Endpoint{},
		byPeerQP: map[peerQP]*Endpoint{},
		counts:   map[Counter]uint64{},
		accepted: map[ownQP]*Endpoint{},
	}
}

// Handle acts on a datagram from the network.
func (m *Machine) Handle(d Datagram) {
	if m.closed {
		return
	}
	m.count(Received, d.Local, d.MAD)
	switch msg := d.MAD.Message.(type) {
	case *mad.REQ:
		m.handleREQ(d, msg)
	case *mad.MRA:
		m.handleMRA(d, msg)
	case *mad.REJ:
		m.handleREJ(d, msg)
	case *mad.REP:
		m.handleREP(d, msg)
	case *mad.RTU:
		m.handleRTU(d, msg)
	case *mad.DREQ:
		m.handleDREQ(d, msg)
	case *mad.DREP:
		m.handleDREP(d, msg)
	case *mad.SIDRREQ:
		m.handleSIDRREQ(d, msg)
	case *mad.SIDRREP:
		m.handleSIDRREP(d, msg)
	}
}

// PollTransmit returns the next datagram to send.
func (m *Machine) PollTransmit() (Datagram, bool) {
	d, ok := shift(&m.outbox)
	if ok {
		m.count(Sent, d.Local, d.MAD)
	}
	return d, ok
}

// PollEvent returns the next event. A closed endpoint has none.
func (m *Machine) PollEvent() (Event, bool) {
	for {
		event, ok := shift(&m.events)
		if !ok || !event.Endpoint.closed {
			return event, ok
		}
	}
}

func shift[T any](queue *[]T) (first T, ok bool) {
	if len(*queue) == 0 {
		*queue = nil
		return first, false
	}
	first = (*queue)[0]
	*queue = (*queue)[1:]
	return first, true
}

// Close closes every endpoint that has a peer or a port. What is then waiting in
// PollTransmit tells the peers, once; nothing is resent.
func (m *Machine) Close() {
	m.closed = true
	for _, id := range slices.Sorted(maps.Keys(m.byID)) {
		if e := m.byID[id]; e != nil {
			e.Close()
			e.finish()
		}
	}
	for _, holders := range m.ports {
		for _, e := range slices.Clone(holders) {
			e.Close()
		}
	}
	m.events = nil
}

// Tracked returns how many ports and connections, including those in time-wait, are on record.
func (m *Machine) Tracked() int {
	return len(m.ports) + max(len(m.byID), len(m.byPeerID), len(m.byPeerQP), len(m.accepted))
}

// reply answers a datagram without involving an endpoint.
func (m *Machine) reply(d Datagram, msg mad.Message) {
	d.MAD = mad.MAD{TransactionID: d.MAD.TransactionID, Message: msg}
	m.outbox = append(m.outbox, d)
}

// addressee returns the endpoint that a datagram names, if it comes from that endpoint's peer.
func (m *Machine) addressee(d Datagram, id mad.CommID) *Endpoint {
	if e := m.byID[id]; e != nil && SameAddr(e.remote.Addr(), d.Remote) {
		return e
	}
	return nil
}

// connection is addressee for a message that must also have the peer's ID right.
func (m *Machine) connection(d Datagram, ours, theirs mad.CommID) *Endpoint {
	if e := m.addressee(d, ours); e != nil && e.hasPeerConnection() && e.peerID.id == theirs {
		return e
	}
	return nil
}

// hasPeerConnection reports whether the endpoint has had a REQ or a REP from its peer.
func (e *Endpoint) hasPeerConnection() bool { return e.peerID.addr.IsValid() && !e.peerID.datagram }

// SameAddr compares addresses without their zones, which a GID does not carry.
func SameAddr(a, b netip.Addr) bool { return a.WithZone("") == b.WithZone("") }
