package cluster

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

func TestOverflowHintNamesTheSysctlOnlyForASocket(t *testing.T) {
	for _, private := range []bool{true, false} {
		var stderr strings.Builder
		c, err := Open(t.Context(), Options{Config: rxe.Config{Link: rxe.LinkUDP}, Addrs: []netip.Addr{testnet.Addr(t)}, Private: private}, &stderr)
		require.NoError(t, err)
		c.printHints(0, map[trace.Kind]uint64{trace.SocketOverflow: 1}, false)
		c.Discard()
		require.Contains(t, stderr.String(), "--socket-buffer")
		require.Equal(t, !private, strings.Contains(stderr.String(), "rmem_max"))
	}
}
