package engine

import (
	"fmt"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// Query returns the queue pair's attributes.
func (q *QP) Query() (attr qp.Attr, err error) {
	err = q.exclusive(func() error {
		attr = q.context.Query()
		return nil
	})
	return attr, err
}

// Steps returns the changes that take a queue pair up from one state to another,
// each with the attributes that it requires, and with Access wherever that may be set.
func Steps(t qp.Type, attr qp.Attr, from, to qp.State) (steps []qp.Change) {
	for attr.State = from + 1; attr.State <= to; attr.State++ {
		required, optional, _ := qp.Transition(t, attr.State-1, attr.State)
		steps = append(steps, qp.Change{Attr: attr, Mask: qp.AttrState | required | optional&qp.AttrAccess})
	}
	return steps
}

// Modify makes all of the changes, in order, or none. What they cause at once,
// such as the flush of a move to Error, has happened when it returns.
func (q *QP) Modify(changes ...qp.Change) error {
	return q.exclusive(func() error { return q.modify(changes...) })
}

func (q *QP) modify(changes ...qp.Change) error {
	steps, err := q.context.Plan(changes...)
	if err != nil {
		return err
	}
	routes := make([]packet.Envelope, len(steps))
	for i := range steps {
		if changes[i].Mask&qp.AttrPath != 0 {
			routes[i], err = q.device.connectedRoute(q, &steps[i])
			if err != nil {
				return err
			}
		}
	}
	for i, step := range steps {
		q.takeStep(step, routes[i])
	}
	return nil
}

func (q *QP) takeStep(step qp.Attr, route packet.Envelope) {
	d, c, from := q.device, &q.context, q.State()
	if from == qp.SQE {
		q.catchUp() // what was posted in SQE is flushed, not sent
		if step.State == qp.RTS {
			d.failures.Delete(c.Number)
		}
	}
	if !c.Type.Connected() {
		step.PathMTU = d.ActiveMTU()
	}
	if c.Type == qp.GSI {
		step.QKey = packet.GSIQKey
	}
	c.Modify(step)
	if step.State != from {
		d.requester.turn.Note(trace.StateChanged, c.Number, 0, 0, step.State.String())
	}
	if route.Dst.IsValid() {
		c.Route = route
		d.usePeer(q, &route)
	}
	switch {
	case step.State == qp.Reset:
		q.reset()
	case step.State == qp.Error:
		q.flushing.Store(true)
	case step.State == qp.RTS && from == qp.RTR:
		q.requester.Start()
	}
	q.catchUp()
}

func (q *QP) reset() {
	q.requester.Reset()
	q.responder.Reset()
	q.device.usePeer(q, nil)
	q.device.requester.timers.Stop(&q.timer)
	q.device.receiver.timers.Stop(&q.responderTimer)
	q.flushing.Store(false)
	q.device.failures.Delete(q.Number())
	q.device.stops.Delete(q.Number())
}

// catchUp lets both halves act on a change of state, from inside a control verb.
func (q *QP) catchUp() {
	requester, receiver := &q.device.requester, &q.device.receiver
	if state := q.State(); state == qp.Error || state == qp.SQE {
		for q.requester.Transmit(requester.turn) {
			requester.flush()
		}
		for state == qp.Error && q.responder.Transmit(receiver.turn) {
			receiver.flush()
		}
	} else {
		requester.transmit(q)
	}
	requester.flush()
	receiver.flush()
	requester.publishDeadline()
	if !requester.ready.empty() {
		requester.schedule() // others may have been waiting for its share of the window
	}
}

// Destroy removes the queue pair. Its requests get no completions.
func (q *QP) Destroy() error {
	return q.exclusive(func() error {
		if q.groups > 0 {
			return fmt.Errorf("%w: QP %v is attached to %d multicast groups; detach it first", ErrBusy, q.Number(), q.groups)
		}
		q.destroyed.Store(true) // first, so that a post which sees the reset says why
		q.context.Modify(qp.Attr{State: qp.Reset})
		q.reset()
		q.catchUp()
		q.countUses(-1)
		delete(q.device.qps, q.Number())
		return nil
	})
}
