package bytesize

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSet(t *testing.T) {
	var s Size
	for text, want := range map[string]Size{"0": 0, "1501": 1501, "64k": 65536, "208KiB": 212992, "4 MB": 4 << 20, "2GiB": 2 << 30, "8B": 8} {
		require.NoError(t, s.Set(text), text)
		require.Equal(t, want, s, text)
		require.NoError(t, s.Set(s.String()))
		require.Equal(t, want, s)
	}
	for _, text := range []string{"", "-1", "1.5M", "K", "1T", "9999999999999G", "1i"} {
		require.ErrorContains(t, s.Set(text), "such as", text)
	}
}
