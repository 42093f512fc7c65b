package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

var wireOperations = map[rxe.Op]packet.Operation{rxe.OpWrite: packet.OpWrite, rxe.OpRead: packet.OpRead, rxe.OpSend: packet.OpSend}

// An Initiator performs Count requests of each of some kinds, one kind after another.
// WRITEs and READs go through the region from its start, and begin again when no more fit.
type Initiator struct {
	tally
	ops             []rxe.Op
	conn            connection
	source, fetched *rxe.MR // the pattern, and what READs brought, both laid out as the region is
	places          int     // how many requests fit the region side by side
}

// NewInitiator makes the QP ready.
func NewInitiator(device *rxe.Device, config Config, ops []rxe.Op) (_ *Initiator, err error) {
	in := &Initiator{tally: newTally(config), ops: ops, places: max(1, min(config.Count, config.Length/max(config.Size, 1)))}
	if in.conn, err = newConnection(device, config, 1); err != nil {
		return nil, err
	}
	span := in.places * config.Size
	if in.source, err = in.conn.pd.RegMR(config.Pattern.make(span), 0); err != nil {
		return nil, err
	}
	if in.fetched, err = in.conn.pd.RegMR(make([]byte, span), rxe.LocalWrite); err != nil {
		return nil, err
	}
	return in, in.conn.connect(config)
}

// Issue performs the requests and stops the QP. It returns what was done, and
// as much of the region as the READs covered.
func (in *Initiator) Issue(ctx context.Context) (_ Summary, _ []byte, err error) {
	for _, op := range in.ops {
		if err == nil {
			err = in.issue(ctx, op)
		}
	}
	err = errors.Join(err, in.conn.qp.Close()) // a READ may still be under way
	return in.summary, in.fetched.Bytes(), cmp.Or(err, in.verdict())
}

func (in *Initiator) issue(ctx context.Context, op rxe.Op) error {
	local, depth := in.source, in.Depth
	if op == rxe.OpRead {
		local = in.fetched
		depth = min(depth, in.places) // no two at once may land in one place
	}
	offsetOf := func(request int) int {
		if op == rxe.OpSend {
			return 0
		}
		return request % in.places * in.Size
	}
	for posted, done := 0, 0; done < in.Count; done++ {
		var batch []rxe.SendWR
		for ; posted < in.Count && posted < done+depth; posted++ {
			offset := offsetOf(posted)
			batch = append(batch, rxe.SendWR{Op: op, SGEs: []rxe.SGE{local.SGE(offset, in.Size)}, Remote: in.Region.Add(offset)})
		}
		if err := in.conn.qp.PostSend(batch...); err != nil {
			return err
		}
		offset := offsetOf(done)
		finished := Operation{Kind: wireOperations[op], Addr: in.Region.Add(offset).Addr, Length: in.Size}
		if c, err := in.conn.cq.Wait(ctx); c.Status != rxe.StatusSuccess {
			return fmt.Errorf("%v: %w", finished, c.Status)
		} else if err != nil {
			return fmt.Errorf("%v is unfinished: %w", finished, cmp.Or(context.Cause(ctx), err))
		}
		var data []byte
		if op == rxe.OpRead {
			data = local.Bytes()[offset:][:in.Size]
		}
		in.add(finished, data, offset)
	}
	return nil
}
