//go:build interop

package interop

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
)

// The initiator registers a fast region for each command, which tgt READs or WRITEs.
func TestConsumerISERUsesADiskOfTgt(t *testing.T) {
	const target, initiator, size = "iqn.2014-08.org.example:gorxe", "iqn.2014-08.org.example:guest", 4 << 20
	dir := lab.TempDir(t)
	disk, tgtd, tgtadm := filepath.Join(dir, "disk"), filepath.Join(dir, "tgtd"), filepath.Join(dir, "tgtadm")
	lab.Host(t, "install", unpacked("usr/sbin/tgtd"), unpacked("usr/sbin/tgtadm"), dir)
	before := rxetest.Fill(make([]byte, size), 1)
	require.NoError(t, os.WriteFile(disk, before, 0o644))
	require.NoError(t, os.Chmod(disk, 0o666))
	socket := "TGT_IPC_SOCKET=" + filepath.Join(dir, "socket")
	server := startRun(t, lab.HostIPv4, fmt.Sprintf("env %s %s -f --iser pool_sz_mb=128 --iscsi portal=127.0.0.1:%d", socket, tgtd, lab.Port()))
	admin := func(args string) *lab.Process {
		time.Sleep(100 * time.Millisecond) // some commands are tried again and again
		return lab.Start(t, lab.Unprivileged("env", append([]string{socket, tgtadm, "--lld", "iser"}, strings.Fields(args)...)...))
	}
	lab.Eventually(t, "tgtd", func() bool { return admin("--mode target --op show").Wait() == 0 })
	admin("--mode target --op new --tid 1 --targetname " + target).Succeed()
	admin("--mode logicalunit --op new --tid 1 --lun 1 --backing-store " + disk).Succeed()
	admin("--mode target --op bind --tid 1 --initiator-address ALL").Succeed()
	admin("--mode target --op bind --tid 1 --initiator-name " + initiator).Succeed() // for iSER, tgt 1.0.85 wants both

	loadConsumer(t, "ib_iser", "sd_mod")
	lab.Guest(t, `%s; mkdir -p /etc/iscsi /run/lock; echo InitiatorName=%s >/etc/iscsi/initiatorname.iscsi
		touch /etc/iscsi/iscsid.conf; echo root:x:0:0::/: >/etc/passwd`, withUnpacked, initiator)
	lab.StartGuest(t, "%s; exec iscsid -f", withUnpacked)
	lab.Guest(t, "until grep -q @ISCSIADM /proc/net/unix; do sleep 0.1; done")
	node := fmt.Sprintf("%s; node='iscsiadm -m node -I iser -T %s -p %v'", withUnpacked, target, lab.HostIPv4)
	sums := lab.Guest(t, `%s; $node -o new >/dev/null; $node --login >/dev/null; trap '$node --logout >/dev/null' EXIT
		until disk=/dev/$(ls /sys/class/scsi_disk/*:1/device/block 2>/dev/null) && [ -b $disk ]; do sleep 0.1; done
		head -c %d /dev/urandom >/tmp/written
		dd status=none if=$disk iflag=direct bs=1M | sha256sum
		dd status=none if=/tmp/written of=$disk oflag=direct bs=1M
		dd status=none if=$disk iflag=direct bs=60k | cmp - /tmp/written
		sha256sum </tmp/written; rm /tmp/written`, node, size)
	require.Equal(t, fmt.Sprintf("%x  -\n%x  -\n", sha256.Sum256(before), sha256.Sum256(rxetest.Must(os.ReadFile(disk)))), sums)

	// tgt lets a connection go only when the CM has told it that the time-wait is over.
	lab.Eventually(t, "the session to end", func() bool { return admin("--mode target --op delete --tid 1").Wait() == 0 })
	admin("--mode system --op delete").Succeed()
	server.Succeed()
}
