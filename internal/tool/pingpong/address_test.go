package pingpong

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const sample = "0001:000011:abcdef:00000000000000000000ffffc0000202\x00"

func TestAddress(t *testing.T) {
	address, err := parseAddress([]byte(sample))
	require.NoError(t, err)
	require.Equal(t, Address{1, 0x11, 0xabcdef, netip.MustParseAddr("192.0.2.2")}, address)
	require.Equal(t, "LID 0x0001, QPN 0x000011, PSN 0xabcdef, GID ::ffff:192.0.2.2", address.String())
	for _, bad := range []string{"", sample[:len(sample)-1], sample[1:], "+" + sample[1:], "0000:" + sample, "000001:0011" + sample[11:]} {
		_, err := parseAddress([]byte(bad))
		require.ErrorContains(t, err, "not a pingpong address", "%q", bad)
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, message string) {
		if address, err := parseAddress([]byte(message)); err == nil {
			require.Equal(t, strings.ToLower(message), string(address.encode()))
		}
	})
}
