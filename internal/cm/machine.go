package cm

import (
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A Config describes the device that a Machine serves.
type Config struct {
	Addrs    []netip.Addr
	GUID     uint64
	PKey     packet.PKey
	MTU      int        // the largest path MTU
	MaxDepth uint8      // the most READs and atomics that a QP can have outstanding, each way
	Rand     *rand.Rand // for IDs, PSNs and ports
	// TrafficClass is that of a connection that this side starts, and that gives none. The peer then uses it too.
	TrafficClass uint8
	// Others names the devices of those Addrs that are not this one's. A host's devices
	// share one Machine, so that they share its ports, and a wildcard listens on all.
	Others map[netip.Addr]Device
}

// A Device is what tells one of a host's devices from another.
type Device struct {
	GUID uint64
	MTU  int
}

func (m *Machine) deviceAt(local netip.Addr) Device {
	if other, ok := m.config.Others[local.WithZone("")]; ok {
		return other
	}
	return Device{m.config.GUID, m.config.MTU}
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
	now    time.Duration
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
	first, *queue = (*queue)[0], (*queue)[1:]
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

// reply responds to a datagram for which there is no endpoint.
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

// connection is addressee for the messages that must get both IDs right.
func (m *Machine) connection(d Datagram, ours, theirs mad.CommID) *Endpoint {
	if e := m.addressee(d, ours); e != nil && e.peerID.id == theirs && e.peerID.addr.IsValid() && !e.peerID.datagram {
		return e
	}
	return nil
}

// SameAddr compares addresses without their zones, which a GID does not carry.
func SameAddr(a, b netip.Addr) bool { return a.WithZone("") == b.WithZone("") }
