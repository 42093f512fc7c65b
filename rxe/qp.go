package rxe

import (
	"cmp"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// QPConfig describes a queue pair. Only SendCQ is required.
type QPConfig struct {
	Type   QPType // RC if 0
	SendCQ *CQ
	RecvCQ *CQ  // SendCQ if nil
	SRQ    *SRQ // if set, receives come from here
	// Capacity's fields default to queues of 128 requests, MaxSGEs and MaxInlineLen.
	Capacity Capacity
	// SignalAll gives every send a completion, as if it had the Signaled flag.
	SignalAll bool
	// QPN chooses the queue pair's number; a random one if 0.
	QPN QPN
	// SourceIndex says which of the device's addresses Endpoint and Connect use.
	SourceIndex int
}

// A QP is a queue pair: a send queue and a receive queue. It starts in
// StateReset; Connect, Activate or Modify takes it from there.
type QP struct {
	behindQP
	ownedBy
	device   *Device
	pd       *PD
	engine   *engine.QP
	capacity Capacity
	source   int
	sends    *work.Sends
	recvs    *work.Recvs   // nil with an SRQ
	firstPSN atomic.Uint32 // for Endpoint and Connect
	lifetime *lifetime
}

// CreateQP makes a queue pair.
func (pd *PD) CreateQP(cfg QPConfig) (*QP, error) {
	const defaultDepth = 128
	c := cfg.Capacity
	c = Capacity{
		SendWRs: cmp.Or(c.SendWRs, defaultDepth), RecvWRs: cmp.Or(c.RecvWRs, defaultDepth),
		SendSGEs: cmp.Or(c.SendSGEs, MaxSGEs), RecvSGEs: cmp.Or(c.RecvSGEs, MaxSGEs), InlineLen: cmp.Or(c.InlineLen, MaxInlineLen),
	}
	if err := engine.CheckCapacity(c); err != nil {
		return nil, err
	}
	switch {
	case cfg.SendCQ == nil:
		return nil, errs.Invalidf("SendCQ is nil; make one with Device.CreateCQ")
	case cfg.SRQ != nil && cfg.SRQ.engine == nil:
		return nil, errs.Invalidf("SRQ is a zero value; make one with PD.CreateSRQ, or leave it nil")
	case cfg.SourceIndex < 0 || cfg.SourceIndex >= len(pd.device.engine.Addrs()):
		return nil, errs.Invalidf("SourceIndex is %d; it must be from 0 to %d", cfg.SourceIndex, len(pd.device.engine.Addrs())-1)
	case cfg.Type == qp.GSI:
		return nil, errs.Invalidf("Type is GSI, which belongs to package rxe/cm; it must be RC, UC or UD")
	}

	d := pd.device
	q := &QP{ownedBy: bridge.OwnedBy(d), device: d, pd: pd, lifetime: new(lifetime), source: cfg.SourceIndex, sends: work.NewSends(c.SendWRs)}
	settings := engine.QPConfig{
		Type: cmp.Or(cfg.Type, RC), Number: cfg.QPN, Domain: pd.domain, SignalAll: cfg.SignalAll,
		SendQueue: q.sends, SendCQ: cfg.SendCQ.engine, RecvCQ: cmp.Or(cfg.RecvCQ, cfg.SendCQ).engine,
		OnEvent: func(kind EventKind) { d.events.add(Event{Kind: kind, QP: q}) },
	}
	if cfg.SRQ != nil {
		settings.SRQ = cfg.SRQ.engine
		c.RecvWRs = 0
		c.RecvSGEs = 0
	} else {
		q.recvs = work.NewRecvs(c.RecvWRs)
		settings.RecvQueue = q.recvs
	}
	q.capacity = c
	settings.Capacity = c
	var err error
	q.engine, err = d.engine.CreateQP(settings)
	if err != nil {
		return nil, err
	}
	q.behindQP = bridge.Hide(q.engine)
	q.drawFirstPSN()
	return q, nil
}

func (q *QP) drawFirstPSN() {
	q.firstPSN.Store(uint32(q.device.engine.Uint64()) & uint32(packet.MaxPSN))
}

// QPN returns the queue pair's number.
func (q *QP) QPN() QPN { return q.engine.Number() }

// Type returns the queue pair's type.
func (q *QP) Type() QPType { return q.engine.Type() }

// State returns the queue pair's state.
func (q *QP) State() State { return q.engine.State() }

// Modify sets the attributes that mask names, as ibv_modify_qp does. If they do
// not suit the transition, the error lists those that are missing or not allowed.
// A move to StateError has flushed both queues by the time it returns.
func (q *QP) Modify(attr Attr, mask AttrMask) error {
	err := q.engine.Modify(qp.Change{Attr: attr, Mask: mask})
	if err == nil && mask&AttrState != 0 && attr.State == StateReset {
		q.drawFirstPSN() // so that late packets of the old connection do not fit the next
		q.lifetime.end(fmt.Errorf("%w: QP %v was reset before the request completed", ErrState, q.QPN()))
	}
	return err
}

// Query returns the attributes, with the live state and PSNs.
func (q *QP) Query() (Attr, error) { return q.engine.Query() }

// AttachMulticast has a UD queue pair receive what is sent to a group and to MulticastQPN.
func (q *QP) AttachMulticast(group netip.Addr) error { return q.engine.Attach(group) }

// DetachMulticast undoes AttachMulticast.
func (q *QP) DetachMulticast(group netip.Addr) error { return q.engine.Detach(group) }

// Close destroys the queue pair, or returns ErrBusy if it is attached to a
// multicast group. Requests still in its queues get no completions; to get
// them, move it to StateError first.
func (q *QP) Close() error {
	if err := q.engine.Destroy(); err != nil {
		return err
	}
	q.device.events.forget(Event{QP: q})
	q.lifetime.end(fmt.Errorf("%w: QP %v was closed before the request completed", ErrClosed, q.QPN()))
	return nil
}

// Err returns the exact reason why the queue pair failed: a request of its own, a peer's request that it
// refused, or a full CQ. It is nil while the queue pair works, after a reset, and if Modify stopped it.
// It matches ErrState, and the Status of the request concerned or ErrOverflow.
func (q *QP) Err() error {
	failure := q.device.engine.FailureOf(q.QPN())
	if failure == nil {
		return nil
	}
	err := fmt.Errorf("%w: QP %v has failed: %s", ErrState, q.QPN(), failure.Reason)
	if failure.Status == StatusSuccess {
		return errs.Also(err, ErrOverflow)
	}
	return timeoutIf(failure.Status, errs.Also(err, failure.Status))
}
