//go:build interop

package interop

import (
	"flag"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

var containers = flag.Bool("containers", false, "run TestContainers")

// podmanSetup gives the bare guest what Podman needs. The image is this machine's /usr, with an empty root around it.
const podmanSetup = `set -e
	modprobe -d /kernel -a overlay veth
	mkdir -p /etc/containers /run /var/tmp /tmp/image/{usr,etc,opt,tmp}
	echo root:x:0:0::/: >/etc/passwd
	printf '[engine]\nno_pivot_root=true\nevents_logger="none"\ncgroup_manager="cgroupfs"\n' >/etc/containers/containers.conf
	mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
	cp /share/gorxe /tmp/gorxe
	cd /tmp/image; ln -sf usr/{bin,lib,lib64} .; cp -r /etc/libibverbs.d etc/; chmod 1777 tmp`

// podmanRun runs a command in a container with Podman's default seccomp profile, as a user with no capabilities.
const podmanRun = `unshare --mount bash -ec 'mount -t overlay -o lowerdir=/usr:/share/unpacked/usr none /usr
	exec podman --storage-driver vfs --runtime crun run --rm --cap-drop all --security-opt no-new-privileges --user 65534:65534 \
	-v /usr:/usr:ro -v /tmp/gorxe:/opt/gorxe:ro --network %s --rootfs /tmp/image "$@"' - %s`

func TestContainers(t *testing.T) {
	if !*containers {
		t.Skip("Podman is slow in the emulated guest; -containers runs it")
	}
	lab.Host(t, "install", lab.Build(t, "cmd/gorxe"), filepath.Join(lab.ShareDir(), "gorxe"))
	lab.Guest(t, podmanSetup)
	finish := func(t *testing.T, container *lab.Process) string {
		require.Zero(t, container.WaitUpTo(5*time.Minute))
		return container.Output()
	}

	t.Run("confined", func(t *testing.T) {
		output := finish(t, lab.StartGuest(t, podmanRun, "none", `sh -c 'cat /proc/self/status; ls /dev; /opt/gorxe run -- ibv_devinfo'`))
		require.Regexp(t, `(?s)Uid:\t65534.*CapEff:\t0+\nCapBnd:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2\n`, output)
		require.NotContains(t, output, "infiniband")
		require.Regexp(t, `(?s)hca_id:\trxe0.*PORT_ACTIVE`, output)
	})

	// rping checks its data. Each interceptor takes one end, in a container with a network namespace of its own.
	t.Run("between two", func(t *testing.T) {
		lab.Guest(t, `set -e; PATH=/usr/bin:$PATH # for iproute2, not BusyBox
			ip netns add box1; ip netns add box2; ip -n box1 link add eth0 type veth peer eth0 netns box2
			for i in 1 2; do ip -n box$i addr add 198.51.100.$i/24 dev eth0; ip -n box$i link set eth0 up; done`)
		t.Cleanup(func() { lab.Guest(t, "/usr/bin/ip -all netns del") })
		start := func(box int, interceptor, script string) *lab.Process {
			return lab.StartGuest(t, podmanRun, fmt.Sprint("ns:/run/netns/box", box),
				fmt.Sprintf("/opt/gorxe run --intercept %s --addr 198.51.100.%d -- sh -c '%s'", interceptor, box, script))
		}
		const rping = "rping -V -C 10 -S 4096 -a 198.51.100.1"
		server := start(1, "library", rping+" -s & until rdma resource show cm_id | grep LISTEN; do sleep 0.1; done; wait $!")
		server.WaitFor("LISTEN")
		require.Contains(t, finish(t, start(2, "seccomp", rping+" -c -v")), "ping data: rdma-ping-9: ")
		finish(t, server)
	})
}
