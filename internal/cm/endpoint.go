package cm

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// Errors, each with the errno that Linux gives in the same case.
var (
	ErrInvalid          = qp.ErrInvalid                           // EINVAL
	ErrAddrInUse        = errs.ErrAddrInUse                       // EADDRINUSE
	ErrAddrNotAvailable = errs.ErrUnreachable                     // EADDRNOTAVAIL
	ErrConnected        = errors.New("connection is established") // EISCONN
	// ErrWildcardInUse is ErrAddrInUse where either address is a wildcard.
	ErrWildcardInUse = fmt.Errorf("%w", ErrAddrInUse) // EADDRNOTAVAIL
)

// A state is a step in an endpoint's life. In this diagram, the arrows are the owner's calls and, in capitals, the
// messages that arrive:
//
//	idle --Connect--> reqSent --REP--> repReceived --Confirm--> established
//	   listening --REQ--> reqReceived --Accept--> repSent --RTU--> established
//	established --Disconnect--> dreqSent --DREP--> timeWait --timeout--> finished
//	established --DREQ--> dreqReceived --Disconnect--> timeWait
//
// A listener stays in listening: each request makes a new endpoint.
type state uint8

const (
	idle state = iota
	listening
	reqSent
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	sidrSent
	sidrReceived
	timeWait // over, but still answering duplicates
	finished
)

func (s state) String() string {
	return [...]string{
		"idle", "listening", "waiting for a REP", "holding a REQ", "waiting for an RTU", "holding a REP", "connected",
		"waiting for a DREP", "holding a DREQ", "waiting for a SIDR_REP", "holding a SIDR_REQ", "in time-wait", "finished",
	}[s]
}

// Options are the settings of rdma_set_option. Each takes effect in the calls
// made after it is set. A listener hands its options to its new endpoints.
type Options struct {
	ReuseAddr    bool // share a port with others that set this, as long as none listens
	V6Only       bool // bound to ::, do not also stand for 0.0.0.0
	TrafficClass uint8
	// ACKTimeout, if HasACKTimeout, replaces the QP timeout that the handshake gives.
	ACKTimeout    mad.Timeout
	HasACKTimeout bool
	// ResponseTimeout is how long each side waits before it resends a message.
	// Only the active side's value counts; zero means the kernel's 4.3 s.
	ResponseTimeout mad.Timeout
	// MTU, if not zero, lowers the path MTU that Connect asks for or a listener agrees to.
	MTU int
}

// An Endpoint is a listener, one end of a connection, or one end of a lookup.
type Endpoint struct {
	Options
	// Handler is for whoever runs the Machine, which only copies it from a
	// listener to its new endpoints. The driver calls it with each event.
	Handler func(Event)
	// Loopback is set if the active side named its own host by a loopback address of the other IP version
	// than the device's. It goes in the request, so that a wildcard listener of that version gets the request too.
	Loopback netip.Addr

	m         *Machine
	space     mad.PortSpace
	transport packet.Transport
	state     state
	closed    bool // its owner has called Close; it may stay to finish the protocol

	local, remote netip.AddrPort
	bound         bool // it holds local's port
	backlog       int
	pending       []*Endpoint // a listener's unclaimed endpoints
	listener      *Endpoint   // until claimed

	id          mad.CommID
	peerID      peerID
	peerQP      peerQP
	transaction uint64
	qpn         packet.QPN
	qp          QPAttributes
	connected   bool    // the QPs may have exchanged packets
	request     mad.MAD // the REQ or SIDR_REQ that made this endpoint, to recognize a duplicate
	last        mad.MAD // what a timeout or a duplicate makes it send again

	interval    time.Duration // between resends
	maxRetries  int
	retriesLeft int
	extended    bool // an MRA has already added to retriesLeft
	timer       clock.Timer[*Endpoint]
}

// NewEndpoint returns an idle endpoint for RC, UC or UD.
func (m *Machine) NewEndpoint(space mad.PortSpace, transport packet.Transport, handler func(Event)) (*Endpoint, error) {
	if m.closed {
		return nil, fmt.Errorf("%w: the device has been closed", errs.ErrClosed)
	}
	if _, _, ok := space.Service(0).Port(); !ok {
		return nil, errs.Invalidf("unknown port space %v", space)
	}
	if transport != packet.RC && transport != packet.UC && transport != packet.UD {
		return nil, errs.Invalidf("transport %v; use RC, UC or UD", transport)
	}
	return m.newEndpoint(space, transport, handler), nil
}

func (m *Machine) newEndpoint(space mad.PortSpace, transport packet.Transport, handler func(Event)) *Endpoint {
	e := &Endpoint{m: m, space: space, transport: transport, Handler: handler}
	e.qp.RecvPSN = packet.PSN(m.config.Rand.Uint32()) & packet.MaxPSN
	return e
}

// Transport returns the type of QP that the endpoint is for.
func (e *Endpoint) Transport() packet.Transport { return e.transport }

// Phase describes the endpoint's state, and reports whether it is in the middle of a handshake.
func (e *Endpoint) Phase() (words string, inHandshake bool) {
	return e.state.String(), slices.Contains([]state{reqSent, reqReceived, repSent, repReceived, dreqSent, sidrSent, sidrReceived}, e.state)
}

// QPN returns the QP that was given to Connect or Accept, or 0.
func (e *Endpoint) QPN() packet.QPN { return e.qpn }

// CommIDs returns the IDs by which messages name the endpoint and its peer. One that is not known yet is 0.
func (e *Endpoint) CommIDs() (own, peer mad.CommID) { return e.id, e.peerID.id }

// LocalAddr returns the address that Bind or Resolve chose, or that a request came to.
func (e *Endpoint) LocalAddr() netip.AddrPort { return e.local }

// RemoteAddr returns the peer's address, if there is one yet.
func (e *Endpoint) RemoteAddr() netip.AddrPort { return e.remote }

// Close ends the endpoint in any state: it rejects or disconnects as needed, frees the port, and closes a listener's
// unclaimed endpoints.
func (e *Endpoint) Close() {
	if e.closed {
		return
	}
	switch e.state {
	case listening:
		for len(e.pending) > 0 {
			e.pending[0].Close()
		}
		e.finish()
	case reqSent:
		e.giveUp()
	case reqReceived, repSent, repReceived, sidrReceived:
		e.reject(mad.ReasonConsumer, nil)
	case established, dreqReceived:
		e.disconnect()
	case idle, sidrSent:
		e.finish()
	}
	e.Claim()
	e.unbind()
	e.closed = true
	e.Handler = nil
}

func (e *Endpoint) wrongState(call string) error {
	return errs.Invalidf("cannot %s an endpoint that is %v", call, e.state)
}

func (e *Endpoint) emit(event Event) {
	event.Endpoint = e
	e.m.events = append(e.m.events, event)
}

// register gives the endpoint a fresh ID, by which messages reach it.
func (e *Endpoint) register() {
	delete(e.m.byID, e.id)
	e.id = 0
	for e.id == 0 || e.m.byID[e.id] != nil {
		e.id = mad.CommID(e.m.config.Rand.Uint32())
	}
	e.m.byID[e.id] = e
}

// recordPeer records the peer's ID and, for a connection, its QP.
func (e *Endpoint) recordPeer(id peerID, theirs peerQP) {
	e.peerID = id
	e.m.byPeerID[id] = e
	if !id.datagram {
		e.peerQP = theirs
		e.m.byPeerQP[theirs] = e
	}
}

// finish takes the endpoint out of every table, so that no message reaches it again.
func (e *Endpoint) finish() {
	e.state = finished
	e.stopTimer()
	forget(e.m.byID, e.id, e)
	forget(e.m.byPeerID, e.peerID, e)
	forget(e.m.byPeerQP, e.peerQP, e)
	forget(e.m.accepted, ownQP{e.guid(), e.qpn}, e)
}

// forget removes e from a table, unless another endpoint has taken its key.
func forget[K comparable](table map[K]*Endpoint, key K, e *Endpoint) {
	if table[key] == e {
		delete(table, key)
	}
}

// wrap puts a message in the endpoint's current transaction.
func (e *Endpoint) wrap(msg mad.Message) mad.MAD {
	return mad.MAD{TransactionID: e.transaction, Message: msg}
}

func (e *Endpoint) send(m mad.MAD) {
	e.m.outbox = append(e.m.outbox, Datagram{e.local.Addr(), e.remote.Addr(), e.qp.TrafficClass, m})
}

// sendAndKeep sends a message, and keeps it in case it must be sent again.
func (e *Endpoint) sendAndKeep(m mad.MAD) {
	e.last = m
	e.send(m)
}
