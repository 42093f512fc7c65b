package engine

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Counter returns how often an event has happened.
func (d *Device) Counter(kind trace.Kind) uint64 {
	return d.receiver.turn.Counted(kind) + d.requester.turn.Counted(kind) + d.recorder.Counted(kind)
}

// Note counts and traces an event from outside the tasks, such as a malformed MAD.
func (d *Device) Note(e trace.Event) {
	d.recorder.Count(e.Kind, 1)
	d.recorder.Trace(d.clock.Now(), e)
}

// NoteFault records the deliberate harm done to a packet that the device sent.
func (d *Device) NoteFault(action fault.Action, roce []byte) {
	var p packet.Packet
	_ = p.Decode(roce) // the device built it
	d.Note(trace.Event{Kind: trace.FaultInjected, PSN: p.PSN, Detail: inject.Describe(action) + ": " + p.String()})
}

// portState follows the interface. Nothing watches it: a failed send is the cue to look.
type portState struct {
	down atomic.Bool

	mu        sync.Mutex
	lastError error
	nextLook  clock.Time
	watchers  []func(qp.EventKind)
}

// WatchPort has f called with EventPortError and EventPortActive.
func (d *Device) WatchPort(f func(qp.EventKind)) {
	d.port.mu.Lock()
	defer d.port.mu.Unlock()
	d.port.watchers = append(d.port.watchers, f)
}

// SendError returns why the host last refused to send a packet, or nil.
func (d *Device) SendError() error {
	d.port.mu.Lock()
	defer d.port.mu.Unlock()
	return d.port.lastError
}

func (d *Device) noteSend(now clock.Time, failed int, err error) {
	p := &d.port
	if failed == 0 && !p.down.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	down := failed > 0
	if down {
		p.lastError = err
		d.recorder.Count(trace.SendError, failed)
		d.recorder.Trace(now, trace.Event{Kind: trace.SendError, Value: failed, Detail: err.Error()})
		if now < p.nextLook {
			return
		}
		p.nextLook = now.Add(100 * time.Millisecond)
		iface, err := link.InterfaceOf(d.info.Addrs[0])
		down = err != nil || iface.Flags&net.FlagUp == 0
	}
	wasDown := p.down.Swap(down)
	if wasDown == down {
		return
	}
	event := qp.EventPortActive
	if down {
		event = qp.EventPortError
		d.Note(trace.Event{Kind: trace.LinkDown})
	}
	for _, watcher := range p.watchers {
		watcher(event)
	}
}
