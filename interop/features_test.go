//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
)

// These are what docs/features.md says of rxe, where no other test shows it.
func TestFeaturesOfLinux(t *testing.T) {
	if !strings.HasPrefix(lab.Guest(t, "uname -r"), "7.3.") {
		t.Skip("docs/features.md describes Linux 7.3, which RXE_LAB_SUITE=trixie-backports boots")
	}
	t.Run("limits", func(t *testing.T) {
		require.Regexp(t, `(?s)AUTO_PATH_MIG.*max_mcast_grp:\s+8192\n.*ODP_SUPPORT.*max_msg_sz:\s+0x80000000\n.*pkey_tbl_len:\s+1\n`,
			lab.Guest(t, "ibv_devinfo -v"))
	})
	t.Run("hop limit and flow label", func(t *testing.T) {
		gorxe, kernel := gorxeEnd(t, lab.HostIPv6), kernelEnd(t, lab.GuestIPv6)
		gorxe.join(kernel, qp.RC, func(attr *qp.Attr) { markPath(&attr.Path) })
		saved := captureLink(t, "1", "udp port 4791 and src host "+lab.GuestIPv6.String())
		kernel.expect(qp.Success, kernel.region(1).rdma(qp.Write, gorxe.region(1), 1))
		require.Equal(t, []string{"64 0x000000"}, tsharkFields(t, saved(), "ipv6.hlim", "ipv6.flow"))
	})
	t.Run("access error event", func(t *testing.T) {
		gorxe, kernel := gorxeEnd(t, lab.HostIPv4), kernelEnd(t, lab.GuestIPv4)
		gorxe.join(kernel, qp.RC)
		write := gorxe.region(8).rdma(qp.Write, kernel.region(8), 8)
		write.RKey ^= 1
		gorxe.expect(qp.RemoteAccessError, write)
		events, err := kernel.GetAsyncEvents(lab.Patience)
		require.NoError(t, err)
		require.Len(t, events, 1)
		require.Equal(t, qp.EventAccessError, events[0].Kind)
	})
	t.Run("network namespace", func(t *testing.T) {
		lab.Guest(t, `modprobe -d /kernel dummy numdummies=0 && unshare --net bash -ec '
			PATH=/usr/bin:$PATH # for iproute2, not BusyBox
			ip link set lo up; ip link add inner up type dummy; ip addr add 198.51.100.1/24 dev inner
			rdma link add rxe1 type rxe netdev inner; trap "rdma link del rxe1" EXIT
			rping -s -C 3 -a 198.51.100.1 &
			until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
			rping -c -V -C 3 -a 198.51.100.1; wait $!'`)
	})
}
