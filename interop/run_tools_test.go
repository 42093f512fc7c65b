//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

func TestRunPassesRDMACoreTests(t *testing.T) { withEachInterceptor(t, testRunPassesRDMACoreTests) }

func testRunPassesRDMACoreTests(t *testing.T) {
	script, err := os.ReadFile("../lab/rdma-core-tests")
	require.NoError(t, err)
	readable := filepath.Join(lab.TempDir(t), "rdma-core-tests") // the checkout may be closed to other users
	require.NoError(t, os.WriteFile(readable, script, 0o755))
	kernelPasses, err := os.ReadFile("../lab/kernel-rxe-7.3-passes.txt")
	require.NoError(t, err)

	suite := startRun(t, runServerAddr, "env VERBOSE=1 /usr/bin/python3 "+readable+" 1 127.0.0.1")
	assert.Zero(t, suite.WaitUpTo(5*time.Minute))
	results := strings.Split(suite.Stdout(), "\n")
	assert.NotRegexp(t, `(?m)^fail `, suite.Stdout())
	want := strings.Fields(string(kernelPasses))
	require.Len(t, want, 104)
	for _, name := range want {
		assert.True(t, slices.Contains(results, "pass "+name), "%s did not pass", name)
	}
}

// The conformance suite reaches verbs, errors and events that no stock tool does.
func TestRunPassesTheConformanceSuite(t *testing.T) {
	withEachInterceptor(t, testRunPassesTheConformanceSuite)
}

func testRunPassesTheConformanceSuite(t *testing.T) {
	agent := fmt.Sprintf("%v:%d", runServerAddr, lab.Port())
	startRun(t, runServerAddr, lab.Build(t, "cmd/gorxe-agent", "agent")+" --listen "+agent).WaitFor("listening on")
	suite := lab.StartGorxe(t, "conform", "--early-resend", "--addr", runClientAddr.String(), "--agent", agent)
	assert.Zero(t, suite.WaitUpTo(5*time.Minute))
	assert.Regexp(t, `\d{3} passed, 0 failed, 0 known, 0 skipped`, suite.Output())
}

func TestRunDevinfo(t *testing.T) { withEachInterceptor(t, testRunDevinfo) }

func testRunDevinfo(t *testing.T) {
	output := startRun(t, runClientAddr, "ibv_devinfo -v").Succeed()
	for _, line := range []string{
		`hca_id:\s+rxe0`, `state:\s+PORT_ACTIVE`, `link_layer:\s+Ethernet`, `active_mtu:\s+4096`, `atomic_cap:\s+ATOMIC_HCA`,
		`GID\[  0\]:\s+::ffff:127.0.0.2, RoCE v2`, `GID\[  1\]:\s+::ffff:127.0.0.2, RoCE v2`,
	} {
		assert.Regexp(t, line, output)
	}
}

func TestRunPingpongs(t *testing.T) { withEachInterceptor(t, testRunPingpongs) }

func testRunPingpongs(t *testing.T) {
	for _, tool := range []string{
		"ibv_rc_pingpong -g 0", "ibv_rc_pingpong -g 1 --events", "ibv_rc_pingpong -g 1 --new_send",
		"ibv_uc_pingpong -g 1", "ibv_ud_pingpong -g 1", "ibv_srq_pingpong -g 1",
	} {
		t.Run(tool, func(t *testing.T) {
			line := tool + " --chk -n 50 -p PORT"
			output := runPair(t, line, line+" SERVER")
			assert.Contains(t, output, "50 iters in")
			assert.NotContains(t, output, "invalid data")
		})
	}
}

func TestRunCMTools(t *testing.T) { withEachInterceptor(t, testRunCMTools) }

func testRunCMTools(t *testing.T) {
	for _, c := range []struct{ name, server, client, want string }{
		{"rping", "rping -s -V -C 20 -a SERVER -p PORT", "rping -c -V -v -C 20 -a SERVER -p PORT", "rdma-ping-19:"},
		{"ucmatose", "ucmatose -c 4 -p PORT", "ucmatose -c 4 -p PORT -s SERVER", "return status 0"},
		{"ucmatose migrating", "ucmatose -m -p PORT", "ucmatose -m -p PORT -s SERVER", "return status 0"},
		{"udaddy", "udaddy -c 2", "udaddy -c 2 -s SERVER", "return status 0"},
		{"rstream", "rstream -T v -S 65536 -C 10 -I 2 -p PORT", "rstream -T v -S 65536 -C 10 -I 2 -p PORT -s SERVER", "custom"},
	} {
		t.Run(c.name, func(t *testing.T) { assert.Contains(t, runPair(t, c.server, c.client), c.want) })
	}
}

// runPerftestSizes lists perftest's tools with their default message sizes.
var runPerftestSizes = map[string]int{
	"ib_write_bw": 65536, "ib_read_bw": 65536, "ib_send_bw": 65536, "ib_atomic_bw": 8,
	"ib_write_lat": 2, "ib_read_lat": 2, "ib_send_lat": 2, "ib_atomic_lat": 8,
}

func TestRunPerftest(t *testing.T) { withEachInterceptor(t, testRunPerftest) }

func testRunPerftest(t *testing.T) {
	for name, size := range runPerftestSizes {
		for _, tool := range []string{name + " -x 1", name + " -R"} {
			t.Run(tool, func(t *testing.T) {
				line := tool + " -F -n 50 -p PORT"
				assert.Regexp(t, runPerftestRow(size, 50), runPair(t, line, line+" SERVER"))
			})
		}
	}
}

func TestRunUCX(t *testing.T) { withEachInterceptor(t, testRunUCX) }

func testRunUCX(t *testing.T) {
	for name, test := range map[string]string{
		"transport": "-x rc_verbs -d rxe0:1 -t put_bw -D zcopy -s 65536",
		"protocol":  "-t tag_lat -s 65536", // connects over UD first
	} {
		t.Run(name, func(t *testing.T) {
			const line = "env UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=rxe0:1 ucx_perftest -p PORT"
			assert.Regexp(t, `Final: +50 `, runPair(t, line, line+" SERVER -n 50 -w 5 "+test))
		})
	}
}

func TestRunAgainstKernel(t *testing.T) { withEachInterceptor(t, testRunAgainstKernel) }

func testRunAgainstKernel(t *testing.T) {
	guestGID := fmt.Sprint(" -x ", lab.GuestGID(t, lab.GuestIPv4))
	type tool struct{ name, server, client, onGuest, onHost, want string }
	tools := []tool{{
		name: "rping", want: "rdma-ping-9:",
		server: "rping -s -V -C 10 -a SERVER -p PORT", client: "rping -c -V -v -C 10 -a SERVER -p PORT",
	}}
	for name, size := range runPerftestSizes {
		line := name + " -F -n 20 -p PORT"
		tools = append(tools, tool{name, line, line + " SERVER", guestGID, " -x 1", runPerftestRow(size, 20)})
	}
	for _, c := range tools {
		t.Run(c.name+"/kernel serves", func(t *testing.T) {
			fill := runPlaceholders(lab.GuestIPv4)
			server := lab.StartGuest(t, "%s", fill(c.server+c.onGuest))
			assert.Regexp(t, c.want, runClient(t, server, func() *lab.Process { return startRun(t, lab.HostIPv4, fill(c.client+c.onHost)) }))
		})
		t.Run(c.name+"/gorxe serves", func(t *testing.T) {
			fill := runPlaceholders(lab.HostIPv4)
			server := startRun(t, lab.HostIPv4, fill(c.server+c.onHost))
			assert.Regexp(t, c.want, runClient(t, server, func() *lab.Process { return lab.StartGuest(t, "%s", fill(c.client+c.onGuest)) }))
		})
	}
	t.Run("rping/IPv6", func(t *testing.T) {
		fill := runPlaceholders(lab.GuestIPv6)
		server := lab.StartGuest(t, "%s", fill(tools[0].server))
		assert.Regexp(t, tools[0].want, runClient(t, server, func() *lab.Process { return startRun(t, lab.HostIPv6, fill(tools[0].client)) }))
	})
}

func TestRunDisconnectsThePeersOfAKilledProcess(t *testing.T) {
	withEachInterceptor(t, testRunDisconnectsThePeersOfAKilledProcess)
}

func testRunDisconnectsThePeersOfAKilledProcess(t *testing.T) {
	fill := runPlaceholders(runServerAddr)
	server := startRun(t, runServerAddr, fill("rping -s -a SERVER -p PORT"))
	// The shell outlives its child, and so does the device.
	script := fill(`until rping -c -v -a SERVER -p PORT 2>/dev/null & echo "pid $!"; wait $!; [ $? = 137 ]; do sleep 0.1; done; exec sleep 600`)
	client := startRunArgs(t, runClientAddr, "stdbuf", "-oL", "sh", "-c", script)
	client.WaitFor("rdma-ping-1:")
	var pid int
	_, err := fmt.Sscanf(client.Stdout()[strings.LastIndex(client.Stdout(), "pid "):], "pid %d", &pid)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	server.WaitFor("DISCONNECT EVENT")
}
