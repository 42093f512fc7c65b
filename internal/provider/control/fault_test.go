//go:build programs && linux

package control_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

const blameless = "--check found 0 errors and 0 warnings"

// inRun starts a script, which has no single quote, in a run.
func inRun(t *testing.T, flags, script string) *job {
	return start(t, fmt.Sprintf("gorxe run %s sh -ec '%s'", flags, script))
}

func TestEachCallCanFail(t *testing.T) {
	source, err := os.ReadFile("testdata/steered.c")
	require.NoError(t, err)
	for _, call := range callfault.Calls {
		if !strings.Contains(string(source), "("+call+",") || call == "rdma_connect" {
			continue
		}
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			output := start(t, "gorxe run --private --check --faults fail="+call+":1:EPERM steered calls").ends(1)
			require.Contains(t, output, call+": Operation not permitted\n")
			require.Contains(t, output, "note [injected]: "+call+" failed with EPERM")
			require.Contains(t, output, blameless)
		})
	}
}

func TestCallsAreCountedFromWhenTheFaultIsAdded(t *testing.T) {
	t.Parallel()
	output := inRun(t, "--private --devices 2 --faults fail=ibv_reg_mr:3 --faults rxe1:fail=ibv_alloc_pd:1", `
		steered calls
		gorxe fault fail=ibv_resize_cq:1:EINVAL
		steered calls || steered calls || steered calls`).ends(0)
	require.Equal(t, "ibv_resize_cq: Invalid argument\nibv_reg_mr: Cannot allocate memory\n"+
		"gorxe: a fault had no effect: rxe1:fail=ibv_alloc_pd:1:ENOMEM (calls counted: 0)\n", output)
}

func TestInjectedFailureOfWorkIsNotTheProgramsFault(t *testing.T) {
	for fault, completions := range map[string]string{
		"fail=send:1:REM_ACCESS_ERR": "1: status 10\n2: status 5\n",
		"fail=any:1:LOC_PROT_ERR":    "1: status 4\n2: status 5\n",
		"down=send:1":                "1: status 12\n2: status 5\n",
		"fatal=send:2":               "1: status 5\n2: status 5\n",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			output := start(t, "gorxe run --private --check --faults "+fault+" steered sends").ends(1)
			require.Contains(t, output, completions)
			require.Contains(t, output, "note [injected]")
			require.Contains(t, output, blameless)
			require.NotContains(t, output, "had no effect")
		})
	}
}

func TestFaultHasActedWhenItReturns(t *testing.T) {
	t.Parallel()
	output := inRun(t, "--private --devices 2", `
		states() { echo $(cat /sys/class/infiniband/*/ports/1/state); }
		gorxe fault rxe0:down; states
		gorxe fault loss=5%; states
		gorxe fault rxe0:up rxe1:down; states
		gorxe fault rxe0:down rxe1:los=1% 2>/dev/null || states
		gorxe fault ""; states
		gorxe fault rxe1:fatal; states
		gorxe fault rxe1:up || gorxe fault down; states`).ends(0)
	require.Equal(t, `1: DOWN 4: ACTIVE
1: DOWN 4: ACTIVE
4: ACTIVE 1: DOWN
4: ACTIVE 1: DOWN
4: ACTIVE 4: ACTIVE
4: ACTIVE
gorxe fault: the device has been removed by the fault "fatal", and never comes back
1: DOWN
`, output)
}

func TestFaultThatNeverStruckIsReported(t *testing.T) {
	t.Parallel()
	output := inRun(t, "--private --faults fatal=1h,drop=write:3 --faults-in dup=1%", "gorxe fault fail=read:2").ends(0)
	require.Equal(t, "gorxe: a fault had no effect: fatal=1h0m0s,drop=write:3,fail=read:2:RETRY_EXC_ERR\n"+
		"gorxe: a fault had no effect: dup=1% (of --faults-in)\n", output)
}

func TestPrivateNetHasTheAddressesOnLoopback(t *testing.T) {
	t.Parallel()
	output := inRun(t, "--private-net --addr 10.1.2.3,192.0.2.9,127.0.0.5", `
		ip -4 -br address
		rping -s -a 192.0.2.9 -C 1 &
		until gorxe status | grep -q listener; do :; done
		rping -c -a 192.0.2.9 -I 10.1.2.3 -C 1 -v`).ends(0)
	require.Contains(t, output, "127.0.0.1/8 10.1.2.3/32 192.0.2.9/32")
	require.Contains(t, output, "ping data")
}

func TestFailoverExample(t *testing.T) {
	const private = "127.0.0.1,127.0.0.2"
	stream := func(t *testing.T, addrs, prelude string, messages int) *job {
		flags := "--addr " + addrs
		if addrs == private {
			flags += " --private"
		}
		return inRun(t, flags, fmt.Sprintf(`%s
			failover receive %[2]d & failover send %[2]d %s || { kill $!; exit 1; }; wait $!`, prelude, messages, strings.ReplaceAll(addrs, ",", " ")))
	}
	sockets := fmt.Sprintf("%v,%v", testnet.Addr(t), testnet.Addr(t))
	// An ACK is lost, so the receiver gets that message twice.
	for _, c := range []struct{ addrs, fault, reason string }{
		{private, "rxe0:down=ack:5", "port error"},
		{sockets, "rxe0:down=ack:5", "port error"},
		{private, "rxe0:fatal=ack:5", ".+"}, // the event or a flush, whichever it meets first
		{private, "rxe0:fail=send:5", "transport retry counter exceeded"},
	} {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			output := stream(t, c.addrs, "gorxe fault "+c.fault, 20).ends(0)
			require.Regexp(t, "on rxe0 from message 0\n(.*\n)*sender: leaving [0-9.]+: "+c.reason+"\n(.*\n)*sender: on rxe1 from message [1-9]", output)
			require.Contains(t, output, "sender: all 20 acknowledged, the last on rxe1")
			require.Contains(t, output, "receiver: all 20, each once and in order")
		})
	}
	t.Run("from outside", func(t *testing.T) {
		t.Parallel()
		run := stream(t, private, "", 1e6).await("on rxe0 from message 0")
		start(t, "gorxe fault rxe0:down --pid "+run.pid()).ends(0)
		run.await("leaving 127.0.0.1: port error").await("on rxe1")
		start(t, "gorxe fault rxe1:down --pid "+run.pid()).ends(0)
		require.NotContains(t, run.await("no address is left").ends(1), "was lost")
	})
	t.Run("no fault", func(t *testing.T) {
		t.Parallel()
		require.Contains(t, stream(t, private, "", 10).ends(0), "the last on rxe0")
	})
	t.Run("both ports down", func(t *testing.T) {
		t.Parallel()
		require.Contains(t, stream(t, private, "gorxe fault down", 10).ends(1), "no address is left, at message 0")
	})
}
