package cm

import (
	"cmp"
	"context"
	"net/netip"

	core "github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/rxe"
)

// A manager is a device and its connection manager, whose lock also guards the
// state of every object in this package.
type manager struct {
	*driver.Service
	device *rxe.Device
	engine *engine.Device
}

// onDevice is what a caller may give to say which device it means.
type onDevice interface {
	*rxe.PD | *rxe.QP
	bridge.Owned[rxe.Device]
}

func managerOf[T onDevice](object T) (manager, error) {
	if object == nil {
		return manager{}, errs.Invalidf("the %T is nil", object)
	}
	m := manager{device: bridge.DeviceOf(object)}
	m.engine = bridge.Engine(m.device)
	if err := m.engine.CheckPresent(); err != nil {
		return manager{}, err
	}
	var err error
	m.Service, err = driver.Of(m.engine)
	return m, err
}

// wait blocks until ready, which runs under the lock, returns true, or the device is closed or removed.
func (m manager) wait(ctx context.Context, signal *engine.Signal, ready func() bool) error {
	stop := context.AfterFunc(m.engine.Presence(), signal.Notify)
	defer stop()
	var removed error
	err := m.engine.Wait(ctx, signal, func() (ok bool) {
		m.Run(func() { ok = ready() })
		if !ok {
			removed = m.engine.CheckPresent()
		}
		return ok || removed != nil
	})
	return cmp.Or(err, removed)
}

// resolve returns an endpoint that is ready to connect, if the host has a route to addr.
func (m manager) resolve(cfg *Config, addr netip.AddrPort, handler func(core.Event)) (e *core.Endpoint, err error) {
	if addr.Addr().IsMulticast() {
		return nil, errs.Invalidf("%v is a multicast group; give one peer's address", addr.Addr())
	}
	return m.open(cfg, handler, func(e *core.Endpoint) error {
		if err := e.Resolve(netip.AddrPortFrom(cfg.LocalAddr, 0), addr); err != nil {
			return err
		}
		_, err := m.engine.Route(driver.DevicePath(m.engine, e.QPAttributes().Path))
		return err
	})
}

// listen returns a listening endpoint and an address at which it can be reached.
func (m manager) listen(cfg *Config, port uint16, handler func(core.Event)) (e *core.Endpoint, addr netip.AddrPort, err error) {
	e, err = m.open(cfg, handler, func(e *core.Endpoint) error {
		if err := e.Bind(netip.AddrPortFrom(cfg.LocalAddr, port)); err != nil {
			return err
		}
		addr = e.LocalAddr()
		if addr.Addr().IsUnspecified() {
			addr = netip.AddrPortFrom(m.device.Addr(), addr.Port())
		}
		return e.Listen(cmp.Or(cfg.Backlog, defaultBacklog))
	})
	return e, addr, err
}

// open makes an endpoint, and keeps it only if setUp succeeds.
func (m manager) open(cfg *Config, handler func(core.Event), setUp func(*core.Endpoint) error) (e *core.Endpoint, err error) {
	err = m.Do(func(machine *core.Machine) error {
		e, err = cfg.newEndpoint(machine, handler)
		if err != nil {
			return err
		}
		err = setUp(e)
		if err != nil {
			e.Close()
		}
		return err
	})
	return e, err
}
