//go:build !linux

package agent

import (
	"errors"
	"net/netip"
)

func ownerOf(_, _ netip.AddrPort) (uid int, err error) { return 0, errors.ErrUnsupported }
