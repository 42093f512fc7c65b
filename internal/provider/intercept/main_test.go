//go:build programs && linux && amd64

package intercept_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
)

const patience = 2 * time.Minute

// bin holds what the tests build. Any user can read it, and it stays in view when a test covers /tmp.
var bin, gorxe string

func TestMain(m *testing.M) {
	var err error
	if bin, err = os.MkdirTemp("/var/tmp", "gorxe-programs-"); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	defer os.RemoveAll(bin)
	gorxe = filepath.Join(bin, "gorxe")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", gorxe, "github.com/gorxe/gorxe/cmd/gorxe").CombinedOutput()
	if err != nil || os.Chmod(bin, 0o755) != nil {
		panic(fmt.Sprintf("building gorxe: %v\n%s", err, output))
	}
	m.Run()
}

// compilers lists how each program is built from testdata. Its source is its name up to any dash.
var compilers = map[string]string{
	"probe":         "gcc",
	"probe-static":  "gcc -static",
	"probe-musl":    "musl-gcc",
	"probe-32":      "gcc -m32 -idirafter /usr/include/x86_64-linux-gnu",
	"launch":        "gcc -Wl,-rpath,$ORIGIN",
	"launch-static": "gcc -static",
	"orphan":        "gcc",
	"orphan-static": "gcc -static",
	"files":         "gcc",
	"files-fortify": "gcc -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64",
	"fuse":          "gcc -lfuse3",
	"no_ioctl":      "gcc -shared -fPIC",
	"allocator":     "gcc -shared -fPIC",
	"versions":      "gcc",
	"verbs-asan":    "gcc -fsanitize=address -libverbs -lrdmacm",
	"verbs-tsan":    "gcc -fsanitize=thread -libverbs -lrdmacm",
	"verbs-plugin":  "gcc -shared -fPIC -libverbs -lrdmacm",
}

var built sync.Map

// program builds a program of testdata, once, and returns its path.
func program(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(bin, name)
	build, _ := built.LoadOrStore(name, sync.OnceValues(func() ([]byte, error) {
		compiler, special := compilers[name]
		if !special {
			compiler = "gcc -libverbs -lrdmacm"
		}
		source, _, _ := strings.Cut(name, "-")
		words := strings.Fields(compiler)
		flags := []string{"-g", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o", path, "testdata/" + source + ".c"}
		return exec.Command(words[0], append(flags, words[1:]...)...).CombinedOutput()
	}))
	output, err := build.(func() ([]byte, error))()
	require.NoError(t, err, "building %s:\n%s", name, output)
	return path
}

func command(t *testing.T, argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.WaitDelay = patience
	return cmd
}

// underRun returns the words of `gorxe run ARGS`, on an address of its own.
func underRun(t *testing.T, args ...string) []string {
	return slices.Concat([]string{gorxe, "run", "--addr", testnet.Addr(t).String()}, args)
}

// succeed runs a command, and returns what it printed on both streams.
func succeed(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := command(t, argv...).CombinedOutput()
	require.NoError(t, err, "%q:\n%s", argv, output)
	return string(output)
}

// run is succeed for `gorxe run ARGS`.
func run(t *testing.T, args ...string) string {
	t.Helper()
	return succeed(t, underRun(t, args...)...)
}

// tempDir returns a folder that any user can use.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp(bin, "")
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

var asNobody = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
