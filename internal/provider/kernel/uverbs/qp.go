//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/qp"
)

type queuePair struct {
	*engine.QP
	device *engine.Device
	handle uint32
	qpType qp.Type
	pd     *domain
	srq    *sharedQueue
	cqs    [2]*completionQueue
	send   *queue.Send
	recv   *queue.Recv // nil with an SRQ
	async  *eventSource
	groups map[netip.Addr]bool
	record *check.QP

	// For queries, as the program gave them.
	caps      abi.QPCaps
	signalAll uint8
	dest      abi.QPDest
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

func (q *queuePair) destroyed(call check.Call) { q.record.Destroyed(call) }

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
		return out, check.Refuse(unix.EOPNOTSUPP, "qp_type is %d; this device has IBV_QPT_RC, IBV_QPT_UC and IBV_QPT_UD", in.Type)
	}
	q := &queuePair{caps: in.Caps, signalAll: in.SignalAll, async: r.asyncSource(in.UserHandle), groups: map[netip.Addr]bool{}}
	pd, pdErr := lookup[*domain](r.Context, in.PD)
	sendCQ, sendErr := lookup[*completionQueue](r.Context, in.SendCQ)
	recvCQ, recvErr := lookup[*completionQueue](r.Context, in.RecvCQ)
	if err := cmp.Or(pdErr, sendErr, recvErr); err != nil {
		return out, err
	}
	q.qpType = qpType
	q.pd = pd
	q.cqs = [...]*completionQueue{sendCQ, recvCQ}
	config := engine.QPConfig{
		Type: qpType, Domain: &pd.Domain, SendCQ: sendCQ.CQ, RecvCQ: recvCQ.CQ,
		SignalAll: in.SignalAll != 0, OnEvent: q.async.raise, AnyPathMTU: true,
	}
	if in.HasSRQ != 0 {
		srq, err := lookup[*sharedQueue](r.Context, in.SRQ)
		if err != nil {
			return out, err
		}
		q.srq = srq
		config.SRQ = srq.SRQ
		q.caps.RecvWR = 0
		q.caps.RecvSGE = 0
	}
	if err := checkCaps(q.caps); err != nil {
		r.record.Probed()
		return out, err
	}
	out.Handle, err = create(r, func(uint32) (_ *queuePair, err error) {
		if err = r.makeRings(q, pd, &config); err == nil {
			r.recordQP(q, in.QPInit, &config)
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
	q.device = r.device.engine
	q.record.Created(q.QP)
	out.QPN = uint32(q.Number())
	out.Caps = q.caps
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
	q.caps.SendWR = uint32(q.send.Depth())
	q.caps.SendSGE = room / queue.SGELen
	q.caps.Inline = room
	if config.SRQ == nil {
		if q.recv, err = queue.NewRecv(r.arena, int(q.caps.RecvWR), int(q.caps.RecvSGE)); err != nil {
			return err
		}
		q.caps.RecvWR = uint32(q.recv.Depth())
	}
	config.Capacity = capacityOf(q.caps)
	return nil
}

// recordQP gives the engine its queues, by way of the checker.
func (r *request) recordQP(q *queuePair, in abi.QPInit, config *engine.QPConfig) {
	var receives *check.Receives
	if q.srq != nil {
		receives = q.srq.record
	} else {
		receives = r.record.NewReceives(r.call, q.recv, false, in.Caps.RecvWR, in.Caps.RecvSGE, q.caps.RecvSGE)
		config.RecvQueue = receives.Queue()
	}
	q.record = r.record.NewQP(r.call, in, q.caps, q.cqs[0].record, q.cqs[1].record, receives)
	config.SendQueue = q.record.WatchSends(q.send)
}

func checkCaps(c abi.QPCaps) error {
	if most := max(c.SendWR, c.RecvWR); most > maxWRs {
		return check.Refuse(unix.EINVAL, "max_send_wr or max_recv_wr is %d; the most is %d", most, maxWRs)
	}
	return engine.CheckCapacity(capacityOf(c))
}

func capacityOf(c abi.QPCaps) qp.Capacity {
	return qp.Capacity{SendWRs: int(c.SendWR), RecvWRs: int(c.RecvWR), SendSGEs: int(c.SendSGE), RecvSGEs: int(c.RecvSGE), InlineLen: int(c.Inline)}
}

func (r *request) createQPEx(in abi.CreateQPEx) (out abi.CreateQPExResp, err error) {
	if in.CompMask != 0 || in.Flags != 0 {
		return out, errUnsupported
	}
	out.Extension = extension[abi.CreateQPExResp](r)
	out.CreateQPResp, err = r.createQP(abi.CreateQP{QPInit: in.QPInit})
	return out, err
}

func (r *request) destroyQP(in abi.Object) (abi.EventsReported, error) {
	q, err := destroy[*queuePair](r, in.Handle)
	if err != nil {
		return abi.EventsReported{}, err
	}
	return abi.EventsReported{Count: r.retire(q.async, check.QPEvents, in.Handle)}, nil
}
