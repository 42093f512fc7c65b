//go:build interop

package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/lab"
	"github.com/gorxe/gorxe/packet"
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

// conformAllPass requires at least so many results, all of them passes.
func conformAllPass(t *testing.T, results map[string]conformance.Result, atLeast int) {
	t.Helper()
	require.GreaterOrEqual(t, len(results), atLeast)
	for _, result := range results {
		assert.Equal(t, conformance.Pass, result.Outcome, "%v", result)
	}
}

func TestConformFindsExactlyTheKernelsKnownFailures(t *testing.T) {
	list, err := os.ReadFile("../conformance/known/linux-rxe.txt")
	require.NoError(t, err)
	readable := filepath.Join(lab.TempDir(t), "known.txt")
	require.NoError(t, os.WriteFile(readable, list, 0o644))
	known, err := conformance.ParseKnown(bytes.NewReader(list))
	require.NoError(t, err)

	address, token := lab.AgentAddress(t)
	results := conformResults(t, lab.Unprivileged, "--agent", address, "--token", token, "--known", readable, "--time-scale", "1.5")
	for _, c := range conformance.Cases() {
		want := conformance.Pass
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

// The agent only sets the QP up and resets it; the tester has nothing but the wire.
func TestConformTreatsTheKernelAsAFixedQP(t *testing.T) {
	v := lab.Agent(t)
	pd, errPD := v.AllocPD()
	cq, errCQ := v.CreateCQ(16)
	mr, errMR := v.RegMR(pd, agent.MRSpec{Length: 1 << 16, Access: agent.AccessLocalWrite | agent.AccessRemote})
	qp, errQP := v.CreateQP(pd, agent.QPSpec{Type: agent.RC, SendCQ: cq, RecvCQ: cq, MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1})
	require.NoError(t, errors.Join(errPD, errCQ, errMR, errQP))
	fixed := conformance.FixedQP{
		Addr: lab.GuestIPv4, QPN: qp.QPN, TesterQPN: 0x11, PSN: 7, PKey: packet.DefaultPKey, MTU: 1024,
		RKey: mr.RKey, VA: mr.Addr, Length: mr.Length, Lacks: []packet.Operation{packet.OpSend},
	}
	fixed.Reset = func(context.Context) error {
		return errors.Join(
			v.ModifyQP(qp.Handle, agent.QPAttr{State: agent.StateReset}, agent.QPMaskState),
			agent.Advance(v, qp.Handle, agent.RC, agent.StateReset, agent.QPAttr{
				State: agent.StateRTR, Access: agent.AccessRemote, Path: agent.Path{Local: fixed.Addr, Remote: lab.HostIPv4, HopLimit: 64},
				PathMTU: fixed.MTU, DestQPN: fixed.TesterQPN, RQPSN: fixed.PSN, MaxDestRdAtomic: 1,
			}))
	}
	tester, err := conformance.Open(t.Context(), conformance.Config{Fixed: &fixed, TimeScale: 1.5})
	require.NoError(t, err)
	defer tester.Close()
	results := map[conformance.Outcome][]string{}
	for _, c := range conformance.Cases() {
		result, err := tester.Run(t.Context(), c)
		require.NoError(t, err, "%v", result)
		results[result.Outcome] = append(results[result.Outcome], c.Name)
	}
	require.Equal(t, []string{"responder/read/resumed-starts-afresh"}, results[conformance.Fail])
	require.Greater(t, len(results[conformance.Pass]), 80)
}
