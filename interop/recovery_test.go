//go:build interop

package interop

import (
	"bytes"
	"flag"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

var alsoClassic = flag.Bool("classic", false, "measure classic recovery's goodput too, against which the kernel now and then hangs")

// With -v and -classic, this prints the goodput that docs/performance.md gives.
func TestRCGoodputUnderLoss(t *testing.T) {
	const size, count = 32 << 10, 16
	recoveries := []rxe.Recovery{rxe.RecoveryFast}
	if *alsoClassic {
		recoveries = append(recoveries, rxe.RecoveryClassic)
	}
	for _, recovery := range recoveries {
		for _, direction := range []string{"to_kernel", "from_kernel"} {
			for name, opcode := range map[string]qp.Op{"write": qp.Write, "read": qp.Read} {
				t.Run(string(recovery)+"/"+direction+"/"+name, func(t *testing.T) {
					config := rxe.Config{Addr: lab.HostIPv4, Recovery: recovery, Faults: fault.Spec{Loss: 0.05}, Tracer: func(trace.Event) {}}
					from, to, timeout := gorxeEndWith(t, config), kernelEnd(t, lab.GuestIPv4), uint8(16)
					if direction == "from_kernel" {
						from, to, timeout = to, from, 13
					}
					from.join(to, qp.RC, func(attr *qp.Attr) { attr.Timeout = qp.Timeout(timeout) })
					w := newWorkload(from, to, count*(size+64))
					for range count {
						w.transfer(opcode, qp.Signaled, size, 1)
					}
					restore, start := lab.Netem(t, "loss 5%"), time.Now()
					w.run()
					t.Logf("%.2f MiB/s", size*count/time.Since(start).Seconds()/(1<<20))
					restore()
					w.check()
				})
			}
		}
	}
}

// patient is a timeout of 4 s, so that no resend is the ACK timer's.
func patient(attr *qp.Attr) { attr.Timeout = 20 }

// useAndClose has the peer register a region, READs or WRITEs it, and has the peer free it.
func useAndClose(local *region, op qp.Op, to *end) {
	remote := to.region(local.Length)
	local.owner.expect(qp.Success, local.rdma(op, remote, local.Length))
	if op == qp.Read {
		local.want = remote.want
		local.check()
	} else {
		remote.want = local.want
		remote.check()
	}
	to.ok(to.DeregMR(remote.Handle))
}

// The kernel ends a connection on a duplicate READ whose region has gone. A new device does not know of the delay,
// so it finds every response late. It may probe for a WRITE, though the probes arrive after the region has gone.
func TestRCNeedlessProbesSpareTheKernel(t *testing.T) {
	for _, op := range []qp.Op{qp.Read, qp.Write} {
		t.Run(op.String(), func(t *testing.T) {
			config := rxe.Config{Addr: lab.HostIPv4, Faults: fault.Spec{Delay: 100 * time.Millisecond}}
			from, to := gorxeEndWith(t, config), kernelEnd(t, lab.GuestIPv4)
			from.join(to, qp.RC, patient)
			local := from.region(4096)
			for range 3 {
				useAndClose(local, op, to)
			}
			require.Equal(t, qp.RTS, to.state())
			require.Equal(t, op == qp.Write, from.device.Counters()[trace.ProbeSent] > 0)
		})
	}
}

func TestRCRegionsComeAndGoUnderLoss(t *testing.T) {
	var capture bytes.Buffer
	t.Cleanup(func() { requireProbesNamedAndNoFault(t, &capture) }) // once the device has closed
	config := rxe.Config{Addr: lab.HostIPv4, Faults: fault.Spec{Loss: 0.1}, Capture: &capture}
	from, to := gorxeEndWith(t, config), kernelEnd(t, lab.GuestIPv4)
	from.join(to, qp.RC, patient)
	local := from.region(3000)
	restore := lab.Netem(t, "loss 5%")
	for range 150 {
		useAndClose(local, qp.Write, to)
	}
	restore()
	require.Equal(t, qp.RTS, to.state())
	counters := from.device.Counters()
	t.Logf("%d probes, of which %d found a loss; %d timeouts", counters[trace.ProbeSent], counters[trace.ProbeFoundLoss], counters[trace.TimerExpired])
	require.NotZero(t, counters[trace.ProbeFoundLoss])
}

func requireProbesNamedAndNoFault(t *testing.T, capture io.Reader) {
	report, err := analyze.Read(capture, analyze.Options{})
	require.NoError(t, err)
	for _, finding := range report.Findings {
		require.Equal(t, analyze.Info, finding.Severity, "%+v", finding)
	}
	require.Len(t, report.Connections, 1)
	ends := report.Connections[0].Ends
	t.Log("causes of resends:", ends[0].Causes, ends[1].Causes)
	require.NotZero(t, ends[0].Causes[analyze.CauseProbe]+ends[1].Causes[analyze.CauseProbe])
}
