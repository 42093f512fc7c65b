//go:build linux && (amd64 || arm64)

package pipe

import (
	"encoding/binary"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestNoRecordIsLostHoweverManyAreUnread(t *testing.T) {
	const records, withdrawn = 200_000, 7 // three times what the largest pipe holds
	var reader *os.File
	p, err := New(func(readEnd int) error {
		fd, err := unix.Dup(readEnd)
		reader = os.NewFile(uintptr(fd), "events")
		return err
	})
	require.NoError(t, err)
	defer p.Close()
	record := func(i uint64) []byte {
		return binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, i%10), i)
	}
	var want []byte
	for i := range uint64(records) {
		require.True(t, p.Write(record(i)))
		if i%10 != withdrawn {
			want = append(want, record(i)...)
		}
	}
	require.Equal(t, records/10, p.Withdraw(16, record(withdrawn)[:8]))

	got := make([]byte, len(want))
	_, err = io.ReadFull(reader, got)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.True(t, p.Empty())
	reader.Close()
	require.False(t, p.Write(record(0)))
}
