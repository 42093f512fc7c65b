//go:build programs && linux

package control_test

import (
	"fmt"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/status"
)

func TestStatusLeadsWithWhatIsStuck(t *testing.T) {
	const request = `QP \w+ on rxe0 has 2 requests outstanding, the oldest \(SEND, wr_id 7\) for [0-9.]+m?s; it waits for `
	for scene, lead := range map[string]string{
		"no-receive": request + `the RNR timer, since no receive is posted on QP \w+ at 127.0.0.1`,
		"not-ready":  request + `an ACK from QP \w+ at 127.0.0.1; that QP is in INIT`,
		"armed-late": `CQ \d+ holds 2 completions that the program has not polled; it is armed, .*`,
		"no-message": `QP \w+ on rxe0 waits for a message from QP \w+ at 127.0.0.1, with 1 receive posted`,
		"no-accept":  `listener on 127.0.0.1:7 has 1 event that rdma_get_cm_event has not taken\n(.*\n)*.* to 127.0.0.1:7 is waiting for a REP`,
	} {
		t.Run(scene, func(t *testing.T) {
			t.Parallel()
			run := start(t, "gorxe run --private steered "+scene).await("ready")
			want := regexp.MustCompile(`^  process \d+ "steered": ` + lead + "\n")
			statusWhen(t, run, func(r *status.Report) bool { return want.MatchString(r.Lead()) })
			require.Regexp(t, `^What looks stuck:\n  process (?s:.*)rxe0: 127.0.0.1, active(?s:.*)RC, RTS, to QP`, start(t, "gorxe status "+run.pid()).ends(0))
			run.input.Close()
			require.Equal(t, "ready\n", run.ends(0))
		})
	}
}

func TestStatusCountsEachQueue(t *testing.T) {
	t.Parallel()
	run := start(t, "gorxe run --private steered no-receive").await("ready")
	r := statusWhen(t, run, func(r *status.Report) bool { return r.Processes[0].QPs[0].WaitsFor == status.ForRNRTimer })
	p := r.Processes[0]
	a, b := p.QPs[0], p.QPs[1]
	require.Equal(t, []any{"RTS", 2, 0, b.QPN, uint64(7)}, []any{a.State, a.Requests, a.Receives, a.PeerQPN, a.Oldest.ID})
	require.Equal(t, []any{"RTS", 0, a.QPN, status.Wait("")}, []any{b.State, b.Requests, b.PeerQPN, b.WaitsFor})
	require.Equal(t, []status.CQ{{Number: a.SendCQ, Size: 31}}, p.CQs)
	later := statusWhen(t, run, func(*status.Report) bool { return true })
	require.Greater(t, later.Processes[0].QPs[0].Oldest.Seconds, a.Oldest.Seconds)
}

func TestAReceiveHasAnAgeOnlyIfItsPostWasSeen(t *testing.T) {
	t.Parallel()
	for flag, seen := range map[string]bool{"--check": true, "": false} {
		run := start(t, "gorxe run --private "+flag+" steered no-message").await("ready")
		text := start(t, "gorxe status "+run.pid()).ends(0)
		require.Contains(t, text, "): 1 receive")
		require.Equal(t, seen, regexp.MustCompile(`1 receive, the oldest for [0-9.]+m?s\n`).MatchString(text), text)
	}
}

func TestARunIsFoundByAnyOfItsProcesses(t *testing.T) {
	t.Parallel()
	const healthy = "Nothing looks stuck."
	run := start(t, "timeout 100 gorxe run --private-net steered sound").await("ready")
	program := statusWhen(t, run, func(*status.Report) bool { return true }).Processes[0].PID
	require.Contains(t, start(t, fmt.Sprint("gorxe status ", program)).ends(0), healthy)
	run.input.Close()
	run.ends(0)
	require.Contains(t, start(t, "gorxe status "+run.pid()).ends(2), "is not the process ID of a gorxe run")
	require.Contains(t, start(t, "gorxe status").ends(2), "not inside one")
	require.Contains(t, start(t, "gorxe fault --pid '' down").ends(2), "is not a process ID")
	for _, interceptor := range []string{"library", "seccomp", "auto"} {
		require.Contains(t, start(t, "gorxe run --private --intercept "+interceptor+" env -i $(command -v gorxe) status").ends(0), healthy)
	}
}

func TestOnlyTheOwnerAndRootMayAsk(t *testing.T) {
	t.Parallel()
	if syscall.Geteuid() != 0 {
		t.Skip("changing user needs root")
	}
	run := start(t, asNobody+"gorxe run --private steered sound").await("ready")
	const asOther = "setpriv --reuid=1 --regid=1 --clear-groups "
	require.Contains(t, start(t, asOther+"gorxe status "+run.pid()).ends(1), "only the run's own user and root")
	require.Contains(t, start(t, asOther+"gorxe fault down --pid "+run.pid()).ends(1), "only the run's own user and root")
	require.Contains(t, start(t, asNobody+"gorxe status "+run.pid()).ends(0), "active")
	require.Contains(t, start(t, "gorxe status "+run.pid()).ends(0), "active")
}

func TestInterruptedRunSaysWhatItWaitedFor(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		for target, sign := range map[string]int{"launcher": 1, "group": -1} {
			t.Run(fmt.Sprint(signal, " ", target), func(t *testing.T) {
				t.Parallel()
				run := start(t, "gorxe run --private steered not-ready").await("ready")
				statusWhen(t, run, func(r *status.Report) bool { return len(r.Stuck) > 0 })
				require.NoError(t, syscall.Kill(sign*run.Process.Pid, signal))
				require.Regexp(t, `^ready\ngorxe: the run was interrupted with work outstanding:\n.*wr_id 7.*waits for an ACK.*\n(gorxe: the program failed|$)`, run.ends(-1))
			})
		}
	}
	run := start(t, "gorxe run --private steered sound").await("ready")
	require.NoError(t, run.Process.Signal(syscall.SIGTERM))
	require.Equal(t, "ready\n", run.ends(-1))
}
