package engine

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// An outage is a set of reasons why the port is not active. The state only informs:
// queue pairs go on sending, and it is the host or package inject that loses their packets.
type outage uint32

const (
	noCarrier outage = 1 << iota // the host's interface is down
	takenDown                    // by a fault
	removed                      // by a fault, for good
)

// portState follows the host's interface and the device's faults.
type portState struct {
	outage atomic.Uint32 // changes under mu
	stops  []func()      // end what changes it

	mu        sync.Mutex
	closed    bool
	lastError error
	watchers  []func(qp.EventKind)
}

// PortActive reports whether the port is up. It is not a control verb.
func (d *Device) PortActive() bool { return d.port.outage.Load() == 0 }

// WatchPort has f called with EventPortError, EventPortActive and EventDeviceFatal: at once, if
// the port is already down or the device removed. f must not block, or call WatchPort or SendError.
func (d *Device) WatchPort(f func(qp.EventKind)) {
	p := &d.port
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, f)
	if now := outage(p.outage.Load()); now != 0 {
		f(now.event())
	}
}

func (o outage) event() qp.EventKind {
	switch {
	case o&removed != 0:
		return qp.EventDeviceFatal
	case o != 0:
		return qp.EventPortError
	}
	return qp.EventPortActive
}

// addFaults puts the device's faults between it and its link.
func (d *Device) addFaults() {
	if spec := d.config.FaultsIn; !spec.IsZero() {
		d.link = inject.WrapIncoming(d.link, spec, d.clock, d.noteFaultIn, d.receiver.schedule)
	}
	if spec := d.config.Faults; !spec.IsZero() {
		d.link = inject.Wrap(d.link, spec, d.clock, d.NoteFault)
	}
}

// startPort comes after addFaults, so that packets stop and start no later than the events that say so.
func (d *Device) startPort() {
	if carrier, ok := d.config.Link.(link.Carrier); ok {
		d.port.stops = append(d.port.stops, carrier.WatchCarrier(func(up bool) { d.setOutage(noCarrier, !up) }))
	}
	spec := &d.config.Faults
	// Two timers that are due together may run in either order, so each step first takes those before it.
	down := sync.OnceFunc(func() { d.setOutage(takenDown, true) })
	d.at(spec.DownAfter, down)
	d.at(spec.UpAfter, func() {
		down()
		d.setOutage(takenDown, false)
	})
	d.at(spec.FatalAfter, d.remove)
}

// at runs f at a moment of a fault.Spec.
func (d *Device) at(moment time.Duration, f func()) {
	switch {
	case inject.Reached(moment, 0):
		f()
	case moment != 0:
		d.port.stops = append(d.port.stops, d.clock.AfterFunc(moment, f))
	}
}

// remove flushes all work, as a NIC's driver does at a reset. QP1 is left to its connection manager.
func (d *Device) remove() {
	var qps []*QP
	_ = d.Exclusive(func() error {
		for _, qpn := range slices.Sorted(maps.Keys(d.qps)) {
			qps = append(qps, d.qps[qpn])
		}
		return nil
	})
	for _, q := range qps {
		if q.Type() != qp.GSI && q.State() != qp.Reset {
			_ = q.Modify(qp.Change{Attr: qp.Attr{State: qp.Error}, Mask: qp.AttrState}) // fails only if it has gone since
		}
	}
	d.setOutage(removed, true)
}

func (d *Device) setOutage(reason outage, holds bool) {
	p := &d.port
	p.mu.Lock()
	defer p.mu.Unlock()
	before := outage(p.outage.Load())
	after := before &^ reason
	if holds {
		after |= reason
	}
	p.outage.Store(uint32(after))
	if p.closed || after.event() == before.event() {
		return
	}
	if before == 0 {
		d.Note(trace.Event{Kind: trace.LinkDown})
	}
	for _, watcher := range p.watchers {
		watcher(after.event())
	}
}

func (p *portState) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for _, stop := range p.stops {
		stop()
	}
}
