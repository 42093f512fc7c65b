//go:build programs && linux

package control_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider/status"
)

// TestMain puts gorxe and the test's programs on the PATH, where any user can run them.
func TestMain(m *testing.M) {
	bin, err := os.MkdirTemp("", "gorxe-control-")
	if err != nil || os.Chmod(bin, 0o755) != nil || os.Setenv("PATH", bin+":"+os.Getenv("PATH")) != nil {
		panic(err)
	}
	defer os.RemoveAll(bin)
	for _, argv := range [][]string{
		{"go", "build", "-buildvcs=false", "-o", bin, "github.com/gorxe/gorxe/cmd/gorxe"},
		{"gcc", "-Wall", "-Wextra", "-Werror", "-o", filepath.Join(bin, "steered"), "testdata/steered.c", "-libverbs", "-lrdmacm"},
		{"gcc", "-o", filepath.Join(bin, "failover"), "../../../examples/failover/failover.c", "-libverbs", "-lrdmacm"},
	} {
		if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%q: %v\n%s", argv, err, output))
		}
	}
	m.Run()
}

const asNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups "

// A job is a line of shell, in a process group of its own, with both of its outputs in one.
type job struct {
	*exec.Cmd
	t     *testing.T
	input io.Closer
	lines *bufio.Scanner
	said  string
}

func start(t *testing.T, line string) *job {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	j := &job{Cmd: exec.CommandContext(ctx, "sh", "-c", "exec 2>&1 "+line), t: t}
	j.Dir = "/"
	j.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	j.Cancel = func() error { return syscall.Kill(-j.Process.Pid, syscall.SIGKILL) }
	j.input, _ = j.StdinPipe()
	output, _ := j.StdoutPipe()
	j.lines = bufio.NewScanner(output)
	require.NoError(t, j.Start())
	t.Cleanup(func() {
		cancel()
		_ = j.Wait()
	})
	return j
}

func (j *job) pid() string { return strconv.Itoa(j.Process.Pid) }

// await reads up to a line that has text.
func (j *job) await(text string) *job {
	j.t.Helper()
	for !strings.Contains(j.said, text) && j.lines.Scan() {
		j.said += j.lines.Text() + "\n"
	}
	require.Contains(j.t, j.said, text)
	return j
}

// ends requires an exit status, which is -1 for a signal, and returns all the output.
func (j *job) ends(want int) string {
	j.t.Helper()
	for j.lines.Scan() {
		j.said += j.lines.Text() + "\n"
	}
	_ = j.Wait()
	require.Equal(j.t, want, j.ProcessState.ExitCode(), "%q:\n%s", j.Args, j.said)
	return j.said
}

// statusWhen asks a run until its status meets a condition.
func statusWhen(t *testing.T, run *job, met func(*status.Report) bool) *status.Report {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; {
		r, text := new(status.Report), start(t, "gorxe status --json "+run.pid()).ends(0)
		require.NoError(t, json.Unmarshal([]byte(text), r))
		if met(r) {
			return r
		}
		require.True(t, time.Now().Before(deadline), text)
	}
}
