//go:build linux && (amd64 || arm64)

package preload

import (
	"fmt"
	"net/netip"
)

// setPrivate gives c/interfaces.c the addresses of a private network's devices, from rxe0 on.
func (s *settings) setPrivate(addrs []netip.Addr) {
	s.PrivateCount = uint32(len(addrs))
	for i, addr := range addrs {
		copy(s.Private[i].Name[:], fmt.Sprintf("rxe%d", i))
		s.Private[i].Addr = addr.As16()
	}
}
