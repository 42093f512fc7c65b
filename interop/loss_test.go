//go:build interop

package interop

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// netem loses only what the guest sends, so gorxe loses its own packets too.
func TestRCEveryOperationUnderLoss(t *testing.T) {
	for _, family := range lab.Families {
		for _, direction := range []string{"to_kernel", "from_kernel"} {
			t.Run(family.Name+"/"+direction, func(t *testing.T) {
				faults, err := fault.Parse("loss=5%")
				require.NoError(t, err)
				gorxe, kernel := gorxeEndWith(t, rxe.Config{Addr: family.Host, Recovery: rxe.RecoveryFast, Faults: faults}), kernelEnd(t, family.Guest)
				// gorxe must outlast a guest that stalls. To rxe 7 retries means for ever,
				// and it needs a short timeout: that is how it mends a hole in a READ.
				from, to, timeout := gorxe, kernel, uint8(16)
				if direction == "from_kernel" {
					from, to, timeout = kernel, gorxe, 13
				}
				from.join(to, qp.RC, func(attr *qp.Attr) { attr.Timeout = qp.Timeout(timeout) })
				w := everyRCOperation(from, to, 1024)
				restore := lab.Netem(t, "loss 5%")
				w.run()
				if from == gorxe { // the kernel resends an ATOMIC WRITE to address 0
					words := atomicWrites(from, to)
					words.run()
					words.check()
				}
				for range 8 {
					invalidateBySend(from, to, to.window(agent.MWType2, qp.RemoteWrite).key)
				}
				for range 10 { // enough keep-alives for some to be lost
					from.expect(qp.Success, w.local.rdma(qp.Read, w.remote, 0))
				}
				require.Regexp(t, regexp.MustCompile(`dropped [1-9]`), lab.Guest(t, "tc -s qdisc show dev %s", lab.GuestLink))
				require.NotZero(t, gorxe.device.Counters()[trace.FaultInjected])
				restore()
				w.check()
			})
		}
	}
}

// If the answer to a keep-alive is lost, the connection lives only if the kernel answers it again.
func TestRCKernelAnswersARepeatedEmptyRead(t *testing.T) {
	faults, err := fault.Parse("dup=100%")
	require.NoError(t, err)
	from, to := gorxeEndWith(t, rxe.Config{Addr: lab.HostIPv4, Faults: faults}), kernelEnd(t, lab.GuestIPv4)
	from.join(to, qp.RC)
	from.expect(qp.Success, from.region(1).rdma(qp.Read, to.region(1), 0))
	lab.Eventually(t, "a second answer", func() bool { return from.device.Counters()[trace.PacketReceived] >= 2 })
}
