package rxe

import (
	"errors"
	"syscall"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/qp"
)

// Errors for errors.Is. The errors that wrap them name the cause and the fix. A
// failed completion's error wraps its [Status] instead.
//
// ErrClosed also matches net.ErrClosed, ErrUnsupported matches errors.ErrUnsupported,
// and ErrAddrInUse matches syscall.EADDRINUSE. For StatusRetryExceeded, the error of CQ.Wait
// or QP.Err is a net.Error that reports a timeout, and matches syscall.ETIMEDOUT.
var (
	ErrInvalid     = qp.ErrInvalid       // an argument is out of range
	ErrState       = qp.ErrState         // the queue pair's state does not allow it
	ErrClosed      = engine.ErrClosed    // the object or its device has been closed
	ErrRemoved     = engine.ErrRemoved   // the fault "fatal" has removed the device
	ErrBusy        = engine.ErrBusy      // other objects still use it, or the number is taken
	ErrLimit       = engine.ErrLimit     // the device holds as many as it can
	ErrMTU         = engine.ErrMTU       // the path MTU does not fit the link
	ErrDeadlock    = engine.ErrDeadlock  // a blocking call on an idle simulation
	ErrAddrInUse   = link.ErrAddrInUse   // UDP port 4791 is taken on that address
	ErrUnreachable = link.ErrUnreachable // an address is not ours, or cannot be reached
	ErrUnsupported = link.ErrUnsupported // this system cannot do it

	ErrQueueFull = errors.New("queue full")  // wait for completions, then post again
	ErrOverflow  = errors.New("CQ overflow") // a completion was lost
)

// timeoutIf makes err a net.Error if status means that the peer has stopped answering.
func timeoutIf(status Status, err error) error {
	if status != StatusRetryExceeded {
		return err
	}
	return errs.Net(errs.Also(err, syscall.ETIMEDOUT))
}
