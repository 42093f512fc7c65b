//go:build linux && (amd64 || arm64)

// Package errno gives the errno that a program gets for each of gorxe's errors.
package errno

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
)

// errnos pairs gorxe's errors with what Linux says in the same case.
var errnos = []struct {
	err   error
	errno unix.Errno
}{
	{engine.ErrBusy, unix.EBUSY},
	{engine.ErrLimit, unix.ENOMEM},
	{engine.ErrClosed, unix.EIO},
	{cm.ErrWildcardInUse, unix.EADDRNOTAVAIL},
	{link.ErrUnreachable, unix.ENETUNREACH},
	{link.ErrUnsupported, unix.EOPNOTSUPP},
	{link.ErrAddrInUse, unix.EADDRINUSE},
	{cm.ErrConnected, unix.EISCONN},
}

// Of returns what Linux would say for err.
func Of(err error) unix.Errno {
	for _, e := range errnos {
		if errors.Is(err, e.err) {
			return e.errno
		}
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EINVAL // a bad argument, or the wrong state
}
