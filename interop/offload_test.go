//go:build interop

package interop

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// bulk returns messages of 32 KiB, ready to run.
func bulk(from, to *end, op qp.Op, count int) *workload {
	const size = 32 << 10
	w := newWorkload(from, to, count*(size+64))
	for range count {
		w.transfer(op, qp.Signaled, size, 1)
	}
	return w
}

func wayOf(e *end) peer.Way { return bridge.Engine(e.device).Peers()[0].Way }

// provenPath connects a device with default settings to the kernel, and WRITEs until it trusts the path with GSO.
func provenPath(t *testing.T) (gorxe, kernel *end) {
	gorxe, kernel = gorxeEnd(t, lab.HostIPv4), kernelEnd(t, lab.GuestIPv4)
	gorxe.join(kernel, qp.RC, func(attr *qp.Attr) { attr.Timeout = 16 })
	lab.Eventually(t, "a proven path", func() bool {
		bulk(gorxe, kernel, qp.Write, 1).run()
		return wayOf(gorxe) == peer.GSOProven
	})
	return gorxe, kernel
}

func TestDefaultsReachTheKernelByGSO(t *testing.T) {
	gorxe, kernel := provenPath(t)
	captured := captureLink(t, "100", "udp port 4791 and src "+lab.HostIPv4.String())
	w := bulk(gorxe, kernel, qp.Write, 16)
	w.run()
	w.check()

	file := captured()
	require.Contains(t, tsharkFields(t, file, "ip.id"), "0x0005", "segments have IDs that count up")
	capture, err := os.Open(file)
	require.NoError(t, err)
	defer capture.Close()
	report, err := analyze.Read(capture, analyze.Options{})
	require.NoError(t, err)
	require.Equal(t, 100, report.Packets)
	require.Zero(t, report.ICRCUnchecked)
	require.Zero(t, report.ICRCBad)
}

func TestProvenPathStartsToRenumber(t *testing.T) {
	for _, op := range []qp.Op{qp.Write, qp.Read} {
		t.Run(op.String(), func(t *testing.T) {
			gorxe, kernel := provenPath(t)
			w := bulk(gorxe, kernel, op, 32)
			if op == qp.Read {
				w = bulk(kernel, gorxe, op, 32)
			}
			// Only what may go by GSO has a UDP checksum. From the third such send on, its IDs start from 7.
			t.Cleanup(func() { lab.Host(t, "nft", "delete table ip renumber") })
			lab.Host(t, "nft", "table ip renumber { chain out { type filter hook postrouting priority 0; "+
				"udp dport 4791 udp checksum != 0 numgen inc mod 1000000 >= 2 ip id set 7; }; }")
			w.run()
			w.check()
			require.Equal(t, peer.PlainAfterLoss, wayOf(gorxe))
			counters := gorxe.device.Counters()
			require.NotZero(t, counters[trace.Retransmitted]+counters[trace.DuplicateRequest])
		})
	}
}
