//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// The devices of two `gorxe run`s, on the loopback interface of the lab's namespace.
var (
	runServerAddr = netip.MustParseAddr("127.0.0.1")
	runClientAddr = netip.MustParseAddr("127.0.0.2")
)

// runInterceptor is the --intercept of every `gorxe run` that a test starts.
var runInterceptor = "auto"

// withEachInterceptor runs a test with the preloaded library, and again with the seccomp filter.
func withEachInterceptor(t *testing.T, test func(*testing.T)) {
	defer func() { runInterceptor = "auto" }()
	for _, runInterceptor = range []string{"library", "seccomp"} {
		t.Run(runInterceptor, test)
	}
}

// startRun starts a program under `gorxe run`, as the user nobody. The command
// line is split at spaces.
func startRun(t *testing.T, addr netip.Addr, commandLine string, flags ...string) *lab.Process {
	t.Helper()
	return startRunArgs(t, addr, slices.Concat(flags, []string{"--"}, strings.Fields(commandLine))...)
}

func startRunArgs(t *testing.T, addr netip.Addr, args ...string) *lab.Process {
	t.Helper()
	cmd := lab.Unprivileged(lab.Build(t, "cmd/gorxe"), append([]string{"run", "--intercept", runInterceptor, "--addr", addr.String()}, args...)...)
	cmd.Env = append(cmd.Env, "TMPDIR="+lab.TempDir(t)) // one that the test kills cannot tidy up
	return lab.Start(t, cmd)
}

// runClient runs a client until it succeeds, and returns its output. Nothing
// shows from outside when an RDMA CM server listens, so a client that comes too
// early is turned away and started again. That hides no failure: each server
// here serves once, and must succeed too.
func runClient(t *testing.T, server *lab.Process, start func() *lab.Process) string {
	t.Helper()
	const attempts = 15
	var client *lab.Process
	for attempt := range attempts {
		time.Sleep(time.Duration(attempt+1) * 100 * time.Millisecond)
		client = start()
		if client.Wait() == 0 {
			break
		}
	}
	output := client.Succeed()
	server.Succeed()
	return output
}

// runPair runs a server and its client under two `gorxe run`s. In the command
// lines, PORT stands for a fresh port and SERVER for the server's address.
func runPair(t *testing.T, serverLine, clientLine string, clientFlags ...string) string {
	t.Helper()
	fill := runPlaceholders(runServerAddr)
	server := startRun(t, runServerAddr, fill(serverLine))
	return runClient(t, server, func() *lab.Process { return startRun(t, runClientAddr, fill(clientLine), clientFlags...) })
}

func runPlaceholders(server netip.Addr) func(string) string {
	return strings.NewReplacer("PORT", fmt.Sprint(lab.Port()), "SERVER", server.String()).Replace
}

// runPerftestRow matches the row of results that a perftest tool prints.
func runPerftestRow(size, iterations int) string {
	return fmt.Sprintf(`(?m)^ %d +%d +\d+\.\d+`, size, iterations)
}
