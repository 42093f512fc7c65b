//go:build interop

package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/testing/board"
	"github.com/gorxe/gorxe/internal/testing/lab"
)

// conformResults runs `gorxe conform`, which must succeed, and returns its results by name.
func conformResults(t *testing.T, command func(string, ...string) *exec.Cmd, args ...string) map[string]conformance.Result {
	t.Helper()
	args = append([]string{"conform", "--json", "--pcap-dir", lab.TempDir(t)}, args...)
	run := lab.Start(t, command(lab.Build(t, "cmd/gorxe"), args...))
	require.Zero(t, run.WaitUpTo(5*time.Minute))
	var report struct{ Cases []conformance.Result }
	require.NoError(t, json.Unmarshal([]byte(run.Stdout()), &report))
	results := map[string]conformance.Result{}
	for _, result := range report.Cases {
		results[result.Name] = result
	}
	return results
}

// bestOutcome is a pass, but for the cases that only a stream link can play.
func bestOutcome(name string) conformance.Outcome {
	if strings.HasPrefix(name, "responder/ip/drops-") {
		return conformance.Unchecked
	}
	return conformance.Pass
}

// conformAllPass requires at least so many results, each as good as it can be.
func conformAllPass(t *testing.T, results map[string]conformance.Result, atLeast int) {
	t.Helper()
	require.GreaterOrEqual(t, len(results), atLeast)
	for _, result := range results {
		assert.Equal(t, bestOutcome(result.Name), result.Outcome, "%v", result)
	}
}

// kernelsKnownFailures returns a copy of the list that any user can read, and what it says.
func kernelsKnownFailures(t *testing.T) (string, map[string]string) {
	list, err := os.ReadFile("../conformance/known/linux-rxe.txt")
	require.NoError(t, err)
	readable := filepath.Join(lab.TempDir(t), "known.txt")
	require.NoError(t, os.WriteFile(readable, list, 0o644))
	known, err := conformance.ParseKnown(bytes.NewReader(list))
	require.NoError(t, err)
	return readable, known
}

func TestConformFindsExactlyTheKernelsKnownFailures(t *testing.T) {
	readable, known := kernelsKnownFailures(t)
	address, token := lab.AgentAddress(t)
	results := conformResults(t, lab.Unprivileged, "--agent", address, "--token", token, "--known", readable, "--time-scale", "1.5")
	for _, c := range conformance.Cases() {
		want := bestOutcome(c.Name)
		if _, listed := known[c.Name]; listed {
			want = conformance.Known
		} else if c.Name == "cnp/sent" {
			want = conformance.Skip
		}
		assert.Equal(t, want, results[c.Name].Outcome, "%v", results[c.Name])
	}
	// Where a device has a choice, docs/features.md says what the kernel does.
	for name, seen := range map[string]string{
		"requester/read/bad-lkey":   "the request is sent, and fails on its response",
		"requester/atomic/bad-lkey": "the request is sent, and fails on its response",
		"requester/nak/reserved":    "completion status: REM_OP_ERR",
		"ud/send-too-long":          "completion status: SUCCESS",
		"cnp/marked-read":           "no CNP",
	} {
		assert.Equal(t, []string{seen}, results[name].Seen, name)
	}
}

func TestConformRandomRaisesNoAlarmOnTheKernel(t *testing.T) {
	readable, _ := kernelsKnownFailures(t)
	address, token := lab.AgentAddress(t)
	conformAllPass(t, conformResults(t, lab.Unprivileged, "--agent", address, "--token", token, "--known", readable, "--random", "100", "--seed", "1"), 1)
}

func TestConformOverTheRawLinkAndIPv6(t *testing.T) {
	const wireCases = "icrc|header/|/mtu/|ud/receive|cm/.*/data"
	address, token := lab.AgentAddress(t)
	for _, c := range []struct {
		link   string
		family lab.Family
	}{{"raw", lab.IPv4}, {"raw", lab.IPv6}, {"udp", lab.IPv6}} {
		t.Run(c.link+"/"+c.family.Name, func(t *testing.T) {
			results := conformResults(t, exec.Command, "--agent", address, "--token", token, "--time-scale", "1.5",
				"--link", c.link, "--addr", c.family.Host.String(), "--run", wireCases)
			if c.family == lab.IPv6 {
				delete(results, "responder/header/dont-fragment")
				delete(results, "requester/header/dont-fragment")
			}
			conformAllPass(t, results, 30)
		})
	}
}

// The agent only stands in for the commands that a fixed QP can be given.
func TestConformTreatsTheKernelAsAFixedQP(t *testing.T) {
	b := board.New(t, lab.Agent(t), lab.GuestIPv4, lab.HostIPv4, 1<<16)
	b.Equip()
	config := b.Config()
	config.TimeScale = 1.5
	_, config.Known = kernelsKnownFailures(t)
	// The kernel's RESET leaves the ACK timer running, and remembers that a retry had begun.
	config.Known["requester/gap/progress-refills"] = "it follows a case that ends in mid-retry"
	var timer time.Duration
	b.Setup = func(ctx context.Context, s conformance.Settings) error {
		time.Sleep(timer)
		timer = 5 * time.Microsecond << s.Timeout
		return b.Configure(ctx, s)
	}
	tester, err := conformance.Open(t.Context(), config)
	require.NoError(t, err)
	defer tester.Close()
	counts := map[conformance.Outcome]int{}
	for _, c := range conformance.Cases() {
		result, err := tester.Run(t.Context(), c)
		require.NoError(t, err, "%v", result)
		assert.NotEqual(t, conformance.Fail, result.Outcome, "%v", result)
		counts[result.Outcome]++
	}
	t.Log(counts)
	require.Greater(t, counts[conformance.Pass], 180)
	require.GreaterOrEqual(t, counts[conformance.Known], 5)
}
