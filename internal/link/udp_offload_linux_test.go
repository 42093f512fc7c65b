package link

import (
	"net/netip"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/packet"
)

// enterNewNamespace moves the test's thread, which is never unlocked and so ends with the test.
func enterNewNamespace(t *testing.T) {
	runtime.LockOSThread()
	if _, err := exec.LookPath("ip"); err != nil {
		t.Skip(err)
	}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("cannot make a network namespace:", err)
	}
}

func ip(t *testing.T, commands ...string) {
	for _, command := range commands {
		out, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}

func TestGSOLeavesTheHostOnlyIfAskedTo(t *testing.T) {
	open := func(addr string, offload Offload) Link {
		l, err := Open(Config{Addrs: []netip.Addr{netip.MustParseAddr(addr)}, Offload: offload})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, l.Close()) })
		return l
	}
	enterNewNamespace(t)
	farNamespace, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(farNamespace)
	enterNewNamespace(t)
	nearNamespace, err := unix.Open("/proc/thread-self/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(nearNamespace)
	ip(t, "link add near type veth peer name far netns /proc/"+strconv.Itoa(unix.Getpid())+"/fd/"+strconv.Itoa(farNamespace),
		"addr add 192.0.2.1/24 dev near", "addr add 192.0.2.2/24 dev near", "link set near up", "link set lo up")
	require.NoError(t, unix.Setns(farNamespace, unix.CLONE_NEWNET))
	ip(t, "addr add 192.0.2.9/24 dev far", "link set far up")
	far := open("192.0.2.9", OffloadWhereSafe)
	require.NoError(t, unix.Setns(nearNamespace, unix.CLONE_NEWNET))
	careful, bold := open("192.0.2.1", OffloadWhereSafe), open("192.0.2.2", OffloadAlways)

	ids := func(from, to Link) []uint16 {
		route := packet.Envelope{Src: from.Info().Addrs[0], Dst: to.Info().Addrs[0], HopLimit: 7}
		_, err := from.PathMTU(route.Src, route.Dst)
		require.NoError(t, err)
		return exchange(t, from, to, route, 1024, 1024, 1024)
	}
	require.Equal(t, []uint16{0, 0, 0}, ids(careful, far))
	require.Equal(t, []uint16{0, 1, 2}, ids(careful, bold), "a peer on this host")
	require.Equal(t, []uint16{0, 1, 2}, ids(bold, far))
}
