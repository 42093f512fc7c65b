// Package errs holds the errors that both a device and its connection manager
// return, so that errors.Is matches either without one importing the other.
package errs

import "errors"

// Package rxe exports them, and says what each means.
var (
	ErrClosed      = errors.New("closed or destroyed")
	ErrRemoved     = errors.New("the device was removed")
	ErrAddrInUse   = errors.New("address in use")
	ErrUnreachable = errors.New("unreachable address")
)
