package engine

import (
	"sync"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/link"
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
	outage    atomic.Uint32 // changes under mu
	noAddress atomic.Bool   // the interface has lost the first address
	stop      func()        // ends the watch on the host's interface, if there is one

	mu        sync.Mutex
	closed    bool
	lastError error
	watchers  []func(qp.EventKind)
}

// PortActive reports whether the port is up. It is not a control verb.
func (d *Device) PortActive() bool { return d.port.outage.Load() == 0 }

// Addressed reports whether the host's interface still has the device's first address. It is not a control verb.
func (d *Device) Addressed() bool { return !d.port.noAddress.Load() }

// WatchPort has f called with EventPortError, EventPortActive, EventGIDChange and EventDeviceFatal: at once, if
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

func (d *Device) watchCarrier() {
	if carrier, ok := d.link.(link.Carrier); ok {
		d.port.stop = carrier.WatchCarrier(func(up bool) { d.setOutage(noCarrier, !up) }, d.setAddressed)
	}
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

func (d *Device) setAddressed(addressed bool) {
	p := &d.port
	p.mu.Lock()
	defer p.mu.Unlock()
	changed := p.noAddress.Swap(!addressed) == addressed
	if changed && !p.closed {
		for _, watcher := range p.watchers {
			watcher(qp.EventGIDChange)
		}
	}
}

func (p *portState) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	if p.stop != nil {
		p.stop()
	}
}
