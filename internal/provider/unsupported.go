//go:build !linux || !(amd64 || arm64)

package provider

import (
	"errors"
	"net/netip"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

var errUnsupported = errs.WithFix(errors.New("gorxe run needs Linux on amd64 or arm64"), "use a Linux container or virtual machine")

// An Exit is how a program ended.
type Exit int

// Mirror returns the program's exit status.
func (e Exit) Mirror() int { return int(e) }

// Requirements says that this platform cannot supervise a program.
func Requirements() []Requirement { return []Requirement{{Name: "platform", Err: errUnsupported}} }

// Nested reports false.
func Nested() bool { return false }

// IsSupervisor reports false.
func IsSupervisor() bool { return false }

// Exec fails.
func Exec([]string) error { return errUnsupported }

// Launch fails.
func Launch(bool) (Exit, error) { return 0, errUnsupported }

// PrepareNamespace fails.
func PrepareNamespace([]netip.Addr) error { return errUnsupported }

// Supervise fails.
func Supervise(Config) (Exit, error) { return 0, errUnsupported }
