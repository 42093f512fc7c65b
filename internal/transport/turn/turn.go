// Package turn is what the protocol code sees of the world. A task hands it a
// Turn that holds the time, and collects packets, completions and events from it
// afterwards. So the protocol needs no socket, clock, goroutine or lock.
//
// A task serves one queue pair at a time, and calls its requester or its responder
// in this order:
//
//  1. Handle, for each packet of a run. It checks the packet, and only queues the
//     copy of its payload, so the packet's bytes must stay intact.
//  2. Settle, once, before the Turn serves another queue pair. It makes the queued
//     copies, and fails the first packet whose data did not reach memory.
//  3. Transmit, until it reports no more. It adds the packets that are now due to Out.
//     After a post or a HandleTimeout, this is the only step.
//
// The task then sends Out, and only after that publishes the Completions.
package turn

import (
	"sync/atomic"
	"time"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A Turn belongs to one task, and is reused for every queue pair that it serves.
type Turn struct {
	Now     clock.Time
	Keys    *memory.Table
	Gather  memory.Copier
	Scatter memory.Copier
	// Unstored lists the whole WRITEs that a responder has accepted, and whose copies wait in Scatter.
	Unstored []incident.Target
	// MinTimeout is the shortest ACK timeout that makes sense on this device's clock.
	MinTimeout time.Duration
	// AwaitResponder returns once the receiver task has finished any copy that
	// it began before the call. The requester uses it after revoking a key.
	AwaitResponder func()
	// OnIncident, which may be nil, is told why a request failed or a packet was turned away.
	OnIncident func(*incident.Incident)
	// OnBegin, which may be nil, sees each request before it is checked, and may give it a Defect.
	OnBegin func(*qp.Context, *work.Send)

	Out *link.Batch
	// Completions become visible only after Out has been sent: a program may
	// exit as soon as it sees its last receive, and the ACK must have left by then.
	Completions []Completion
	Events      []Event
	Failed      []packet.QPN // queue pairs that need both their queues flushed

	Recorder
	// Word holds an atomic's result on its way to memory.
	Word [work.WordLen]byte
	// GRH holds a datagram's IP header on its way to memory.
	GRH      [packet.GRHLen]byte
	header   packet.Packet
	incident incident.Incident
}

// A Completion is waiting to be pushed to its sink.
type Completion struct {
	qp.Completion
	Sink work.Sink
}

// An Event is an asynchronous event waiting to be delivered.
type Event struct {
	QPN  packet.QPN
	Kind qp.EventKind
}

// A burst is as much as a queue pair adds to the batch in one go.
const (
	BurstBytes   = 64 << 10
	BurstPackets = 64
)

// New returns a Turn that sends through out.
func New(keys *memory.Table, out *link.Batch) *Turn {
	return &Turn{Keys: keys, Gather: memory.NewGatherer(keys), Scatter: memory.NewScatterer(keys), Out: out}
}

// BurstLen returns how many packets, with payloads of at most payloadLen bytes, may be sent in one go.
func (t *Turn) BurstLen(payloadLen int) int {
	return min(t.Out.Room(payloadLen), BurstPackets, BurstBytes/max(1, payloadLen))
}

// Header starts a packet from c to its peer. The caller fills in the extension
// headers that the opcode has, and passes it to Out.Add.
func (t *Turn) Header(c *qp.Context, opcode packet.Opcode, psn packet.PSN) *packet.Packet {
	h := &t.header
	h.Opcode = opcode
	h.PSN = psn
	h.PKey = c.PKey
	h.DestQP = c.Attr.DestQPN
	h.AckReq = false
	h.Solicited = false
	h.BECN = false
	// A connection with no alternate path armed is in the migrated state, and hardware says so.
	h.MigReq = opcode != packet.CongestionNotification
	return h
}

// Complete queues a completion.
func (t *Turn) Complete(sink work.Sink, c qp.Completion) {
	t.Completions = append(t.Completions, Completion{c, sink})
}

// Raise queues an asynchronous event.
func (t *Turn) Raise(c *qp.Context, kind qp.EventKind) {
	t.Events = append(t.Events, Event{c.Number, kind})
}

// Fail moves c to Error or SQE, and reports whether it was not there already.
func (t *Turn) Fail(c *qp.Context, to qp.State) bool {
	if !c.Fail(to) {
		return false
	}
	t.Failed = append(t.Failed, c.Number)
	t.Note(trace.StateChanged, c.Number, 0, 0, to.String())
	return true
}

// Report tells of an incident. Nothing calls it while all goes well.
func (t *Turn) Report(i incident.Incident) {
	if t.OnIncident != nil {
		t.incident = i
		t.incident.Keys = t.Keys
		t.OnIncident(&t.incident)
	}
}

// Note records a decision about a queue pair.
func (t *Turn) Note(kind trace.Kind, qpn packet.QPN, psn packet.PSN, value int, detail string) {
	t.Count(kind, 1)
	if t.Tracer != nil {
		t.Trace(t.Now, trace.Event{Kind: kind, QPN: qpn, PSN: psn, Value: value, Detail: detail})
	}
}

// A Recorder counts events and passes them to a tracer.
type Recorder struct {
	Tracer trace.Tracer // may be nil
	Epoch  time.Time    // the wall-clock time of clock.Time 0
	counts [64]atomic.Uint64
}

// Count adds n to the counter for kind.
func (r *Recorder) Count(kind trace.Kind, n int) { r.counts[kind].Add(uint64(n)) }

// Counted returns the counter for kind. It may be called at any time.
func (r *Recorder) Counted(kind trace.Kind) uint64 { return r.counts[kind].Load() }

// Trace reports an event to the tracer, if there is one, without counting it.
func (r *Recorder) Trace(now clock.Time, e trace.Event) {
	if r.Tracer != nil {
		e.Time = r.Epoch.Add(time.Duration(now))
		r.Tracer(e)
	}
}
