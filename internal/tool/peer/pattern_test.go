package peer

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPatterns(t *testing.T) {
	for name, want := range map[string]string{"bytes": "fcfdfeff00010203", "words": "ff00000000010000", "0xA1B2C3": "a1b2c3a1b2c3a1b2"} {
		var p Pattern
		require.NoError(t, p.Set(name))
		require.Equal(t, want, hex.EncodeToString(p.make(1028)[1020:]), name)
	}
	require.Equal(t, "2 of 4 bytes differ; at offset 0x11 is 0xff, not 0x11", new(Pattern).mismatch([]byte{0x10, 0xff, 0x12, 0}, 0x10))
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"bytes", "words", "0x00", "abc", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var p, again Pattern
		if p.Set(text) == nil {
			require.NoError(t, again.Set(p.String()))
			require.Empty(t, again.mismatch(p.make(300)[7:], 7))
		}
	})
}
