package engine

import (
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/packet"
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

// NoteFault records that an injected fault hit a packet that the device sent.
func (d *Device) NoteFault(action fault.Action, roce []byte) {
	d.noteHarm(action, roce, false)
}

func (d *Device) noteFaultIn(action fault.Action, roce []byte) {
	d.noteHarm(action, roce, true)
}

// WatchFaults calls f for each packet that an injected fault hits. Both tasks may call f at once.
func (d *Device) WatchFaults(f func(action fault.Action, roce []byte, arriving bool)) error {
	return d.Exclusive(func() error {
		d.onFault = f
		return nil
	})
}

func (d *Device) noteHarm(action fault.Action, roce []byte, arriving bool) {
	if d.onFault != nil {
		d.onFault(action, roce, arriving)
	}
	harm := inject.Describe(action)
	if arriving {
		harm += " on arrival"
	}
	var p packet.Packet
	if err := p.Decode(roce); err != nil {
		d.Note(trace.Event{Kind: trace.FaultInjected, Detail: harm + ": a malformed packet"})
		return
	}
	d.Note(trace.Event{Kind: trace.FaultInjected, PSN: p.PSN, Detail: harm + ": " + p.String()})
}

// SendError returns why the host last refused to send a packet, or nil.
func (d *Device) SendError() error {
	d.port.mu.Lock()
	defer d.port.mu.Unlock()
	return d.port.lastError
}

func (d *Device) noteSend(now clock.Time, failed int, err error) {
	if failed == 0 {
		return
	}
	d.port.mu.Lock()
	defer d.port.mu.Unlock()
	d.port.lastError = err
	d.recorder.Count(trace.SendError, failed)
	d.recorder.Trace(now, trace.Event{Kind: trace.SendError, Value: failed, Detail: err.Error()})
}
