package cm

import (
	"context"
	"net/netip"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
)

// The active side:
//  1. dial makes a Conn and resolves the peer's address.
//  2. connect runs Prepare, sends the REQ and waits.
//  3. handleAsDialer takes the QP to RTS when the REP comes, and sends the RTU.

// Dial connects a new queue pair in pd to the listener at addr. A refusal is a
// *RejectError, and 17 seconds of silence are ErrTimeout. Its error is a net.Error.
// Once Dial has returned, ctx has no effect on the connection.
func Dial(ctx context.Context, pd *rxe.PD, addr netip.AddrPort, cfg Config) (*Conn, error) {
	c, err := dial(ctx, pd, addr, &cfg)
	if err != nil {
		return nil, while("connecting to", addr, err)
	}
	return c, nil
}

func dial(ctx context.Context, pd *rxe.PD, addr netip.AddrPort, cfg *Config) (*Conn, error) {
	if err := cfg.check(MaxDialData); err != nil {
		return nil, err
	}
	m, err := managerOf(pd)
	if err != nil {
		return nil, err
	}
	c, err := newConn(m, pd, cfg)
	if err != nil {
		return nil, err
	}
	e, err := m.resolve(cfg, addr, c.handleAsDialer)
	if err != nil {
		_ = c.freeQueues()
		return nil, err
	}
	m.Run(func() { c.attach(e) })
	if err := c.connect(ctx); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) connect(ctx context.Context) (err error) {
	request := c.params
	request.PrivateData, err = c.prepare()
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.m.Do(func(*core.Machine) error { return c.endpoint.Connect(request) }); err != nil {
		return err
	}
	var failure error
	err = c.m.wait(ctx, c.changed, func() bool {
		if !c.established { // Dial succeeds even if the peer has disconnected since, so that what it sent can be read
			failure = c.err
		}
		return c.established || failure != nil
	})
	if err != nil {
		return err
	}
	return failure
}

func (c *Conn) handleAsDialer(event core.Event) {
	if event.Kind != core.ConnectResponse {
		c.handle(event)
		return
	}
	c.peerData = event.Peer.PrivateData
	err := c.advance(rxe.StateRTS)
	if err == nil {
		err = c.endpoint.Confirm()
	}
	if err != nil {
		_ = c.endpoint.Reject(mad.ReasonNoResources, nil)
		c.end(err)
		return
	}
	c.established = true
	c.changed.Notify()
}
