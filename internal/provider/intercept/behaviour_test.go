//go:build programs && linux && amd64

package intercept_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// outcome returns all that a command shows: its output and its exit status.
func outcome(t *testing.T, dir string, argv ...string) string {
	succeed(t, "find", dir, "-mindepth", "1", "-delete")
	cmd := command(t, argv...)
	cmd.Dir = dir
	output, _ := cmd.CombinedOutput()
	return fmt.Sprint(string(output), cmd.ProcessState)
}

func TestOrdinaryWorkIsUnchanged(t *testing.T) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	require.NoError(t, err)
	for name, c := range map[string]struct {
		argv []string
		says string
	}{
		"dash":                    {[]string{"dash", testdata + "/jobs.sh"}, "0 wrong answers"},
		"bash":                    {[]string{"bash", testdata + "/jobs.sh"}, "0 wrong answers"},
		"beneath a static parent": {[]string{program(t, "launch-static"), "keep", "/bin/dash", testdata + "/jobs.sh"}, "0 wrong answers"},
		"Python":                  {[]string{"/usr/bin/python3", testdata + "/timer.py"}, "20000"},
		"make and git":            {[]string{"sh", testdata + "/build.sh"}, "6\nstatic\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := tempDir(t)
			bare := outcome(t, dir, c.argv...)
			require.Contains(t, bare, c.says)
			assert.Equal(t, bare, outcome(t, dir, underRun(t, c.argv...)...))
		})
	}
}

func TestProgramGetsItsOwnVersionOfEachFunction(t *testing.T) {
	t.Parallel()
	versions := program(t, "versions")
	for _, parent := range [][]string{nil, underRun(t), underRun(t, "sh", "-c", `LD_PRELOAD=$LD_PRELOAD:$0 "$1"`, program(t, "allocator"))} {
		assert.Equal(t, "exit status 0", outcome(t, tempDir(t), append(parent, versions)...), parent)
	}
}

// Each case is a function of a program in testdata, which prints what went wrong.
func TestDeviceBehavesAsTheKernels(t *testing.T) {
	t.Parallel()
	libraryOnly := []string{"signals timer", "descriptors duplicated", "unmap calls", "unmap shared", "unmap allocator"} // docs/intercept.md says why
	for _, line := range append([]string{
		"signals restarted", "signals interrupted", "signals stopped", "signals cancelled",
		"descriptors many", "descriptors racing", "descriptors none-free", "descriptors tidy", "descriptors swept", "descriptors forked",
		"memory states", "memory flat", "memory last-byte", "cm starting",
	}, libraryOnly...) {
		t.Run(line, func(t *testing.T) {
			t.Parallel()
			name, function, _ := strings.Cut(line, " ")
			interceptors := map[string][]string{"library": nil, "library under the filter": {program(t, "launch-static"), "keep"}}
			if !slices.Contains(libraryOnly, line) {
				interceptors["filter"] = []string{"--intercept", "seccomp"}
			}
			for interceptor, args := range interceptors {
				argv := slices.Concat([]string{"prlimit", "--nofile=1024:4096"}, underRun(t, args...), []string{program(t, name), function})
				assert.Empty(t, succeed(t, argv...), interceptor)
			}
		})
	}
}

func TestDeepQueuesCannotCrashTheSupervisor(t *testing.T) {
	t.Parallel()
	for limit, want := range map[string]string{"--as=3000000000": "^.*run out of memory for queues.*\nENOMEM\n$", "--data=1500000000": "^all made\n$"} {
		assert.Regexp(t, want, succeed(t, append([]string{"prlimit", limit}, underRun(t, program(t, "memory"), "deep")...)...), limit)
	}
}

func TestFUSEServerInTheSameRunHoldsUpNobody(t *testing.T) {
	t.Parallel()
	for _, interceptor := range []string{"library", "seccomp"} {
		assert.Empty(t, run(t, "--intercept", interceptor, "unshare", "--mount", program(t, "fuse"), tempDir(t)), interceptor)
	}
}

// onSmallLink returns the words of `gorxe run ARGS` at 192.0.2.1, in a network namespace of its own.
func onSmallLink(args ...string) []string {
	const setUp = `ip link set lo up mtu 1500 && ip address add 192.0.2.1/32 dev lo && exec "$@"`
	return append([]string{"unshare", "--net", "sh", "-c", setUp, "sh", gorxe, "run", "--addr", "192.0.2.1"}, args...)
}

func TestOnlyAPacketThatDoesNotFitTheLinkFails(t *testing.T) {
	t.Parallel()
	output := outcome(t, tempDir(t), onSmallLink("--check", program(t, "link"), "mtu")...)
	assert.Contains(t, output, "(RDMA_WRITE of 4096 bytes) ended in IBV_WC_RETRY_EXC_ERR\n  path MTU 4096 makes IP packets of 4160 bytes, but the link to 192.0.2.1 carries 1500")
	assert.Contains(t, output, "found 1 error and 0 warnings")
	assert.Contains(t, output, "exit status 120")
}

func TestGIDTableFollowsTheAddress(t *testing.T) {
	t.Parallel()
	assert.Empty(t, succeed(t, onSmallLink(program(t, "link"), "address")...))
}

func TestPollOfAnIdleCQKeepsTheProcessor(t *testing.T) {
	t.Parallel()
	calls := strings.Split(run(t, "strace", "-e", "trace=sched_yield,sync_file_range", program(t, "memory"), "idle"), "sync_file_range")
	require.Len(t, calls, 3)
	assert.NotContains(t, calls[1], "sched_yield")
}

func TestPollReportsWhatArrivedWhileItYielded(t *testing.T) {
	t.Parallel()
	assert.Empty(t, run(t, "strace", "-o", os.DevNull, "-e", "trace=sched_yield", "-e", "inject=sched_yield:signal=USR1", program(t, "memory"), "yield"))
}

func TestManyStaticProgramsFitTheirLimits(t *testing.T) {
	t.Parallel()
	// They are all alive at once, since each waits for the end of its input once all have opened a file.
	// So many make the supervisor's table of descriptors grow several times, which stalls its threads.
	const script = `cd "$0" && mkfifo hold && exec 3<>hold 4<hold >said
		for i in $(seq $1); do busybox cat /proc/self/comm - <&4 3>&- & done
		until [ $(wc -l <said) = $1 ]; do sleep 0.1; done; exec 3>&-; wait`
	spareUser := strconv.Itoa(100_000 + os.Getpid())
	for _, limited := range [][]string{{"prlimit", "--nofile=100"}, {"setpriv", "--reuid", spareUser, "--regid", spareUser, "--clear-groups", "prlimit", "--nproc=360"}} {
		assert.Empty(t, succeed(t, slices.Concat(limited, underRun(t, "sh", "-c", script, tempDir(t), "300"))...), limited)
	}
}

func TestSupervisorOutOfDescriptorsSaysSoOnce(t *testing.T) {
	t.Parallel()
	output := succeed(t, slices.Concat([]string{"prlimit", "--nofile=128"}, underRun(t, program(t, "descriptors"), "exhaust"))...)
	assert.Regexp(t, "^.*the supervisor has run out of descriptors.*\n$", output)
}

func TestSpawnedChildOutlivesTheThreadThatSpawnedIt(t *testing.T) {
	t.Parallel()
	assert.Empty(t, run(t, program(t, "orphan"), program(t, "orphan-static")))
}

func TestWrappersAddNoDemandsOfTheirOwn(t *testing.T) {
	t.Parallel()
	assert.Empty(t, run(t, program(t, "corners")))
}
