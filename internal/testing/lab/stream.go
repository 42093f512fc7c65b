//go:build interop && linux

package lab

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// StreamFamilies are the addresses on the guest's second link. This host has no
// interface there and no route to it, so only a stream link can reach it.
var StreamFamilies = []Family{
	{"IPv4", netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")},
	{"IPv6", netip.MustParseAddr("2001:db8:1::1"), netip.MustParseAddr("2001:db8:1::2")},
}

// StreamDevice is the guest's RDMA device on its second link.
const StreamDevice = "rxe1"

// AddStreamDevice gives the guest its StreamDevice until the test ends.
func AddStreamDevice(t testing.TB) {
	t.Helper()
	Guest(t, "echo 0 >/proc/sys/net/ipv6/conf/eth1/accept_dad && ip link set eth1 mtu 4200 up && "+
		"ip addr add %v/24 dev eth1 && ip addr add %v/64 dev eth1 && rdma link add %s type rxe netdev eth1",
		StreamFamilies[0].Guest, StreamFamilies[1].Guest, StreamDevice)
	t.Cleanup(func() {
		Guest(t, "rdma link delete %s && ip addr flush dev eth1 && ip link set eth1 down", StreamDevice)
	})
}

// StreamGID is GuestGID for the StreamDevice.
func StreamGID(t testing.TB, addr netip.Addr) int { return gidIndex(t, StreamDevice, addr) }

// PlugStream has QEMU connect the guest's second link to a Unix socket that is listening, until the test ends.
func PlugStream(t testing.TB, path string) {
	t.Helper()
	Guest(t, "ip neigh flush dev eth1") // so that each test has addresses resolved afresh
	id := "stream" + strconv.Itoa(Port())
	qmp(t, "netdev_add", `{"type": "stream", "id": %q, "server": false, "addr": {"type": "unix", "path": %q}}`, id, path)
	qmp(t, "netdev_add", `{"type": "hubport", "id": "%s-port", "hubid": 0, "netdev": %[1]q}`, id)
	t.Cleanup(func() {
		qmp(t, "netdev_del", `{"id": %q}`, id)
		qmp(t, "netdev_del", `{"id": "%s-port"}`, id)
	})
}

// qmp has QEMU carry out a command, whose arguments are a JSON object.
func qmp(t testing.TB, command, format string, args ...any) {
	t.Helper()
	conn, err := net.Dial("unix", filepath.Join(os.Getenv("RXE_LAB_DIR"), "qmp"))
	require.NoError(t, err, "take the lab down, and bring it up again")
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(Patience)))
	fmt.Fprintf(conn, `{"execute": "qmp_capabilities"}{"execute": %q, "arguments": %s}`, command, fmt.Sprintf(format, args...))
	for decoder, answers := json.NewDecoder(conn), 0; answers < 2; {
		var message struct{ Return, Error json.RawMessage }
		require.NoError(t, decoder.Decode(&message))
		require.Empty(t, string(message.Error), command)
		if message.Return != nil {
			answers++
		}
	}
}
