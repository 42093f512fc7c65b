package icrc

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/packet"
)

// The assembly loads blocks of 32 bytes. A load that strays outside the packet crashes this test.
func TestNoByteOutsideThePacketIsRead(t *testing.T) {
	page := os.Getpagesize()
	size := (MaxLen/page + 1) * page
	mapping, err := unix.Mmap(-1, 0, page+size+page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(mapping)) }()
	readable := mapping[page:][:size]
	require.NoError(t, unix.Mprotect(readable, unix.PROT_READ))
	for length := packet.BTHLen; length <= MaxLen; length += 4 {
		for _, b := range [][]byte{readable[:length], readable[size-length:]} {
			require.Equal(t, addPacketPortably(1, b), addPacket(1, b), "%d bytes", length)
		}
	}
}
