package link

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/internal/transport/errs"
)

// OpenOrChoose is Open, but with no addresses it takes the first 127.0.0.x whose port 4791 is free.
func OpenOrChoose(cfg Config) (Link, error) {
	if len(cfg.Addrs) > 0 {
		return Open(cfg)
	}
	for x := byte(1); x < 255; x++ {
		cfg.Addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, x})}
		if l, err := Open(cfg); !errors.Is(err, ErrAddrInUse) {
			return l, err
		}
	}
	return nil, errs.WithFix(fmt.Errorf("%w: UDP port 4791 is taken on every 127.0.0.x, as it is when kernel rxe is loaded", ErrAddrInUse),
		"unload that (`modprobe -r rdma_rxe`), or run in a network namespace of your own")
}
