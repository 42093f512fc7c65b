//go:build linux && (amd64 || arm64)

package ucma

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

func (r *request) listen(in abi.IDValue) error {
	r.device.closeAbandoned()
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if i.state == abi.CMAddrQuery {
		return unix.EINVAL
	}
	i.lastCall = r.call
	return i.enter(abi.CMListening, i.Listen(int(int32(in.Value))))
}

func (r *request) connect(in abi.Connect) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if in.Param.Valid == 0 || !i.routed() {
		return outOfOrder("call rdma_resolve_route first, and wait for its event")
	}
	r.noteQP(i, paramsOf(in).QPN)
	i.lastCall = r.call
	err = i.Connect(paramsOf(in))
	if err == nil {
		r.device.Checker.CMConnecting(r.call, i.Endpoint)
	}
	return i.enter(abi.CMConnected, err)
}

func (r *request) accept(in abi.Accept) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if in.Param.Valid == 0 { // the active side, accepting the peer's reply
		return i.Confirm()
	}
	r.noteQP(i, paramsOf(in.Connect).QPN)
	i.lastCall = r.call
	if err := i.Accept(paramsOf(in.Connect)); err != nil {
		return err
	}
	i.userHandle = in.UserHandle
	return nil
}

func paramsOf(in abi.Connect) cm.Params {
	p := in.Param
	return cm.Params{
		QPN: packet.QPN(p.QPN) & packet.MulticastQPN, QKey: packet.QKey(p.QKey), PrivateData: p.PrivateData[:p.PrivateDataLen],
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: p.RetryCount, RNRRetryCount: p.RNRRetryCount,
		FlowControl: p.FlowControl != 0, SRQ: p.SRQ != 0, ECE: cm.ECE(in.ECE),
	}
}

func (r *request) reject(in abi.Reject) error {
	reason := mad.Reason(in.Reason)
	if reason != 0 && reason != mad.ReasonConsumer && reason != mad.ReasonVendorOption { // Linux lets a program give no other
		return unix.EINVAL
	}
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	return i.Reject(reason, in.PrivateData[:in.PrivateDataLen])
}

func (r *request) disconnect(in abi.Handle) error {
	i, err := r.id(in.Handle)
	if err != nil {
		return err
	}
	return i.Disconnect()
}

func (r *request) notify(in abi.IDValue) error {
	const communicationEstablished = 4 // IBV_EVENT_COMM_EST
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if in.Value != communicationEstablished {
		return unix.EINVAL
	}
	return i.Notify()
}

// initQPAttr tells the library how to move its QP into a state.
func (r *request) initQPAttr(in abi.IDRequest) error {
	i, err := r.id(in.ID)
	if err != nil {
		return err
	}
	if i.port() == nil || in.Arg > uint32(qp.Error) {
		return unix.EINVAL
	}
	r.noteQP(i, 0)
	a := i.QPAttributes()
	state := qp.State(in.Arg)
	out := abi.InitQPAttrResp{State: in.Arg, Port: abi.Port}
	mask, _, _ := qp.Transition(i.qpType, state-1, state)
	switch {
	case i.qpType == qp.UD: // Linux gives these for every state
		mask = qp.AttrPKeyIndex | qp.AttrPort | qp.AttrQKey
		out.QKey = uint32(a.QKey)
	case state == qp.Init:
		out.Access = uint32(a.Access)
	case state == qp.RTR && a.HasPeer:
		out.AH = addressHandle(a.Path)
		out.PathMTU = uint32(abi.MTUCode(a.MTU))
		out.DestQPN = uint32(a.DestQPN)
		out.RecvPSN = uint32(a.RecvPSN)
		out.MaxDestReadAtomic = a.ResponderDepth
	case state == qp.RTS && a.HasPeer:
		out.SendPSN = uint32(a.SendPSN)
		out.MaxReadAtomic = a.InitiatorDepth
		out.Timeout = uint8(a.Timeout)
		out.RetryCount = a.RetryCount
		out.RNRRetry = a.RNRRetry
	default:
		return unix.EINVAL
	}
	out.Mask = uint32(mask | qp.AttrState)
	return respond(r, in.Response, out)
}
