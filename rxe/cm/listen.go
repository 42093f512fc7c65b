package cm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
)

// The passive side:
//  1. handleRequest makes a Conn for each REQ, and runs Prepare in the background.
//  2. reply takes the QP to RTR and sends the REP, or else sends a REJ.
//  3. handle takes the QP to RTS once the connection is established.
//  4. Accept hands it to the application.

// A Listener takes connections on a port.
type Listener struct {
	m       manager
	pd      *rxe.PD
	config  Config
	addr    netip.AddrPort
	changed engine.Signal

	// Guarded by the manager's lock.
	endpoint  *core.Endpoint
	pending   []*Conn // not yet taken by Accept, oldest first
	acceptErr error   // for the next Accept
	closed    bool
}

// Listen takes connections on a port of pd's device, or on a free one if port is
// 0. Each gets a new queue pair in pd.
func Listen(pd *rxe.PD, port uint16, cfg Config) (*Listener, error) {
	cfg.PrivateData = slices.Clone(cfg.PrivateData)
	l := &Listener{pd: pd, config: cfg}
	if err := l.listen(port); err != nil {
		return nil, fmt.Errorf("listening on port %d: %w", port, err)
	}
	return l, nil
}

func (l *Listener) listen(port uint16) (err error) {
	if err := l.config.check(MaxAcceptData); err != nil {
		return err
	}
	l.m, err = managerOf(l.pd)
	if err != nil {
		return err
	}
	// A mistake in Config.QP should show now, not as a reject to each peer.
	trial, err := newConn(l.m, l.pd, &l.config)
	if err != nil {
		return err
	}
	if err := trial.freeQueues(); err != nil {
		return err
	}
	l.endpoint, l.addr, err = l.m.listen(&l.config, port, l.handleRequest)
	return err
}

// Addr returns an address to dial: Config.LocalAddr or the device's first, and the port.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

func (l *Listener) handleRequest(request core.Event) {
	if request.Kind != core.ConnectRequest {
		return
	}
	e := request.Endpoint
	c, err := newConn(l.m, l.pd, &l.config)
	if err != nil {
		_ = e.Reject(mad.ReasonNoQP, nil)
		e.Close()
		return
	}
	c.attach(e)
	c.peerData = request.Peer.PrivateData
	c.params.InitiatorDepth = min(c.params.InitiatorDepth, request.Peer.InitiatorDepth)
	c.params.ResponderResources = min(c.params.ResponderResources, request.Peer.ResponderResources)
	e.Handler = func(event core.Event) { l.handle(c, event) }
	l.pending = append(l.pending, c)
	l.m.engine.Go(func() { // Prepare must run outside the lock
		data, err := c.prepare()
		l.m.Run(func() { l.reply(c, data, err) })
	})
}

func (l *Listener) reply(c *Conn, data []byte, err error) {
	if err == nil {
		err = c.accept(data)
	}
	if err == nil {
		return
	}
	rejection := &RejectError{}
	errors.As(err, &rejection)
	// Private data that is too long cannot be sent, so the next Accept reports the mistake.
	tooLong := errors.Join(core.CheckPrivateData(data, MaxAcceptData), core.CheckPrivateData(rejection.PrivateData, MaxRejectData))
	if tooLong != nil {
		l.acceptErr = fmt.Errorf("answering %v: %w", c.remote, tooLong)
		l.changed.Notify()
	}
	_ = c.endpoint.Reject(rejection.Reason, rejection.PrivateData) // if this fails, drop sends a plain REJ
	l.drop(c)
}

// accept sends the REP. The QP waits in RTR, where its first packet can stand in for a lost RTU.
func (c *Conn) accept(data []byte) error {
	if c.err != nil { // the peer gave up meanwhile, or the listener was closed
		return c.err
	}
	if err := c.advance(rxe.StateRTR); errors.Is(err, rxe.ErrMTU) {
		return &RejectError{Reason: mad.ReasonInvalidMTU}
	} else if err != nil {
		return &RejectError{Reason: mad.ReasonNoResources}
	}
	reply := c.params
	reply.PrivateData = data
	return c.endpoint.Accept(reply)
}

func (l *Listener) handle(c *Conn, event core.Event) {
	if event.Kind != core.Established {
		c.handle(event)
		if c.err != nil && !c.established {
			l.drop(c)
		}
		return
	}
	if err := c.advance(rxe.StateRTS); err != nil {
		l.drop(c)
		return
	}
	c.established = true
	l.changed.Notify()
}

func (l *Listener) drop(c *Conn) {
	l.pending = slices.DeleteFunc(l.pending, func(other *Conn) bool { return other == c })
	_ = c.close() // the application never had this connection, so nobody wants the error
}

// Accept returns the next connection whose handshake is complete. The peer may
// have disconnected since; what it sent before that is in the CQ.
//
// It fails with rxe.ErrClosed after Close, and with rxe.ErrRemoved on a removed device.
// It fails with rxe.ErrInvalid if Prepare returned too much private data, and can then be called again.
func (l *Listener) Accept(ctx context.Context) (c *Conn, err error) {
	waitErr := l.m.wait(ctx, &l.changed, func() bool {
		c, err = l.takeEstablished()
		return c != nil || err != nil
	})
	if waitErr != nil {
		return nil, waitErr
	}
	return c, err
}

// takeEstablished returns what Accept should, or nothing if it must wait.
func (l *Listener) takeEstablished() (*Conn, error) {
	if l.closed {
		return nil, fmt.Errorf("%w: the listener has been closed", rxe.ErrClosed)
	}
	if err := l.m.engine.CheckPresent(); err != nil {
		return nil, err
	}
	if err := l.acceptErr; err != nil {
		l.acceptErr = nil
		return nil, err
	}
	i := slices.IndexFunc(l.pending, func(c *Conn) bool { return c.established })
	if i < 0 {
		return nil, nil
	}
	c := l.pending[i]
	c.endpoint.Claim()
	l.pending = slices.Delete(l.pending, i, i+1)
	return c, nil
}

// Close frees the port, and ends the connections that Accept has not returned.
// The others go on. Closing again does nothing.
func (l *Listener) Close() error {
	l.m.Run(func() {
		for len(l.pending) > 0 {
			l.drop(l.pending[0])
		}
		l.endpoint.Close()
		l.closed = true
		l.changed.Notify()
	})
	return nil
}
