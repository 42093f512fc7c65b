package doctor

import (
	"net/netip"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func expect(t *testing.T, f Finding, status Status, detail, fix string) {
	t.Helper()
	assert.Equal(t, status, f.Status, "%+v", f)
	assert.Contains(t, f.Detail, detail)
	assert.Contains(t, f.Fix, fix)
}

func TestProviderLibrary(t *testing.T) {
	root := fstest.MapFS{}
	expect(t, providerLibrary(root), Warn, "not in the usual places", "ibverbs-providers")
	root["usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so"] = &fstest.MapFile{}
	expect(t, providerLibrary(root), Warn, "not told to load", "rxe.driver")
	root["etc/libibverbs.d/rxe.driver"] = &fstest.MapFile{}
	expect(t, providerLibrary(root), OK, "librxe-rdmav34.so", "")
}

func TestKernelDevices(t *testing.T) {
	root := fstest.MapFS{}
	addGID := func(device, index, iface, kind string) {
		attributes := "sys/class/infiniband/" + device + "/ports/1/gid_attrs/"
		root[attributes+"ndevs/"+index] = &fstest.MapFile{Data: []byte(iface + "\n")}
		root[attributes+"types/"+index] = &fstest.MapFile{Data: []byte(kind + "\n")}
	}
	addGID("mlx5_0", "0", "eth1", "IB/RoCE v1")
	addGID("mlx5_0", "1", "eth1", "RoCE v2")
	addGID("mlx5_0", "17", "eth1.100", "RoCE v2")
	addGID("siw0", "0", "eth0", "IB/RoCE v1")
	expect(t, KernelDevices(root, "eth0"), OK, "eth0", "")
	expect(t, KernelDevices(root, "eth1"), Fail, "mlx5_0 is a RoCE NIC", "another interface")
	expect(t, KernelDevices(root, "eth1.100"), Fail, "mlx5_0 is a RoCE NIC", "another interface")

	addGID("soft", "0", "eth0", "RoCE v2")
	root["sys/module/rdma_rxe/refcnt"] = &fstest.MapFile{}
	root["sys/class/infiniband/soft/parent"] = &fstest.MapFile{Data: []byte("eth0\n")}
	expect(t, KernelDevices(root, "eth0"), Fail, "kernel rxe device soft", "rdma link delete soft")
	expect(t, KernelDevices(root, "lo"), Warn, "rdma_rxe is loaded", "modprobe -r")
}

func TestLink(t *testing.T) {
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	for _, f := range Link(link.Info{Addrs: addrs, MTU: 9000, Buffer: 8 << 20, Offload: true}, 4096, 4<<20) {
		expect(t, f, OK, "", "")
	}
	poor := Link(link.Info{Addrs: addrs, MTU: 1500, Buffer: 2 * 212992}, 1024, 4<<20)
	expect(t, poor[1], Warn, "208KiB", "net.core.rmem_max=4194304")
	expect(t, poor[2], Warn, "GSO", "--no-offload")
	expect(t, poor[3], Warn, "1500", "path MTU 1024")
}

func TestPeer(t *testing.T) {
	network, err := sim.New(sim.Config{})
	require.NoError(t, err)
	open := func(config rxe.Config, answers bool) *rxe.Device {
		d, err := network.Open(config)
		require.NoError(t, err)
		t.Cleanup(func() { d.Close() })
		if answers {
			_, err = driver.Of(bridge.Engine(d))
			require.NoError(t, err)
		}
		return d
	}
	ask := func(peer netip.Addr) Finding {
		return Peer(t.Context(), bridge.Engine(open(rxe.Config{}, false)), peer)
	}
	damage, err := fault.Parse("corrupt=100%")
	require.NoError(t, err)

	expect(t, ask(open(rxe.Config{}, true).Addr()), OK, "answered", "")
	expect(t, ask(open(rxe.Config{}, false).Addr()), Fail, "did not answer", "4791")
	expect(t, ask(open(rxe.Config{Faults: damage}, true).Addr()), Fail, "wrong ICRC", "NAT")
	expect(t, ask(netip.MustParseAddr("2001:db8::1")), Fail, "different IP versions", "GID")
}
