// Package errs holds the errors that both a device and its connection manager
// return, so that errors.Is matches either without one importing the other,
// and the messages that the Go API and `gorxe run` each word in their own terms.
package errs

import (
	"errors"
	"net"
	"slices"
	"syscall"
)

// Package rxe exports them, and says what each means.
var (
	ErrClosed      = Also(errors.New("closed or destroyed"), net.ErrClosed)
	ErrRemoved     = errors.New("the device was removed")
	ErrAddrInUse   = Also(errors.New("address in use"), syscall.EADDRINUSE)
	ErrUnreachable = errors.New("unreachable address")
)

// Also returns an error that wraps err and has its message, and that errors.Is matches with others too.
func Also(err error, others ...error) error { return &also{err, others} }

type also struct {
	error
	others []error
}

func (a *also) Unwrap() error { return a.error }

func (a *also) Is(target error) bool { return slices.Contains(a.others, target) }
