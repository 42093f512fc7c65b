package native

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
)

// manager is the session's side of the connection manager. As with librdmacm,
// events wait in a queue, and nothing is done about one until it is taken.
type manager struct {
	cmIDs   agent.Table[agent.CMID, *connection]
	events  []cm.Event // under the service's lock
	arrived engine.Signal
}

type connection struct {
	*cm.Endpoint
	qp     *rxe.QP
	params cm.Params
}

// do calls f under the service's lock.
func (s *session) do(f func(*cm.Machine) error) error {
	service, err := driver.Of(bridge.Engine(s.device))
	if err != nil {
		return err
	}
	return service.Do(f)
}

func (s *session) withConnection(id agent.CMID, f func(*connection) error) error {
	return s.do(func(*cm.Machine) error { return s.cmIDs.Use(id, f) })
}

func (s *session) newConnection(start func(*connection) error) (id agent.CMID, err error) {
	err = s.do(func(m *cm.Machine) error {
		endpoint, err := m.NewEndpoint(mad.PortSpaceTCP, packet.RC, func(event cm.Event) {
			s.events = append(s.events, event)
			s.arrived.Notify()
		})
		if err != nil {
			return err
		}
		c := &connection{Endpoint: endpoint}
		if err := start(c); err != nil {
			endpoint.Close()
			return err
		}
		id = s.cmIDs.Add(c)
		return nil
	})
	return id, err
}

func (s *session) Listen(addr netip.AddrPort, backlog int) (agent.CMID, error) {
	return s.newConnection(func(c *connection) error {
		if err := c.Bind(addr); err != nil {
			return err
		}
		return c.Listen(backlog)
	})
}

// attach gives a connection its QP, in INIT, and its half of the handshake.
func (s *session) attach(c *connection, handle agent.QPHandle, params agent.ConnParams) error {
	return s.qps.Use(handle, func(q *queuePair) error {
		if q.Type() != rxe.RC {
			return fmt.Errorf("%w: QP %v is %v; the agent connects only RC", rxe.ErrInvalid, q.QPN(), q.Type())
		}
		if err := q.Init(); err != nil {
			return err
		}
		c.qp = q.QP
		c.params = cm.Params{
			QPN: q.QPN(), PrivateData: params.PrivateData, ResponderResources: params.ResponderResources,
			InitiatorDepth: params.InitiatorDepth, RetryCount: params.RetryCount, RNRRetryCount: params.RNRRetry, SRQ: q.hasSRQ,
		}
		return nil
	})
}

// start takes a connection's QP from INIT to RTS.
func (s *session) start(c *connection) error {
	attr := driver.QPAttr(bridge.Engine(s.device), c.Endpoint, c.params)
	return bridge.QP(c.qp).Modify(engine.Steps(rxe.RC, attr, rxe.StateInit, rxe.StateRTS)...)
}

func (s *session) Connect(handle agent.QPHandle, local netip.Addr, remote netip.AddrPort, params agent.ConnParams) (agent.CMID, error) {
	return s.newConnection(func(c *connection) error {
		if err := c.Resolve(netip.AddrPortFrom(local, 0), remote); err != nil {
			return err
		}
		if err := s.attach(c, handle, params); err != nil {
			return err
		}
		return c.Connect(c.params)
	})
}

func (s *session) Accept(request agent.CMID, handle agent.QPHandle, params agent.ConnParams) error {
	return s.withConnection(request, func(c *connection) error {
		if err := s.attach(c, handle, params); err != nil {
			return err
		}
		if err := s.start(c); err != nil {
			return err
		}
		return c.Accept(c.params)
	})
}

func (s *session) Reject(request agent.CMID, privateData []byte) error {
	return s.withConnection(request, func(c *connection) error { return c.Reject(mad.ReasonConsumer, privateData) })
}

func (s *session) Disconnect(id agent.CMID) error {
	return s.withConnection(id, func(c *connection) error {
		if c.qp == nil {
			return errors.New("there is no connection to end")
		}
		return errors.Join(c.qp.Modify(rxe.Attr{State: rxe.StateError}, rxe.AttrState), c.Disconnect())
	})
}

func (s *session) closeConnection(c *connection) error {
	return s.do(func(*cm.Machine) error {
		c.Close()
		return nil
	})
}

var cmEventKinds = map[cm.EventKind]agent.CMEventKind{
	cm.ConnectRequest: agent.CMConnectRequest, cm.ConnectResponse: agent.CMEstablished, cm.Established: agent.CMEstablished,
	cm.Rejected: agent.CMRejected, cm.Unreachable: agent.CMUnreachable, cm.Disconnected: agent.CMDisconnected,
}

func (s *session) GetCMEvent(wait time.Duration) (event agent.CMEvent, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	waitErr := bridge.Engine(s.device).Wait(ctx, &s.arrived, func() bool {
		err = s.do(func(*cm.Machine) (err error) {
			for event.Kind == agent.CMNone && len(s.events) > 0 {
				event, err = s.handleCMEvent(s.events[0])
				s.events = s.events[1:]
			}
			return err
		})
		return event.Kind != agent.CMNone || err != nil
	})
	return event, errors.Join(err, unlessTimeout(waitErr))
}

func (s *session) idOf(endpoint *cm.Endpoint) agent.CMID {
	return s.cmIDs.Find(func(c *connection) bool { return c.Endpoint == endpoint })
}

// handleCMEvent returns an event of kind CMNone for one that the caller should not see.
func (s *session) handleCMEvent(raw cm.Event) (agent.CMEvent, error) {
	if raw.Kind == cm.ConnectRequest && s.idOf(raw.Listener) != 0 {
		raw.Endpoint.Claim()
		s.cmIDs.Add(&connection{Endpoint: raw.Endpoint})
	}
	event := agent.CMEvent{
		Kind: cmEventKinds[raw.Kind], ID: s.idOf(raw.Endpoint), Listener: s.idOf(raw.Listener), Reason: int(raw.Reason),
		Params: agent.ConnParams{
			PrivateData: raw.Peer.PrivateData, ResponderResources: raw.Peer.ResponderResources,
			InitiatorDepth: raw.Peer.InitiatorDepth, RetryCount: raw.Peer.RetryCount, RNRRetry: raw.Peer.RNRRetryCount,
		},
	}
	if event.Kind == agent.CMNone || event.ID == 0 { // its endpoint has been destroyed since
		return agent.CMEvent{}, nil
	}
	if raw.Kind != cm.ConnectResponse {
		return event, nil
	}
	return event, s.cmIDs.Use(event.ID, func(c *connection) error {
		if err := s.start(c); err != nil {
			return err
		}
		return c.Confirm()
	})
}
