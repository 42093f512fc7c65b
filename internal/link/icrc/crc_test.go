package icrc

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

func TestEveryLengthAgreesWithTheLibrary(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	data := make([]byte, MaxLen+100)
	_, _ = random.Read(data)
	for length := packet.BTHLen; length < len(data)-3; length++ {
		b := data[length%3:][:length] // at any alignment, and with bytes after it that must not count
		masked := bytes.Clone(b)
		masked[packet.ICRCMaskedByte] = 0xff
		before := uint32(random.Uint64())
		want := crc32.Update(before, crc32.IEEETable, masked)
		require.Equal(t, want, ^addPacket(^before, b), "%d bytes", length)
		require.Equal(t, want, ^addPacketPortably(^before, b), "%d bytes", length)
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
