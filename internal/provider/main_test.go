//go:build linux && (amd64 || arm64)

package provider_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/provider"
	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

const (
	patience       = 60 * time.Second
	verbsPath      = "/dev/infiniband/uverbs0"
	insideVariable = "GORXE_TEST_INSIDE"
)

var gorxe string // the real command, since processes are what is tested

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	if os.Getenv(insideVariable) != "" {
		return m.Run()
	}
	// Under the race detector, each of the many children would sleep for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	dir, err := os.MkdirTemp("", "gorxe-test-")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(dir)
	gorxe = filepath.Join(dir, "gorxe")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", gorxe, "github.com/gorxe/gorxe/cmd/gorxe").CombinedOutput(); err != nil {
		fmt.Printf("building gorxe: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

// run prepares `gorxe run ARGS` on an address of its own.
func run(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return command(t, gorxe, append([]string{"run", "--addr", testnet.Addr(t).String()}, args...)...)
}

func command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	if err := provider.CheckHost(); err != nil {
		t.Skipf("this host cannot support gorxe run: %v", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = patience
	return cmd
}

// inside reports whether the test is running under gorxe run. If it is not, inside runs
// it there, and the caller has no more to do. A Go program gets the filter: from
// the supervisor if it is the first, and otherwise from the library in its parent.
func inside(t *testing.T) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		return true
	}
	t.Parallel()
	if err := seccomp.Probe(); err != nil {
		t.Skipf("a Go program needs the filter: %v", err)
	}
	for _, mode := range []string{"--intercept=seccomp", "env"} {
		cmd := run(t, mode, os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), insideVariable+"=yes")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s:\n%s", mode, output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		require.NotContains(t, string(output), "internal error")
	}
	return false
}
