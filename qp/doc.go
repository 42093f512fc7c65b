// Package qp describes one queue pair: its attributes, the state machine that
// governs them, its retry timers, and the work requests and completions that
// pass through it. It corresponds to rxe_qp.c in Linux.
//
// Programs use these types under the same names in package rxe. [Context] and
// [Timers] are the live state inside a device. They are public to be read, not
// used: they are built from internal types, and may change in any release.
//
// Enumerations have the numeric values of their libibverbs counterparts.
package qp

import (
	"errors"
	"fmt"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// Errors for errors.Is.
var (
	ErrInvalid = errs.ErrInvalid
	ErrState   = errors.New("wrong QP state")
)

// Limits of every queue pair.
const (
	MaxMessageLen = 1 << 31
	MaxSGEs       = 32
	MaxInlineLen  = 512
	MaxReadDepth  = 128
)

// nameOf returns the name of an enumerated value, or its number if it has none.
func nameOf[T ~uint8](names map[T]string, value T) string {
	if name, ok := names[value]; ok {
		return name
	}
	return fmt.Sprintf("unknown (%d)", uint8(value))
}
