//go:build programs && linux

package check_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pair starts a server, and its client once a TCP port or an RDMA CM port is listened on.
const pair = `$1 & server=$!
until ss -Hltn "sport = $0" | grep -q . || rdma resource show cm_id | grep -q LISTEN; do kill -0 $server || exit; sleep 0.1; done
$2 && wait $server`

// trueOf has the warnings that are true of a program, by a word of its command. docs/check.md says why.
var trueOf = map[string][]string{"fi_pingpong": {"verb-failed", "cm-failed", "memlock"}, "UCX_TLS": {"more-than-asked", "memlock"}}

// checkStock runs a program that must succeed, use RDMA, and draw no error and no false warning.
func checkStock(t *testing.T, argv ...string) {
	allowed := []string{"rnr-retry", "ud-dropped"} // on a busy machine, any receiver can be late
	for word, rules := range trueOf {
		if strings.Contains(strings.Join(argv, " "), word) {
			allowed = append(allowed, rules...)
		}
	}
	report := filepath.Join(t.TempDir(), "report.json")
	r := newJob(t, append([]string{"--private-net", "--check-report", report, "--"}, argv...)...).start().wait()
	require.Zero(t, r.status, r.output)
	assert.NotContains(t, r.output, "no RDMA packet")
	for _, f := range readReport(t, report) {
		t.Logf("%s [%s], %d times: %s", f.Severity, f.Rule, f.Count, f.Message)
		assert.NotEqual(t, "error", f.Severity)
		if f.Severity == "warning" {
			assert.Contains(t, allowed, f.Rule)
		}
	}
}

func TestStockProgramsDrawNoError(t *testing.T) {
	const perftest, ucx = " -F -x 1 -n 300 -p PORT", "env UCX_NET_DEVICES=rxe0:1 UCX_TLS="
	for _, c := range []struct{ server, client string }{
		{"ibv_rc_pingpong -g 1 -n 200 -c -p PORT", ""},
		{"ibv_rc_pingpong -g 1 -n 200 -e -N -p PORT", ""},
		{"ibv_uc_pingpong -g 1 -n 200 -p PORT", ""},
		{"ibv_ud_pingpong -g 1 -n 200 -p PORT", ""},
		{"ibv_srq_pingpong -g 1 -n 200 -p PORT", ""},
		{"rping -s -V -C 100 -a 127.0.0.1", "rping -c -V -C 100 -a 127.0.0.1"},
		{"ib_send_bw" + perftest, ""},
		{"ib_send_bw -c UD -b" + perftest, ""},
		{"ib_write_bw -b" + perftest, ""},
		{"ib_write_bw -R" + perftest, ""},
		{"ib_read_bw" + perftest, ""},
		{"ib_atomic_bw" + perftest, ""},
		{"ib_send_lat" + perftest, ""},
		{"ib_write_lat -F -x 1 -n 20 -p PORT", ""},
		{"ib_read_lat" + perftest, ""},
		{"ib_atomic_lat" + perftest, ""},
		{ucx + "rc ucx_perftest -p PORT", ucx + "rc ucx_perftest -p PORT 127.0.0.1 -t tag_bw -s 65536 -n 200 -w 10"},
		{ucx + "ud ucx_perftest -p PORT", ucx + "ud ucx_perftest -p PORT 127.0.0.1 -t tag_lat -n 200 -w 10"},
		{"fi_pingpong -p verbs -e msg -S 4096 -B PORT", "fi_pingpong -p verbs -e msg -S 4096 -P PORT 127.0.0.1"},
		{"fi_pingpong -p verbs -e rdm -S 65536 -B PORT", "fi_pingpong -p verbs -e rdm -S 65536 -P PORT 127.0.0.1"},
	} {
		if c.client == "" {
			c.client = c.server + " 127.0.0.1"
		}
		t.Run(c.client, func(t *testing.T) {
			t.Parallel()
			const port = "18515" // each run has a network of its own
			checkStock(t, "sh", "-c", pair, port, strings.ReplaceAll(c.server, "PORT", port), strings.ReplaceAll(c.client, "PORT", port))
		})
	}
}

func TestOpenMPIDrawsNoError(t *testing.T) {
	t.Parallel()
	path := filepath.Join(bin, "mpi")
	mustRun("mpicc", "-g", "-Wall", "-Wextra", "-Werror", "-o", path, "../../../examples/mpi/verify.c")
	const mpirun = "mpirun --allow-run-as-root --oversubscribe --host 127.0.0.1:2 -np 2 --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 " +
		"--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc,self"
	checkStock(t, append(strings.Fields(mpirun), path)...)
}
