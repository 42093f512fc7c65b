// Package errs holds the errors that both a device and its connection manager
// return, so that errors.Is matches either without one importing the other.
package errs

import "errors"

// Package rxe exports them, and says what each means.
var (
	Closed      = errors.New("closed or destroyed")
	AddrInUse   = errors.New("address in use")
	Unreachable = errors.New("unreachable address")
)
