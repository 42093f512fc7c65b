package engine

import (
	"fmt"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/qp"
)

// CQConfig describes a completion queue. The entries are kept by Sink.
type CQConfig struct {
	Sink     work.Sink
	OnNotify func()             // after the completion that an Arm asked for; may be nil
	OnEvent  func(qp.EventKind) // may be nil
}

// A CQ adds notification and overflow to a Sink.
type CQ struct {
	device     *Device
	config     CQConfig
	armed      atomic.Uint32
	overflowed atomic.Bool
	users      int
	destroyed  bool
}

const (
	armedForSolicited = 1 << iota
	armedForAny
)

// CheckCQSize says whether a CQ can have this many entries.
func CheckCQSize(entries int) error {
	return errs.Within("the CQ size", entries, 1, MaxCQEntries)
}

// CreateCQ makes a completion queue.
func (d *Device) CreateCQ(cfg CQConfig) (*CQ, error) {
	if err := d.CheckOpen(); err != nil {
		return nil, err
	}
	return &CQ{device: d, config: cfg}, nil
}

// Arm asks for one call of OnNotify, at the next completion. With solicitedOnly,
// only a failure or a solicited receive counts. It is not a control verb.
func (cq *CQ) Arm(solicitedOnly bool) {
	if solicitedOnly {
		cq.armed.Or(armedForSolicited)
	} else {
		cq.armed.Or(armedForAny)
	}
}

// Armed reports whether an Arm still waits for its completion.
func (cq *CQ) Armed() bool { return cq.armed.Load() != 0 }

// Overflowed reports whether a completion has ever been lost.
func (cq *CQ) Overflowed() bool { return cq.overflowed.Load() }

// Push implements work.Sink.
func (cq *CQ) Push(c *qp.Completion) bool {
	if !cq.config.Sink.Push(c) {
		already := cq.overflowed.Swap(true)
		if !already && cq.config.OnEvent != nil {
			cq.config.OnEvent(qp.EventCQOverflow)
		}
		return false
	}
	armed, urgent := cq.armed.Load(), c.Solicited || c.Status != qp.Success
	if armed&armedForAny != 0 || armed != 0 && urgent {
		armed = cq.armed.Swap(0) // the other task may have got here first
		if armed != 0 && cq.config.OnNotify != nil {
			cq.config.OnNotify()
		}
	}
	return true
}

// Destroy removes a CQ that no queue pair uses.
func (cq *CQ) Destroy() error {
	return cq.device.Exclusive(func() error { return retire("CQ", &cq.destroyed, cq.users, "QPs") })
}

// retire marks an object as gone, unless it is so already or still has users.
func retire(object string, gone *bool, users int, who string) error {
	switch {
	case *gone:
		return fmt.Errorf("%w: the %s no longer exists", ErrClosed, object)
	case users > 0:
		return errs.New(ErrBusy, "the %s still has %s; %v them first", object, who, errs.Named("close", "destroy"))
	}
	*gone = true
	return nil
}
