//go:build !linux

package link

import (
	"fmt"
	"runtime"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// Open fails: only Linux lets a UDP socket foresee the IPv4 ID that the ICRC covers.
func Open(Config) (Link, error) {
	return nil, errs.WithFix(fmt.Errorf("%w: a live RoCEv2 device needs Linux, and this is %s", ErrUnsupported, runtime.GOOS),
		"the simulator (package rxe/sim, `gorxe learn`) works everywhere")
}
