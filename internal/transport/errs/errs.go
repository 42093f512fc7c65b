// Package errs holds the errors that both a device and its connection manager return, so that errors.Is matches either
// without one importing the other. It also has [Message], an error text that the Go API and `gorxe run` each word with
// their own names, and [Fixable], an error with advice.
package errs

import (
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
)

// Package rxe exports them, and says what each means.
var (
	ErrInvalid     = errors.New("invalid argument")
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

// Net returns err as a net.Error, which is a timeout if err matches os.ErrDeadlineExceeded or syscall.ETIMEDOUT.
func Net(err error) error { return &netError{err} }

type netError struct{ error }

// Unwrap adds no link to the chain, since a netError adds nothing to the message.
func (e *netError) Unwrap() error { return errors.Unwrap(e.error) }

func (e *netError) Is(target error) bool { return errors.Is(e.error, target) }

func (e *netError) Timeout() bool {
	return errors.Is(e.error, os.ErrDeadlineExceeded) || errors.Is(e.error, syscall.ETIMEDOUT)
}

func (e *netError) Temporary() bool { return e.Timeout() }
