package icrc

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryLengthAgreesWithTheLibrary(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	data := make([]byte, MaxLen+3*blockLen)
	_, _ = random.Read(data)
	for start := range data {
		b, before := data[start:], uint32(random.Uint64())
		want := crc32.Update(before, crc32.IEEETable, b)
		require.Equal(t, want, ^addBytes(^before, b), "%d bytes", len(b))
		if len(b)%blockLen == 0 {
			require.Equal(t, want, ^addBlocksPortably(^before, b), "%d bytes", len(b))
		}
	}
}

func BenchmarkSum(b *testing.B) {
	for _, length := range []int{24, 96, 1040, 4112} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			var s Summer
			roce := make([]byte, length)
			b.SetBytes(int64(length))
			for b.Loop() {
				s.Seal(&v4, 1, roce)
			}
		})
	}
}
