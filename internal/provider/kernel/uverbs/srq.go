//go:build linux && (amd64 || arm64)

package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/qp"
)

type sharedQueue struct {
	*engine.SRQ
	pd     *domain
	ring   *queue.Recv
	sges   uint32
	async  *eventSource
	record *check.Receives
}

func (*sharedQueue) kind() kind { return kindSRQ }

func (q *sharedQueue) destroy(*Context) error {
	err := q.Destroy()
	if err == nil {
		q.ring.Free()
	}
	return err
}

func (r *request) createSRQ(in abi.CreateSRQ) (out abi.CreateSRQResp, err error) {
	pd, err := lookup[*domain](r.Context, in.PD)
	if err != nil {
		return out, err
	}
	if in.MaxWR < 1 || in.MaxWR > maxWRs || in.MaxSGE > qp.MaxSGEs {
		return out, check.Refuse(unix.EINVAL, "max_wr is %d and max_sge is %d; they must be from 1 to %d, and at most %d", in.MaxWR, in.MaxSGE, maxWRs, qp.MaxSGEs)
	}
	// The limit is left alone: ibv_create_srq(3) says that only a modify arms it.
	q := &sharedQueue{pd: pd, sges: max(in.MaxSGE, 1), async: r.asyncSource(in.UserHandle)}
	out.Handle, err = create(r, func(uint32) (_ *sharedQueue, err error) {
		if q.ring, err = queue.NewRecv(r.arena, int(in.MaxWR), int(q.sges)); err != nil {
			return nil, err
		}
		q.record = r.record.NewReceives(r.call, q.ring, true, in.MaxWR, in.MaxSGE, q.sges)
		if q.SRQ, err = r.device.engine.CreateSRQ(&pd.Domain, q.record.Queue(), q.async.raise); err != nil {
			q.ring.Free()
		}
		return q, err
	})
	if err != nil {
		return out, err
	}
	out.MaxWR = uint32(q.ring.Depth())
	out.MaxSGE = q.sges
	return out, respond(r, r.driverOut, q.ring.Mapping())
}

func (r *request) createXSRQ(in abi.CreateXSRQ) (abi.CreateSRQResp, error) {
	if in.Type != 0 {
		return abi.CreateSRQResp{}, errUnsupported
	}
	return r.createSRQ(abi.CreateSRQ{UserHandle: in.UserHandle, SRQInit: in.SRQInit})
}

func (r *request) modifySRQ(in abi.ModifySRQ) (nothing, error) {
	q, err := lookup[*sharedQueue](r.Context, in.Handle)
	if err != nil {
		return nothing{}, err
	}
	depth, limit := q.ring.Depth(), q.Limit()
	if in.Mask&abi.SRQMaxWR != 0 {
		depth = int(in.MaxWR)
	}
	if in.Mask&abi.SRQLimit != 0 {
		limit = int(in.Limit)
	}
	if depth < 1 || depth > maxWRs || limit > depth {
		return nothing{}, check.Refuse(unix.EINVAL, "max_wr is %d and srq_limit is %d; the first must be from 1 to %d, and the second no larger", depth, limit, maxWRs)
	}
	if in.Mask&abi.SRQMaxWR != 0 {
		err = r.resizeSRQ(q, depth)
	}
	if err == nil && in.Mask&abi.SRQLimit != 0 {
		q.SetLimit(limit)
	}
	return nothing{}, err
}

func (r *request) resizeSRQ(q *sharedQueue, depth int) error {
	// This command has no response, so the driver's input points at a place for one.
	reply := abi.IoctlAttr{Data: abi.Decode[uint64](r.driverIn), Len: uint16(abi.Size[abi.Mapping]())}
	if err := respond(r, reply, abi.Mapping{}); err != nil {
		return err
	}
	if err := r.device.engine.Exclusive(func() error { return q.ring.Resize(depth) }); err != nil {
		return err
	}
	q.record.Resized(uint32(depth))
	return respond(r, reply, q.ring.Mapping())
}

func (r *request) querySRQ(in abi.Object) (abi.QuerySRQResp, error) {
	q, err := lookup[*sharedQueue](r.Context, in.Handle)
	if err != nil {
		return abi.QuerySRQResp{}, err
	}
	return abi.QuerySRQResp{MaxWR: uint32(q.ring.Depth()), MaxSGE: q.sges, Limit: uint32(q.Limit())}, nil
}

func (r *request) destroySRQ(in abi.Object) (abi.EventsReported, error) {
	q, err := destroy[*sharedQueue](r, in.Handle)
	if err != nil {
		return abi.EventsReported{}, err
	}
	return abi.EventsReported{Count: r.retire(q.async, check.SRQEvents, in.Handle)}, nil
}
