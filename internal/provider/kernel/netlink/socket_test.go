//go:build linux && (amd64 || arm64)

package netlink

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func boundStandIn() (int, error) {
	fd, err := NewStandIn(unix.SOCK_RAW)
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrNetlink{})
	}
	return fd, err
}

// Linux's list of sockets can pass over one if others close while it is being read.
func TestStandInIsFoundWhileOthersComeAndGo(t *testing.T) {
	var done atomic.Bool
	var others sync.WaitGroup
	defer others.Wait()
	defer done.Store(true)
	others.Go(func() {
		for !done.Load() {
			var fds [100]int
			for i := range fds {
				fds[i], _ = boundStandIn()
			}
			for _, fd := range fds {
				if fd > 0 {
					unix.Close(fd)
				}
			}
		}
	})
	for range 500 {
		fd, err := boundStandIn()
		require.NoError(t, err)
		var st unix.Stat_t
		require.NoError(t, unix.Fstat(fd, &st))
		own, err := unix.Getsockname(fd)
		require.NoError(t, err)
		port, _ := PortOfStandIn(st.Ino, st.Mode)
		unix.Close(fd)
		require.Equal(t, own.(*unix.SockaddrNetlink).Pid, port)
	}
}
