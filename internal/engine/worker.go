package engine

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

const (
	// A batch holds a few bursts: enough to spread the cost of a system call,
	// and little enough to stay in the CPU's cache until the kernel copies it.
	batchPackets = 5 * turn.BurstPackets
	batchBytes   = 4*turn.BurstBytes + 24<<10

	// A pass visits this many queue pairs at most, and sends this many batches.
	passVisits  = 256
	passBatches = 2
)

// A worker is what the two tasks have in common.
type worker struct {
	task
	device *Device
	turn   *turn.Turn
	link   link.Link // the device's, or its faults around that
	sender link.Sender
	ready  worklist
	packet packet.Packet // the one parser
	bytes  atomic.Uint64 // of the packets that it has sent
	_      [64]byte      // the other task's state is on another cache line
}

func (w *worker) init(d *Device, pass func() bool, wake func()) {
	w.device = d
	w.pass = pass
	w.wake = wake
	w.simulated = d.config.Simulation != nil
	w.turn = turn.New(d.keys, link.NewBatch(batchPackets, batchBytes))
	w.turn.Tracer = d.recorder.Tracer
	w.turn.Epoch = d.recorder.Epoch
	w.turn.OnIncident = d.handleIncident
}

// use has the task send and receive on l.
func (w *worker) use(l link.Link) {
	if l != w.link {
		w.link = l
		w.sender = l.NewSender()
	}
}

// batchIsFull reports whether another burst and an ACK might not fit in the batch.
func (w *worker) batchIsFull() bool { return !w.turn.Out.Fits(turn.BurstPackets+2, turn.BurstBytes) }

// visitReady visits the ready queue pairs in order, for the length of one pass.
func (w *worker) visitReady(visit func(*QP)) {
	w.ready.takeDoorbells()
	for visits, batches := 0, 0; visits < passVisits && !w.ready.empty(); visits++ {
		if w.batchIsFull() {
			w.flush()
			batches++
			if batches == passBatches {
				return
			}
		}
		if q := w.ready.take(); q != nil {
			visit(q)
		}
	}
}

// flush hands on what the protocol has produced: packets first, then completions, then events.
func (w *worker) flush() {
	t, d := w.turn, w.device
	if len(t.Out.Packets) > 0 {
		w.send()
	}
	for i := range t.Completions {
		c := &t.Completions[i]
		pushed := c.Sink.Push(&c.Completion)
		if !pushed {
			// The application has lost a completion, so the queue pair cannot be trusted to go on.
			q := d.qps[c.QPN]
			t.Report(incident.Incident{Kind: incident.Overrun, QP: &q.context, Completion: &c.Completion})
			first := t.Fail(&q.context, qp.Error)
			if first {
				t.Raise(&q.context, qp.EventFatal)
			}
		}
	}
	for _, e := range t.Events {
		d.qps[e.QPN].raise(e.Kind)
	}
	for _, qpn := range t.Failed {
		q := d.qps[qpn]
		if q.State() == qp.Error {
			q.flushing.Store(true)
			q.failed.Notify()
		}
		d.requester.ready.ring(&q.sending)
		d.receiver.ready.ring(&q.responding)
		d.requester.schedule()
		d.receiver.schedule()
	}
	t.Completions = t.Completions[:0]
	t.Events = t.Events[:0]
	t.Failed = t.Failed[:0]
}

func (w *worker) send() {
	t := w.turn
	w.device.allowGSOToGorxes(t.Out)
	w.sender.Seal(t.Out)
	// Tracing comes first, or the other task could trace the reply ahead of the packet.
	if t.Tracer != nil {
		now := w.device.clock.Now()
		var p packet.Packet
		for i := range t.Out.Packets {
			out := &t.Out.Packets[i]
			_ = p.Decode(out.Data) // the device built it
			t.Trace(now, trace.Event{Kind: trace.PacketSent, PSN: p.PSN, Envelope: out.Envelope(), Packet: out.Data})
		}
	}
	t.Count(trace.PacketSent, len(t.Out.Packets))
	bytes := 0
	for i := range t.Out.Packets {
		bytes += len(t.Out.Packets[i].Data)
	}
	w.bytes.Add(uint64(bytes))
	failed, err := w.sender.Send(t.Out)
	w.device.noteSend(t.Now, failed, err)
	t.Out.Reset()
}

// Bytes returns the lengths, from BTH to ICRC, of the packets that count as sent and as received.
func (d *Device) Bytes() (sent, received uint64) {
	return d.receiver.bytes.Load() + d.requester.bytes.Load(), d.receiver.receivedBytes.Load()
}
