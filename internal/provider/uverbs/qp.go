//go:build linux && (amd64 || arm64)

package uverbs

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/qp"
)

type queuePair struct {
	*engine.QP
	handle uint32
	qpType qp.Type
	pd     *domain
	srq    *sharedQueue
	cqs    [2]*completionQueue
	send   *queue.Send
	recv   *queue.Recv // nil with an SRQ
	async  *eventSource
	groups map[netip.Addr]bool
	// watched says that each post must come as a command, so that it can be checked.
	watched bool

	// For queries, as the program gave them.
	caps          abi.QPCaps
	signalAll     uint8
	dest, altDest abi.QPDest
}

func (*queuePair) kind() kind { return kindQP }

func (q *queuePair) destroy(c *Context) error {
	err := q.Destroy()
	if err == nil {
		c.device.doorbells.publish(q)
		q.freeRings()
	}
	return err
}

func (q *queuePair) freeRings() {
	if q.send != nil {
		q.send.Free()
	}
	if q.recv != nil {
		q.recv.Free()
	}
}

func (r *request) createQP(in abi.CreateQP) (out abi.CreateQPResp, err error) {
	qpType, ok := abi.QPType(in.Type)
	if !ok {
		return out, unix.EOPNOTSUPP
	}
	q := &queuePair{caps: in.Caps, signalAll: in.SignalAll, async: r.asyncSource(in.UserHandle), groups: map[netip.Addr]bool{}}
	pd, pdErr := lookup[*domain](r.Context, in.PD)
	sendCQ, sendErr := lookup[*completionQueue](r.Context, in.SendCQ)
	recvCQ, recvErr := lookup[*completionQueue](r.Context, in.RecvCQ)
	if errors.Join(pdErr, sendErr, recvErr) != nil {
		return out, unix.EINVAL
	}
	q.qpType, q.pd, q.cqs = qpType, pd, [...]*completionQueue{sendCQ, recvCQ}
	config := engine.QPConfig{
		Type: qpType, Domain: &pd.Domain, SendCQ: sendCQ.CQ, RecvCQ: recvCQ.CQ,
		SignalAll: in.SignalAll != 0, OnEvent: q.async.raise,
	}
	if in.HasSRQ != 0 {
		srq, err := lookup[*sharedQueue](r.Context, in.SRQ)
		if err != nil {
			return out, err
		}
		q.srq, config.SRQ, q.caps.RecvWR, q.caps.RecvSGE = srq, srq.SRQ, 0, 0
	}
	if engine.CheckCapacity(capacityOf(q.caps)) != nil || max(q.caps.SendWR, q.caps.RecvWR) > maxWRs {
		return out, unix.EINVAL
	}
	out.Handle, err = create(r, func(uint32) (_ *queuePair, err error) {
		if err = r.makeRings(q, pd, &config); err == nil {
			r.watchQP(q, in.QPInit, &config)
			q.QP, err = r.device.engine.CreateQP(config)
		}
		if err != nil {
			q.freeRings()
		}
		return q, err
	})
	if err != nil {
		return out, err
	}
	q.handle = out.Handle
	out.QPN, out.Caps = uint32(q.Number()), q.caps
	mappings := abi.QPMappings{Send: q.send.Mapping()}
	if q.recv != nil {
		mappings.Recv = q.recv.Mapping()
	}
	return out, respond(r, r.driverOut, mappings)
}

// makeRings makes the QP's queues, and raises its sizes to what they hold.
func (r *request) makeRings(q *queuePair, pd *domain, config *engine.QPConfig) (err error) {
	var routes queue.Routes
	if config.Type == qp.UD {
		routes = r.routes(pd)
	}
	// Inline bytes and SGEs share a request's room, so asking for either buys both.
	room := max(q.caps.SendSGE*queue.SGELen, q.caps.Inline)
	if q.send, err = queue.NewSend(r.arena, int(q.caps.SendWR), int(room), routes); err != nil {
		return err
	}
	q.caps.SendWR, q.caps.SendSGE, q.caps.Inline = uint32(q.send.Depth()), room/queue.SGELen, room
	config.SendQueue = q.send
	if config.SRQ == nil {
		if q.recv, err = queue.NewRecv(r.arena, int(q.caps.RecvWR), int(q.caps.RecvSGE)); err != nil {
			return err
		}
		q.caps.RecvWR, config.RecvQueue = uint32(q.recv.Depth()), q.recv
	}
	config.Capacity = capacityOf(q.caps)
	return nil
}

func capacityOf(c abi.QPCaps) qp.Capacity {
	return qp.Capacity{SendWRs: int(c.SendWR), RecvWRs: int(c.RecvWR), SendSGEs: int(c.SendSGE), RecvSGEs: int(c.RecvSGE), InlineLen: int(c.Inline)}
}

func (r *request) createQPEx(in abi.CreateQPEx) (out abi.CreateQPExResp, err error) {
	if in.CompMask != 0 || in.Flags != 0 {
		return out, unix.EOPNOTSUPP
	}
	out.Extension = extension[abi.CreateQPExResp](r)
	out.CreateQPResp, err = r.createQP(abi.CreateQP{QPInit: in.QPInit})
	return out, err
}

func (r *request) destroyQP(in abi.Object) (abi.EventsReported, error) {
	q, err := remove[*queuePair](r.Context, in.Handle)
	if err != nil {
		return abi.EventsReported{}, err
	}
	return abi.EventsReported{Count: q.async.retire()}, nil
}
