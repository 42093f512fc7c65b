package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// faultState holds the faults that a device injects into itself. The tasks use
// the injectors only while a fault is set, and otherwise use the link directly.
type faultState struct {
	// These change only while both tasks are held.
	in       *inject.Incoming // around the link
	out      *inject.Outgoing // around in; nil until it is first needed
	harmsOut bool

	presence    context.Context
	endPresence context.CancelCauseFunc

	// mu is held while a spec is replaced or one of its moments is applied. Lock it before Device.mu.
	mu      sync.Mutex
	moments []moment   // still to come, in order
	stop    func()     // the timer for the first of them
	ended   clock.Time // when the last outage that is over began, so that it is not announced again
}

// A moment is when a port goes down or up, or a device is removed.
type moment struct {
	at   clock.Time
	take func()
}

// SetFaults replaces the faults of Config.Faults with a spec that has passed its Check. The spec's times and
// counts start now, and what it does at time 0 has happened on return. A port that the old spec took down
// comes back, unless the new one starts with it down.
func (d *Device) SetFaults(spec fault.Spec) error {
	return d.changeFaults(func() error {
		d.harmOutgoing(spec)
		return nil
	})
}

// AddFaults adds settings to the faults of Config.Faults, as fault.Spec.With does. Their times and counts
// start now, and those of earlier faults run on. What they do at time 0 has happened on return.
func (d *Device) AddFaults(settings string) error {
	return d.changeFaults(func() error {
		if !d.faults.harmsOut {
			d.startHarm(fault.Spec{})
		}
		return d.faults.out.Add(settings)
	})
}

// changeFaults runs change while both tasks are held, and then schedules the outages of the new faults.
func (d *Device) changeFaults(change func() error) error {
	d.faults.mu.Lock()
	defer d.faults.mu.Unlock()
	if err := d.CheckPresent(); err != nil {
		return err
	}
	if err := d.Exclusive(change); err != nil {
		return err
	}
	d.startMoments()
	return nil
}

// Unused returns the faults that have done nothing yet, of those on what the device sends and on what it receives.
func (d *Device) Unused() (out, in fault.Spec) {
	_ = d.Exclusive(func() error {
		if d.faults.harmsOut {
			out = d.faults.out.Unused()
		}
		in = d.faults.in.Unused()
		return nil
	})
	return out, in
}

// TakenDown reports whether a fault keeps the port down, or has removed the device. It is not a control verb.
func (d *Device) TakenDown() bool {
	return outage(d.port.outage.Load())&takenDown != 0 || d.CheckPresent() != nil
}

// SetFaultsIn replaces the faults of Config.FaultsIn with a spec that has passed its CheckPackets.
func (d *Device) SetFaultsIn(spec fault.Spec) error {
	if err := d.CheckPresent(); err != nil {
		return err
	}
	return d.Exclusive(func() error {
		d.faults.in.Set(spec)
		d.rewire()
		return nil
	})
}

// initFaults runs before the tasks can.
func (d *Device) initFaults() {
	d.faults.presence, d.faults.endPresence = context.WithCancelCause(context.Background())
	d.faults.in = inject.WrapIncoming(d.link, d.clock, d.noteFaultIn, d.receiver.schedule)
	d.faults.in.Set(d.config.FaultsIn)
	d.harmOutgoing(d.config.Faults)
}

func (d *Device) harmOutgoing(spec fault.Spec) {
	if spec.IsZero() {
		d.faults.harmsOut = false
		d.rewire()
	} else {
		d.startHarm(spec)
	}
}

func (d *Device) startHarm(spec fault.Spec) {
	f := &d.faults
	if f.out == nil {
		f.out = inject.Wrap(f.in, d.clock, d.handleHarm)
	}
	f.out.Set(spec)
	f.harmsOut = true
	d.rewire()
}

// handleHarm runs inside a task, so it leaves a change of the port to a timer. No packet passes meanwhile.
func (d *Device) handleHarm(action fault.Action, roce []byte) {
	d.NoteFault(action, roce)
	if action&(fault.Down|fault.Fatal) != 0 {
		d.clock.AfterFunc(0, func() {
			d.faults.mu.Lock()
			defer d.faults.mu.Unlock()
			if d.CheckOpen() == nil {
				d.startMoments()
			}
		})
	}
}

// judgeRequest decides whether a fault makes a new work request fail. The connection manager's requests are exempt.
func (d *Device) judgeRequest(c *qp.Context, wr *work.Send) {
	if c.Type == qp.GSI || wr.Defect != qp.Success {
		return
	}
	if status := d.faults.out.JudgeRequest(work.TraitsOf(wr.Op).Wire); status != qp.Success {
		wr.Defect = status
		wr.Injected = true
		d.Note(trace.Event{Kind: trace.FaultInjected, QPN: c.Number, PSN: wr.First.PSN(), Detail: "failed: a work request"})
	}
}

// rewire connects the tasks to the link, through only those injectors that have something to do.
func (d *Device) rewire() {
	way := d.link
	d.requester.turn.OnBegin = nil
	switch f := &d.faults; {
	case f.harmsOut:
		way = f.out
		d.requester.turn.OnBegin = d.judgeRequest
	case !f.in.Idle():
		way = f.in
	}
	d.receiver.use(way)
	d.requester.use(way)
}

// startMoments comes after harmOutgoing, so that packets stop and start no later than the events that say so.
func (d *Device) startMoments() {
	f := &d.faults
	var s inject.Schedule
	var start clock.Time
	if f.harmsOut {
		s, start = f.out.Schedule()
	}
	age := d.clock.Now().Sub(start)
	f.moments = nil
	add := func(after time.Duration, take func()) {
		switch {
		case inject.Reached(after, age):
			f.moments = append(f.moments, moment{start.Add(age), take})
		case after != 0:
			f.moments = append(f.moments, moment{start.Add(after), take})
		}
	}
	if began := start.Add(s.Down); s.Down != 0 && began != f.ended {
		add(s.Down, func() { d.setOutage(takenDown, true) })
		add(s.Up, func() {
			f.ended = began
			d.setOutage(takenDown, false)
		})
	}
	add(s.Fatal, d.remove)
	slices.SortStableFunc(f.moments, func(a, b moment) int { return cmp.Compare(a.at, b.at) })
	if !inject.Reached(s.Down, age) && !inject.Reached(s.Fatal, age) {
		d.setOutage(takenDown, false)
	}
	d.takeMoments()
}

// takeMoments applies the moments that are due, and sets the timer for the next.
func (d *Device) takeMoments() {
	f := &d.faults
	if f.stop != nil {
		f.stop()
	}
	for ; len(f.moments) > 0 && f.moments[0].at <= d.clock.Now(); f.moments = f.moments[1:] {
		f.moments[0].take()
	}
	if len(f.moments) > 0 {
		f.stop = d.clock.AfterFunc(f.moments[0].at.Sub(d.clock.Now()), func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			d.takeMoments()
		})
	}
}

// Presence returns a context that ends when a fault removes the device, before its work is flushed.
func (d *Device) Presence() context.Context { return d.faults.presence }

// CheckPresent returns ErrRemoved once a fault has removed the device. It is not a control verb.
func (d *Device) CheckPresent() error { return context.Cause(d.faults.presence) }

var errDeviceRemoved = fmt.Errorf("%w by the fault \"fatal\", and never comes back; close it and open another", ErrRemoved)

// remove flushes all work, as a NIC's driver does at a reset. QP1 is left to its connection manager.
func (d *Device) remove() {
	d.faults.endPresence(errDeviceRemoved)
	var qps []*QP
	_ = d.Exclusive(func() error {
		for _, qpn := range slices.Sorted(maps.Keys(d.qps)) {
			qps = append(qps, d.qps[qpn])
		}
		return nil
	})
	for _, q := range qps {
		if q.Type() != qp.GSI && q.State() != qp.Reset {
			_ = q.Stop(errDeviceRemoved) // fails only if it has gone since
		}
	}
	d.setOutage(removed, true)
}

// closeFaults stops their timers, and returns the link to close.
func (d *Device) closeFaults() link.Link {
	f := &d.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	f.moments = nil
	d.takeMoments()
	if f.out != nil {
		return f.out
	}
	return f.in
}
