//go:build linux && (amd64 || arm64)

package ucma

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/errno"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// This file is where the checker gets to see each command.

// calls names the call of librdmacm that is behind each command, other than those that it makes for itself.
var calls = map[abi.CMCommand]string{
	abi.CMCreateID: "rdma_create_id", abi.CMDestroyID: "rdma_destroy_id", abi.CMMigrateID: "rdma_migrate_id", abi.CMSetOption: "rdma_set_option",
	abi.CMBindIP: "rdma_bind_addr", abi.CMResolveIP: "rdma_resolve_addr", abi.CMResolveRoute: "rdma_resolve_route", abi.CMListen: "rdma_listen",
	abi.CMConnect: "rdma_connect", abi.CMAccept: "rdma_accept", abi.CMReject: "rdma_reject", abi.CMDisconnect: "rdma_disconnect",
	abi.CMNotify: "rdma_notify", abi.CMJoinIPMulticast: "rdma_join_multicast", abi.CMLeaveMulticast: "rdma_leave_multicast",
	abi.CMResolveAddr: "rdma_resolve_addr", abi.CMJoinMulticast: "rdma_join_multicast",
}

func (r *request) runChecked(number abi.CMCommand, command func(*request, []byte) error, in []byte) error {
	name, named := calls[number]
	r.record.CheckCaller(r.caller.Site(), cmp.Or(name, "a call of librdmacm"))
	if !named || r.isLibrarysOwn(number, in) {
		return command(r, in)
	}
	checker := r.device.Checker
	r.call = checker.Begin(r.caller.Site(), name)
	err := r.device.Calls.Count(name, callfault.AnyDevice)
	if err == nil {
		err = command(r, in)
	}
	switch {
	case err == nil:
		checker.Succeeded(r.call)
	case number == abi.CMDisconnect && !errors.Is(err, unix.ENOENT) || errors.Is(err, cm.ErrConnected): // both are tried whatever the state
	default:
		checker.CMFailed(r.call, errno.Of(err), err)
		return errno.Of(err)
	}
	return err
}

// isLibrarysOwn reports whether librdmacm gives a command for itself, so that the program has made no such call.
// It makes an ID of RDMA_PS_IB when it starts, and a client's library accepts the server's reply.
func (r *request) isLibrarysOwn(number abi.CMCommand, in []byte) bool {
	switch number {
	case abi.CMAccept:
		return abi.Decode[abi.Accept](in).Param.Valid == 0
	case abi.CMCreateID:
		return mad.PortSpace(abi.Decode[abi.CreateID](in).PortSpace) == mad.PortSpaceIB
	case abi.CMDestroyID:
		i := r.device.ids[abi.Decode[abi.IDRequest](in).ID]
		return i != nil && i.space == mad.PortSpaceIB
	}
	return false
}

// checkEvents comes before librdmacm waits for the acknowledgement of the events that the program has taken.
func (r *request) checkEvents(a check.Acknowledgement, object uint64, handle, taken uint32) {
	if checker := r.device.Checker; checker.Watching() {
		checker.CheckEvents(r.call, a, object, handle, taken)
	}
}

// noteDestroyed has the library keep the ID's memory, while the checker is watching.
func (r *request) noteDestroyed(i *id) {
	if checker := r.device.Checker; checker.Watching() {
		r.checkEvents(check.IDEvents, i.userHandle, i.handle, i.reported)
		checker.IDDestroyed(r.call, i.handle)
		r.caller.ShowDestroyedID(i.userHandle)
	}
}

// noteTaken tells the checker of an event that puts an ID on a device.
func (r *request) noteTaken(e event) {
	if checker := r.device.Checker; checker.Watching() && (e.child != nil || e.Type == abi.EventAddrResolved) {
		i := cmp.Or(e.child, e.owner)
		checker.IDPlaced(r.caller.Site(), i.handle, i.LocalAddr().Addr())
	}
}

func (r *request) noteQP(i *id, qpn packet.QPN) {
	r.device.Checker.IDHasQP(r.call, i.handle, i.LocalAddr().Addr(), qpn)
}

func outOfOrder(advice string) error {
	return check.Refuse(unix.EINVAL, "the ID is not in a state for that; %s", advice)
}
