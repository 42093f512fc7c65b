//go:build linux && (amd64 || arm64)

package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

func (r *request) modifyQP(in abi.ModifyQP) (_ nothing, err error) {
	q, err := lookup[*queuePair](r.Context, in.Handle)
	if err != nil {
		return nothing{}, err
	}
	mask := qp.AttrMask(in.Mask)
	if mask >= qp.AttrDestQPN<<1 {
		return nothing{}, check.Refuse(unix.EOPNOTSUPP, "attr_mask has the bits %#x, which this device does not know", uint32(mask&^(qp.AttrDestQPN<<1-1)))
	}
	attr := qp.Attr{
		State: qp.State(in.State), CurrentState: qp.State(in.CurrentState), NotifyDrain: in.Draining != 0,
		Access: abi.Rights(in.Access), PKeyIndex: in.PKeyIndex, Port: in.Port, QKey: packet.QKey(in.QKey),
		PathMTU: abi.MTUBytes(in.PathMTU), DestQPN: packet.QPN(in.DestQPN) & packet.MulticastQPN,
		SendPSN: packet.PSN(in.SendPSN) & packet.MaxPSN, RecvPSN: packet.PSN(in.RecvPSN) & packet.MaxPSN,
		Timeout: qp.Timeout(in.Timeout), RetryCount: in.RetryCount, RNRRetry: in.RNRRetry, MinRNRTimer: packet.RNRTimer(in.MinRNRTimer),
		InitiatorDepth: in.MaxReadAtomic, ResponderDepth: in.MaxDestReadAtomic,
		MigrationState: qp.MigrationState(in.MigrationState),
	}
	dest := q.dest
	if mask&qp.AttrPath != 0 {
		dest = in.Dest
		attr.Path, err = r.pathOf(dest)
	}
	if err == nil {
		q.record.Modifying(r.call, in)
		err = q.Modify(qp.Change{Attr: attr, Mask: mask})
	}
	if err == nil {
		q.dest = dest
		q.record.Modified(r.call, in)
		if mask&qp.AttrPathMTU != 0 {
			q.record.Routed(q.device.CheckPathMTU(attr.Path, attr.PathMTU))
		}
		r.device.doorbells.publish(q)
	}
	return nothing{}, err
}

func (r *request) queryQP(in abi.Object) (abi.QueryQPResp, error) {
	q, err := lookup[*queuePair](r.Context, in.Handle)
	if err != nil {
		return abi.QueryQPResp{}, err
	}
	a, err := q.Query()
	return abi.QueryQPResp{Dest: q.dest, Caps: q.caps, SignalAll: q.signalAll, QPAttr: abi.QPAttr{
		State: uint8(a.State), CurrentState: uint8(a.State), Draining: abi.Flag(a.Draining),
		Access: uint32(a.Access), PKeyIndex: a.PKeyIndex, Port: a.Port, QKey: uint32(a.QKey),
		PathMTU: abi.MTUCode(a.PathMTU), DestQPN: uint32(a.DestQPN), SendPSN: uint32(a.SendPSN), RecvPSN: uint32(a.RecvPSN),
		Timeout: uint8(a.Timeout), RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: uint8(a.MinRNRTimer),
		MaxReadAtomic: a.InitiatorDepth, MaxDestReadAtomic: a.ResponderDepth,
		MigrationState: uint8(a.MigrationState),
	}}, err
}
