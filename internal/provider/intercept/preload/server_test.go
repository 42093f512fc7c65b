//go:build linux && (amd64 || arm64)

package preload

import (
	"net"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// FuzzRequests sends any messages, each with some descriptors. A call must name a thread of the
// peer's own, and no descriptor may be kept but a listener's.
func FuzzRequests(f *testing.F) {
	for kind := range requestDoorbellPage + 2 {
		one := abi.Encode(request{Kind: kind, Thread: 1, Number: unix.SYS_OPENAT})
		f.Add(one, abi.Encode(request{Kind: requestTook, Number: 3}), uint8(kind))
		f.Add(one[:9], slices.Concat(one, one), uint8(1))
	}
	f.Fuzz(func(t *testing.T, first, second []byte, attachments uint8) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(ends[0])
		var pipe [2]int
		require.NoError(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK))
		defer unix.Close(pipe[0])
		for _, message := range [][]byte{first, second, first} {
			attached := unix.UnixRights(slices.Repeat([]int{pipe[1]}, int(attachments%4))...)
			require.NoError(t, unix.Sendmsg(ends[0], message[:min(len(message), 1000)], attached, nil, 0))
		}
		require.NoError(t, unix.Shutdown(ends[0], unix.SHUT_WR))
		unix.Close(pipe[1])

		file := os.NewFile(uintptr(ends[1]), "connection")
		conn, err := net.FileConn(file)
		require.NoError(t, err)
		file.Close()
		s := Server{DoorbellPage: pipe[0], Adopt: func(fd int, _ func() bool) { unix.Close(fd) }, Handle: func(c *Call) {
			assert.Equal(t, os.Getpid(), c.Thread.PID())
			number, _ := c.AddFile(pipe[0], true)
			assert.GreaterOrEqual(t, number, 0)
			c.Return(number)
		}}
		s.serve(&connection{conn.(*net.UnixConn), os.Getpid()})
		conn.Close()
		n, err := unix.Read(pipe[0], make([]byte, 1))
		assert.True(t, n == 0 && err == nil, "a copy of the pipe's write end is still open")
	})
}

func TestStrangerIsNotServed(t *testing.T) {
	dir := t.TempDir()
	s := Server{}
	require.NoError(t, s.Listen(dir))
	defer s.Close()
	assert.False(t, serves(dir), "a process is not its own descendant")
	assert.False(t, process.IsDescendant(os.Getppid()))
	assert.False(t, process.IsDescendant(0))
}

func TestLibraryComesLastAndOnce(t *testing.T) {
	l := Library{dir: "/run"}
	want := []string{"LD_PRELOAD=other.so:/run/$PLATFORM/libgorxe.so", "ASAN_OPTIONS=verify_asan_link_order=0"}
	assert.Equal(t, want, l.AddTo([]string{"LD_PRELOAD=other.so", "ASAN_OPTIONS="}))
	assert.Equal(t, want, l.AddTo(slices.Clone(want)))
}
