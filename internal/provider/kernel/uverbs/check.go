//go:build linux && (amd64 || arm64)

package uverbs

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/kernel/errno"
)

// This file is where the checker gets to see each command.

// verbs names the call of libibverbs that is behind each command.
var verbs = map[abi.Command]string{
	abi.CmdGetContext: "ibv_open_device", abi.CmdQueryDevice: "ibv_query_device", abi.CmdQueryPort: "ibv_query_port",
	abi.CmdAllocPD: "ibv_alloc_pd", abi.CmdDeallocPD: "ibv_dealloc_pd", abi.CmdRegMR: "ibv_reg_mr", abi.CmdDeregMR: "ibv_dereg_mr",
	abi.CmdReregMR: "ibv_rereg_mr", abi.CmdAllocMW: "ibv_alloc_mw", abi.CmdDeallocMW: "ibv_dealloc_mw",
	abi.CmdCreateAH: "ibv_create_ah", abi.CmdDestroyAH: "ibv_destroy_ah", abi.CmdOpenXRCD: "ibv_open_xrcd",
	abi.CmdCreateCompChannel: "ibv_create_comp_channel", abi.CmdCreateCQ: "ibv_create_cq", abi.CmdResizeCQ: "ibv_resize_cq",
	abi.CmdReqNotifyCQ: "ibv_req_notify_cq", abi.CmdDestroyCQ: "ibv_destroy_cq",
	abi.CmdCreateQP: "ibv_create_qp", abi.CmdModifyQP: "ibv_modify_qp", abi.CmdQueryQP: "ibv_query_qp", abi.CmdDestroyQP: "ibv_destroy_qp",
	abi.CmdPostSend: "ibv_post_send", abi.CmdAttachMulticast: "ibv_attach_mcast", abi.CmdDetachMulticast: "ibv_detach_mcast",
	abi.CmdCreateSRQ: "ibv_create_srq", abi.CmdCreateXSRQ: "ibv_create_srq_ex", abi.CmdModifySRQ: "ibv_modify_srq",
	abi.CmdQuerySRQ: "ibv_query_srq", abi.CmdDestroySRQ: "ibv_destroy_srq",
	abi.NoticePolled: "ibv_poll_cq", abi.NoticeSendRefused: "ibv_post_send", abi.NoticeRecvPosted: "ibv_post_recv", abi.NoticeSRQPosted: "ibv_post_srq_recv",
}

// run carries out a command, in whichever form it came, and tells the checker how it went.
func (r *request) run(number abi.Command) error {
	checker, classic := r.device.checker, number&^abi.Extended
	verb, known := verbs[classic]
	if !known {
		verb = "a verb"
	}
	r.call = checker.Begin(r.caller.Site(), verb)
	err := r.execute(number)
	switch {
	case err == unix.ENOSPC: //nolint:errorlint // libibverbs sends a command with no room for an answer, to see if the ioctl works
	case err != nil:
		checker.Failed(r.call, errno.Of(err), err)
		return errno.Of(err)
	case classic != abi.CmdPostSend && classic < abi.NoticePolled: // those show their work requests instead
		checker.Succeeded(r.call)
	}
	return err
}

// described has the checker's name for each kind, and where libibverbs' structure has the handle.
var described = [kinds]struct {
	kind     check.Kind
	handleAt uint32
}{
	kindQP: {check.KindQP, 48}, kindMW: {check.KindMW, 20}, kindMR: {check.KindMR, 32}, kindAH: {check.KindAH, 16},
	kindSRQ: {check.KindSRQ, 24}, kindCQ: {check.KindCQ, 24}, kindPD: {check.KindPD, 8},
}

// destroy is remove for a verb. While the checker is watching, the library keeps the object's memory.
func destroy[T object](r *request, handle uint32) (T, error) {
	o, err := remove[T](r.Context, r.call, handle)
	if err == nil && r.device.checker.Watching() {
		r.caller.ShowDestroyed(handle, described[o.kind()].handleAt)
	}
	return o, err
}

var (
	errRemoved      = check.Injected(unix.EIO, "the device has failed, as IBV_EVENT_DEVICE_FATAL said; close it")
	errUnsupported  = check.Refuse(unix.EOPNOTSUPP, "like Linux's rxe, this device does not have that feature")
	errNoSuchObject = check.Mistake(finding.VerbFailed, "an object in the call has been destroyed, or belongs to another ibv_context")
)

func (r *request) notePolled(in abi.Notice) (nothing, error) {
	q, err := lookup[*completionQueue](r.Context, in.Handle)
	if err == nil {
		q.record.Polled(r.call)
	}
	return nothing{}, err
}

func (r *request) noteSendRefused(in abi.Notice) (nothing, error) {
	q, err := lookup[*queuePair](r.Context, in.Handle)
	if err == nil && q.CheckPostSend() == nil { // or else its doorbell has failed, with the reason
		q.record.SendRefused(r.call, in)
	}
	return nothing{}, err
}

func (r *request) noteRecvPosted(in abi.Notice) (nothing, error) {
	q, err := lookup[*queuePair](r.Context, in.Handle)
	switch {
	case err != nil:
	case q.srq != nil:
		err = check.Mistake(finding.BadRequest, "the QP takes its receives from an SRQ; use ibv_post_srq_recv")
	default:
		q.record.Receives().Posted(r.call, in)
	}
	return nothing{}, err
}

func (r *request) noteSRQPosted(in abi.Notice) (nothing, error) {
	q, err := lookup[*sharedQueue](r.Context, in.Handle)
	if err == nil {
		q.record.Posted(r.call, in)
	}
	return nothing{}, err
}
