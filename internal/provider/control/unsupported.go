//go:build !linux || !(amd64 || arm64)

package control

import (
	"fmt"
	"net"
)

func dial(int) (net.Conn, error) {
	return nil, fmt.Errorf("%w: gorxe run needs Linux on amd64 or arm64", ErrNoRun)
}
