package engine

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/protection"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/requester"
	"github.com/gorxe/gorxe/responder"
)

// QPConfig describes a queue pair.
type QPConfig struct {
	Type      qp.Type
	Number    packet.QPN // 0 for a random one; a GSI queue pair is always 1
	Domain    *protection.Domain
	Capacity  qp.Capacity // only checked and kept: the queues are the caller's
	SignalAll bool
	// AnyPathMTU accepts one that the link cannot carry, as Linux does. Only the packets that do not fit are lost.
	AnyPathMTU bool

	SendQueue      work.SendQueue
	RecvQueue      work.RecvQueue // or SRQ
	SRQ            *SRQ
	SendCQ, RecvCQ *CQ
	OnEvent        func(qp.EventKind) // may be nil
}

// A QP is a queue pair on a device.
type QP struct {
	device    *Device
	config    QPConfig
	context   qp.Context
	requester *requester.Requester
	responder *responder.Responder
	destroyed atomic.Bool
	flushing  atomic.Bool // the cause of its failure has been published
	failed    Signal

	peer          *peerEntry // nil unless it is connected
	groups        int        // multicast groups that it is attached to
	overflowsSeen int        // the count of the socket's overflows at its last request

	sending, responding, delaying, bursting workItem
	timer, responderTimer                   clock.Timer[*QP]
}

// CheckCapacity says whether a queue pair can have queues of this size. Call it before making them.
func CheckCapacity(c qp.Capacity) error {
	for _, field := range []struct {
		name, verbsName string
		value, max      int
	}{
		{"SendWRs", "max_send_wr", c.SendWRs, MaxWRs}, {"RecvWRs", "max_recv_wr", c.RecvWRs, MaxWRs},
		{"SendSGEs", "max_send_sge", c.SendSGEs, qp.MaxSGEs}, {"RecvSGEs", "max_recv_sge", c.RecvSGEs, qp.MaxSGEs},
		{"InlineLen", "max_inline_data", c.InlineLen, qp.MaxInlineLen},
	} {
		if err := errs.Within(errs.Named(field.name, field.verbsName), field.value, 0, field.max); err != nil {
			return err
		}
	}
	return nil
}

func (d *Device) checkQP(cfg *QPConfig) error {
	srqIsForeign := cfg.SRQ != nil && cfg.SRQ.device != d
	srqIsDestroyed := cfg.SRQ != nil && !srqIsForeign && cfg.SRQ.destroyed
	switch {
	case cfg.Type < qp.GSI || cfg.Type > qp.UD:
		return errs.Invalidf("Type is %v; it must be RC, UC or UD", cfg.Type)
	case cfg.SendCQ == nil || cfg.RecvCQ == nil:
		return errs.Invalidf("SendCQ and RecvCQ must both be set; they may be the same CQ")
	case cfg.SendCQ.device != d || cfg.RecvCQ.device != d || srqIsForeign:
		return errs.Invalidf("the CQs and the SRQ must belong to the same device as the QP")
	case cfg.Domain.Freed || cfg.SendCQ.destroyed || cfg.RecvCQ.destroyed || srqIsDestroyed:
		return fmt.Errorf("%w: the PD, a CQ or the SRQ no longer exists", ErrClosed)
	case cfg.Type != qp.GSI && (cfg.Number == packet.GSIQPN || cfg.Number >= packet.MulticastQPN):
		return errs.Invalidf("QPN is %v; it must be from 2 to %v, or 0 for a random one", cfg.Number, packet.MulticastQPN-1)
	case d.qps[cfg.Number] != nil:
		return fmt.Errorf("%w: QPN %v belongs to another QP; choose another, or 0 for a random one", ErrBusy, cfg.Number)
	case len(d.qps) >= MaxQPs:
		return fmt.Errorf("%w: the device has %d QPs; destroy some", ErrLimit, MaxQPs)
	}
	return CheckCapacity(cfg.Capacity)
}

// CreateQP makes a queue pair in the Reset state.
func (d *Device) CreateQP(cfg QPConfig) (q *QP, err error) {
	if cfg.Type == qp.GSI {
		cfg.Number = packet.GSIQPN
	}
	err = d.Exclusive(func() error {
		if err := d.checkQP(&cfg); err != nil {
			return err
		}
		const firstRandom = 16 // some devices reserve the numbers below
		for cfg.Number == 0 || d.qps[cfg.Number] != nil {
			cfg.Number = firstRandom + packet.QPN(d.Uint64()%uint64(packet.MulticastQPN-firstRandom))
		}
		q = d.newQP(cfg)
		d.qps[cfg.Number] = q
		q.countUses(+1)
		return nil
	})
	return q, err
}

func (d *Device) newQP(cfg QPConfig) *QP {
	q := &QP{device: d, config: cfg}
	q.sending.qp = q
	q.responding.qp = q
	q.delaying.qp = q
	q.bursting.qp = q
	q.timer.Owner = q
	q.responderTimer.Owner = q
	c := &q.context
	c.Number = cfg.Number
	c.Type = cfg.Type
	c.Domain = cfg.Domain
	c.PKey = d.config.PKey
	c.SignalAll = cfg.SignalAll
	c.Attr.Capacity = cfg.Capacity

	receives := responder.Receives{Queue: cfg.RecvQueue, Domain: cfg.Domain, Sink: cfg.RecvCQ}
	if cfg.SRQ != nil {
		receives.Queue = cfg.SRQ
		receives.Domain = cfg.SRQ.domain
		receives.Shared = true
	}
	q.responder = responder.New(c, receives, d.receiver.early)
	q.requester = requester.New(c, cfg.SendQueue, cfg.SendCQ, d.requester.shared, func() { d.requester.ready.add(&q.sending) })
	return q
}

func (q *QP) countUses(delta int) {
	q.config.Domain.Users += delta
	q.config.SendCQ.users += delta
	q.config.RecvCQ.users += delta
	if q.config.SRQ != nil {
		q.config.SRQ.users += delta
	}
}

// Number returns the queue pair's QPN.
func (q *QP) Number() packet.QPN { return q.context.Number }

// Type returns the queue pair's type.
func (q *QP) Type() qp.Type { return q.context.Type }

// Domain returns the queue pair's protection domain.
func (q *QP) Domain() *protection.Domain { return q.context.Domain }

// State returns the queue pair's state. It is not a control verb.
func (q *QP) State() qp.State { return q.context.State() }

func (q *QP) checkAlive() error {
	if q.destroyed.Load() {
		return fmt.Errorf("%w: QP %v has been destroyed", ErrClosed, q.Number())
	}
	return q.device.CheckOpen()
}

// aliveOr returns stateErr, unless the queue pair has been destroyed. It checks that after the state was read,
// because destroying a queue pair also resets it, and the error should say "destroyed" and not "in Reset".
func (q *QP) aliveOr(stateErr error) error { return cmp.Or(q.checkAlive(), stateErr) }

// CheckPostSend says whether sends may be posted now.
func (q *QP) CheckPostSend() error {
	return q.aliveOr(q.context.CheckPostSend())
}

// CheckPostRecv says whether receives may be posted now.
func (q *QP) CheckPostRecv() error {
	return q.aliveOr(q.context.CheckPostRecv())
}

// RingSend tells the device that the send queue has new requests, and sends them
// on the spot if the requester task is free. It is not a control verb.
func (q *QP) RingSend() {
	r := &q.device.requester
	r.ready.ring(&q.sending)
	r.runOrWake()
}

// RingRecv tells the device that the receive queue has new requests. That
// matters only in Error, where they are flushed. It is not a control verb.
func (q *QP) RingRecv() {
	if r := &q.device.receiver; q.State() == qp.Error {
		r.ready.ring(&q.responding)
		r.schedule()
	}
}

// failureIsUnreported reports whether the queue pair has failed, but the completion that says why is not visible yet.
// Flushing waits for that completion, so that a program which stops at its first error sees the cause.
func (q *QP) failureIsUnreported() bool { return q.State() == qp.Error && !q.flushing.Load() }

func (q *QP) raise(kind qp.EventKind) {
	if kind == qp.EventEstablished && q.device.established != nil {
		q.device.established(q.Number())
	}
	if q.config.OnEvent != nil {
		q.config.OnEvent(kind)
	}
}

// WatchEstablished calls f for every EventEstablished. The queue pair's owner still gets the event too.
func (d *Device) WatchEstablished(f func(packet.QPN)) error {
	return d.Exclusive(func() error {
		d.established = f
		return nil
	})
}

func (q *QP) exclusive(f func() error) error {
	return q.device.Exclusive(func() error {
		if err := q.checkAlive(); err != nil {
			return err
		}
		return f()
	})
}
