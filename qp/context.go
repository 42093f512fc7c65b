package qp

import (
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/packet"
)

// A Context is the live state of a queue pair, which its requester and its
// responder share. They may run at the same time, so each field has one writer:
// the requester owns Attr.SendPSN, Attr.Draining and Timers, the responder owns
// Attr.RecvPSN, and the rest changes only while neither runs. The state is the
// exception: either may end the connection.
type Context struct {
	Number    packet.QPN
	Type      Type
	Domain    *protection.Domain
	PKey      packet.PKey
	SignalAll bool // every send completes visibly, whatever its flags

	Attr   Attr
	Route  packet.Envelope // Attr.Path, as headers
	Timers Timers

	state atomic.Uint32
}

// State returns the current state. It may be called at any time.
func (c *Context) State() State { return State(c.state.Load()) }

// Query returns the attributes, with the live state and PSNs.
func (c *Context) Query() Attr {
	attr := c.Attr
	attr.State = c.State()
	attr.CurrentState = attr.State
	attr.Draining = attr.Draining && attr.State == SQD
	return attr
}

// A Change is one call of ibv_modify_qp: attributes, and which of them to set.
type Change struct {
	Attr Attr
	Mask AttrMask
}

// Plan returns the attributes as they would be after each of the changes in
// turn, or the first error. It changes nothing; Modify does.
func (c *Context) Plan(changes ...Change) ([]Attr, error) {
	steps := make([]Attr, len(changes))
	attr := c.Query()
	for i, change := range changes {
		var err error
		attr, err = attr.modified(c.Type, change.Attr, change.Mask)
		if err != nil {
			return nil, err
		}
		steps[i] = attr
	}
	return steps, nil
}

// Modify takes one step of a Plan.
func (c *Context) Modify(step Attr) {
	// Requests can be outstanding only in RTS, or on the way from there to SQD.
	outstanding := c.State() == RTS && step.State.AcceptsResponses()
	c.Attr = step
	c.state.Store(uint32(step.State))
	if step.State == Reset {
		c.Route = packet.Envelope{}
	}
	if !outstanding {
		c.Timers.reset(&c.Attr)
	}
}

// Fail moves a working queue pair to Error or SQE, and reports whether it did.
func (c *Context) Fail(to State) bool {
	for {
		from := c.State()
		if from == to || from == Error || from == Reset {
			return false
		}
		if c.state.CompareAndSwap(uint32(from), uint32(to)) {
			return true
		}
	}
}

// CheckPostSend says whether sends may be posted. In SQE and Error they may, and are flushed.
func (c *Context) CheckPostSend() error {
	if state := c.State(); state < RTS {
		return errs.New(ErrState, "QP %v is in %v, and sends can be posted from RTS on; %v first", c.Number, state,
			errs.Named("connect it", "move it through INIT and RTR to RTS"))
	}
	return nil
}

// CheckPostRecv says whether receives may be posted.
func (c *Context) CheckPostRecv() error {
	if c.State() == Reset {
		return errs.New(ErrState, "QP %v is in RESET, and receives can be posted from INIT on; call Init or Connect first", c.Number)
	}
	return nil
}
