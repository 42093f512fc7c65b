package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/rxe"
)

// The life of a Conn, on either side:
//  1. newConn makes its queues, and attach gives it an endpoint.
//  2. prepare runs the application's Prepare.
//  3. advance moves the QP as the handshake goes on; see dial.go and listen.go.
//  4. end stops the QP, whoever ended the connection, and close frees the queues.

// A Conn is one end of a connection. When it ends, for whatever reason, its
// queue pair goes to StateError, so what is posted completes with StatusFlushed.
//
// Nothing tells an idle connection that its peer has crashed; a send finds out.
type Conn struct {
	// Value is the application's own, as an rdma_cm_id's context is. With it, a
	// listener's Prepare can hand what it has set up to the caller of Accept.
	Value any

	m             manager
	config        *Config
	pd            *rxe.PD
	qp            *rxe.QP
	cq            *rxe.CQ
	local, remote netip.AddrPort
	changed       *engine.Signal // signalled at each step of the handshake, and when the QP fails
	regions       regions

	// Guarded by the manager's lock.
	endpoint    *core.Endpoint
	params      core.Params // this side's half of the handshake
	peerData    []byte
	established bool
	err         error // why it ended
	closed      bool
}

var errConnClosed = fmt.Errorf("%w: the connection has been closed", rxe.ErrClosed)

// newConn makes the queues of a connection, with the QP in Init.
func newConn(m manager, pd *rxe.PD, cfg *Config) (_ *Conn, err error) {
	c := &Conn{m: m, config: cfg, pd: pd, cq: cfg.QP.SendCQ, params: cfg.params()}
	settings := cfg.QP
	defer func() {
		if err != nil {
			_ = c.freeQueues()
		}
	}()
	if err := engine.CheckCapacity(settings.Capacity); err != nil {
		return nil, err
	}
	if c.cq == nil {
		const queueDepth = 128 // the default of rxe.QPConfig
		entries := cmp.Or(settings.Capacity.SendWRs, queueDepth) + cmp.Or(settings.Capacity.RecvWRs, queueDepth)
		c.cq, err = m.device.CreateCQ(min(entries, rxe.MaxCQEntries))
		if err != nil {
			return nil, err
		}
		settings.SendCQ = c.cq
	}
	c.qp, err = pd.CreateQP(settings)
	if err != nil {
		return nil, err
	}
	c.params.QPN = c.qp.QPN()
	c.changed = bridge.QP(c.qp).Failed()
	return c, c.qp.Init()
}

func (c *Conn) attach(e *core.Endpoint) {
	c.endpoint = e
	c.local = e.LocalAddr()
	c.remote = e.RemoteAddr()
}

// prepare runs the application's Prepare, and returns the private data to send.
func (c *Conn) prepare() ([]byte, error) {
	if c.config.Prepare != nil {
		data, err := c.config.Prepare(c)
		if data != nil || err != nil {
			return data, err
		}
	}
	return c.config.PrivateData, nil
}

// advance takes the QP up to a state, with the attributes that the handshake settled.
func (c *Conn) advance(to rxe.State) error {
	attr := driver.QPAttr(c.m.engine, c.endpoint, c.params)
	attr.MinRNRTimer = 12 // 0.64 ms; the kernel's code 0 stalls the peer for 655 ms
	if c.config.Adjust != nil {
		c.config.Adjust(&attr)
	}
	from := c.qp.State()
	if from >= to {
		return nil // a bad first packet may have moved it to Error already
	}
	return bridge.QP(c.qp).Modify(engine.Steps(c.qp.Type(), attr, from, to)...)
}

// handle acts on the events that both sides get.
func (c *Conn) handle(event core.Event) {
	if err := errorOf(event); err != nil {
		c.end(err)
		_ = c.endpoint.Disconnect() // answers a DREQ, now that the QP has stopped
	}
}

func (c *Conn) end(cause error) {
	c.err = cmp.Or(c.ended(), cause)
	c.stopQP(c.err)
	c.changed.Notify()
}

// ended returns why the connection has ended, or nil. No CM message reports a failed queue pair or a removed device, so
// it checks for those too, and remembers the first cause.
func (c *Conn) ended() error {
	if c.err == nil && c.qp.State() == rxe.StateError { // a UC queue pair can come back from StateSQE
		c.err = c.qp.Err()
	}
	c.err = cmp.Or(c.err, c.m.engine.CheckPresent())
	return c.err
}

func (c *Conn) stopQP(cause error) {
	_ = bridge.QP(c.qp).Stop(cause) // it fails only if the QP is gone
}

// QP returns the connection's queue pair. Its Query shows what was negotiated.
func (c *Conn) QP() *rxe.QP { return c.qp }

// CQ returns the connection's own CQ, or else Config.QP.SendCQ.
func (c *Conn) CQ() *rxe.CQ { return c.cq }

// LocalAddr returns this end's address and port.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// RemoteAddr returns the peer's address and port.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// PeerData returns the peer's private data. Its length is not sent, so it is
// padded with zeros to MaxDialData or MaxAcceptData bytes.
func (c *Conn) PeerData() (data []byte) {
	c.m.Run(func() { data = slices.Clone(c.peerData) })
	return data
}

// RegMR registers memory in the connection's PD, until the region or the connection is closed.
func (c *Conn) RegMR(buf []byte, access rxe.Access) (mr *rxe.MR, err error) {
	c.m.Run(func() {
		if c.closed {
			err = errConnClosed
			return
		}
		mr, err = c.pd.RegMR(buf, access)
		if err == nil {
			c.regions.add(mr)
		}
	})
	return mr, err
}

// RemoteMemory returns the size bytes of the peer's memory from start on, as an io.ReaderAt and an io.WriterAt.
func (c *Conn) RemoteMemory(start rxe.Remote, size int64) *rxe.RemoteMemory {
	return c.qp.RemoteMemory(start, size)
}

// Err returns nil while the connection lasts, and then the first reason why it ended:
//
//   - ErrDisconnected, if either side disconnected in good order
//   - ErrTimeout, if the peer never confirmed a Disconnect
//   - the queue pair's Err, if it failed; that matches a status such as rxe.StatusRetryExceeded
//   - rxe.ErrRemoved, if a fault removed the device
//   - rxe.ErrClosed, after Close here or on the device
//   - a *RejectError, if the peer rejected the connection after it had accepted it
//
// The peer hears of a failed queue pair at Disconnect or Close.
func (c *Conn) Err() (err error) {
	c.m.Run(func() { err = c.ended() })
	return cmp.Or(err, c.m.engine.CheckOpen())
}

// Wait blocks until the connection ends. It returns nil if it was disconnected in good order, and otherwise Err.
func (c *Conn) Wait(ctx context.Context) error {
	if err := c.m.wait(ctx, c.changed, func() bool { return c.ended() != nil }); err != nil {
		return err
	}
	if err := c.Err(); !errors.Is(err, ErrDisconnected) {
		return err
	}
	return nil
}

// Disconnect ends the connection, and then does as Wait does: it returns nil once the peer has confirmed,
// and ErrTimeout if it never does. Sends that have not completed are flushed, not finished.
// The queues remain until Close, so their completions can be collected.
func (c *Conn) Disconnect(ctx context.Context) (err error) {
	c.m.Run(func() {
		err = c.endpoint.Disconnect()
		if c.ended() != nil {
			err = nil // Wait has the better reason
		} else if err == nil {
			c.stopQP(ErrDisconnected) // the DREQ leaves only after this
		}
	})
	if err != nil {
		return err
	}
	return c.Wait(ctx)
}

// Close disconnects without waiting, and frees the queue pair, the regions from
// RegMR and the connection's own CQ. Closing again does nothing.
func (c *Conn) Close() (err error) {
	c.m.Run(func() { err = c.close() })
	return err
}

func (c *Conn) close() error {
	if c.closed {
		return nil
	}
	c.closed = true
	c.end(errConnClosed)
	c.endpoint.Close()
	return c.freeQueues()
}

func (c *Conn) freeQueues() error {
	var failures []error
	if c.qp != nil {
		failures = append(failures, c.qp.Close())
	}
	if c.cq != nil && c.cq != c.config.QP.SendCQ {
		failures = append(failures, c.cq.Close())
	}
	for mr := range c.regions.takeAll() {
		failures = append(failures, mr.Close())
	}
	// What the application or the device has closed already is no failure.
	return errors.Join(slices.DeleteFunc(failures, func(err error) bool { return errors.Is(err, rxe.ErrClosed) })...)
}
