package engine

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A Failure is why a queue pair stopped.
type Failure struct {
	Status qp.Status // of the request concerned, at this end; Success if a completion was lost
	Reason string
}

// FailureOf returns why a queue pair stopped by itself, or nil. A reset forgets it. It is not a control verb.
func (d *Device) FailureOf(qpn packet.QPN) *Failure {
	found, _ := d.failures.Load(qpn)
	failure, _ := found.(*Failure)
	return failure
}

// Stop moves the queue pair to Error, and keeps the first cause that it is given for StopCause.
func (q *QP) Stop(cause error) error {
	return q.exclusive(func() error {
		q.device.stops.LoadOrStore(q.Number(), cause)
		return q.modify(qp.Change{Attr: qp.Attr{State: qp.Error}, Mask: qp.AttrState})
	})
}

// StopCause returns what Stop was given for a queue pair, or nil. A reset forgets it. It is not a control verb.
func (d *Device) StopCause(qpn packet.QPN) error {
	found, _ := d.stops.Load(qpn)
	cause, _ := found.(error)
	return cause
}

// Failed returns a signal that is notified when the queue pair stops by itself.
func (q *QP) Failed() *Signal { return &q.failed }

// Watch calls onIncident for each incident, and gives tracer, unless it is nil, each decision of the tasks.
// Both tasks may call them at once. Watch may be called only once.
func (d *Device) Watch(onIncident func(*incident.Incident), tracer trace.Tracer) error {
	return d.Exclusive(func() error {
		d.onIncident = onIncident
		if tracer == nil {
			return nil
		}
		both := tracer
		if first := d.recorder.Tracer; first != nil {
			both = func(e trace.Event) {
				first(e)
				tracer(e)
			}
		}
		d.receiver.turn.Tracer = both
		d.requester.turn.Tracer = both
		return nil
	})
}

func (d *Device) handleIncident(i *incident.Incident) {
	if i.Ends() && d.FailureOf(i.QP.Number) == nil {
		d.failures.LoadOrStore(i.QP.Number, &Failure{i.Status, i.Explain().Text.String()})
	}
	if d.onIncident != nil {
		d.onIncident(i)
	}
}

// reportDrop reports a packet that the filter dropped. q is nil if no queue pair has the packet's number.
func (r *receiverTask) reportDrop(q *QP, e *packet.Envelope, why trace.Kind) {
	i := incident.Incident{Kind: incident.Dropped, Packet: &r.packet, Source: e.Src, Drop: why}
	if q != nil {
		i.QP = &q.context
	}
	r.turn.Report(i)
}

func (d *Device) warn(warning error) {
	if d.config.Warn != nil {
		d.config.Warn(warning)
	}
}

// checkSourcePort looks for answers that came to the port that the device sends from. Watching
// that port would slow every packet, so it is done when an ACK timer expires, and at the end.
func (r *requesterTask) checkSourcePort() {
	sockets := r.device.info.Sockets
	if sockets == nil {
		return
	}
	for _, sender := range sockets.TakeMisdirected() {
		if r.turn.Counted(trace.DropWrongPort) == 0 {
			r.device.warn(fmt.Errorf("%v sends to this device's UDP source port, where no RoCE device listens; have it send every packet to port %d", sender, packet.Port))
		}
		r.turn.Note(trace.DropWrongPort, 0, 0, 0, "from "+sender.String())
	}
}
