//go:build programs && linux && amd64

package intercept_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What testdata/probe.c and testdata/verbs.c print.
const (
	byLibrary = "device, no filter\n"
	byFilter  = "device, filter\n"
	noDevice  = "no device, no filter\n"
	works     = "the device works\n"
)

// copyOf returns a copy of a program, with another mode.
func copyOf(t *testing.T, path string, mode os.FileMode) string {
	copied := filepath.Join(tempDir(t), filepath.Base(path))
	succeed(t, "cp", path, copied) // not by this process, whose other children would hold the file open
	require.NoError(t, os.Chmod(copied, mode))
	return copied
}

func script(t *testing.T, firstLine string) string {
	path := filepath.Join(tempDir(t), "script")
	succeed(t, "sh", "-c", `echo "$1" >"$0" && chmod 755 "$0"`, path, firstLine)
	return path
}

// The supervisor chooses the interceptor for the first program, and the library for all others. They must agree.
func TestEachKindOfProgramGetsItsInterceptor(t *testing.T) {
	t.Parallel()
	probe := program(t, "probe")
	capable := copyOf(t, probe, 0o755)
	succeed(t, "setcap", "cap_net_raw+p", capable)
	for name, c := range map[string]struct{ path, want string }{
		"dynamic":                {probe, byLibrary},
		"static":                 {program(t, "probe-static"), byFilter},
		"musl":                   {program(t, "probe-musl"), byFilter},
		"32-bit":                 {program(t, "probe-32"), noDevice},
		"set-user-ID":            {copyOf(t, probe, 0o755|os.ModeSetuid), byFilter},
		"set-group-ID":           {copyOf(t, probe, 0o755|os.ModeSetgid), byFilter},
		"with capabilities":      {capable, byFilter},
		"script":                 {script(t, "#!"+probe), byLibrary},
		"script, static":         {script(t, "#! "+program(t, "probe-static")+" argument"), byFilter},
		"script with no #!":      {script(t, probe), byLibrary},
		"Go, with the C library": {script(t, "#!/bin/sh\nexec "+gorxe+" run "+probe), byFilter},
	} {
		for _, parent := range [][]string{nil, {"env"}} {
			assert.Equal(t, c.want, succeed(t, slices.Concat(asNobody, underRun(t, parent...), []string{c.path})...), "%s under %v", name, parent)
		}
	}
}

func TestChildrenOfAStaticProgramHearNothingFromTheLoader(t *testing.T) {
	t.Parallel()
	parent := program(t, "launch-static")
	for child, want := range map[string]string{"probe": byFilter, "probe-musl": byFilter, "probe-32": noDevice} {
		assert.Equal(t, want, run(t, parent, "keep", program(t, child)), child)
	}
	assert.Equal(t, works, run(t, parent, "keep", program(t, "verbs")))
	assert.Equal(t, works, run(t, parent, "execve", program(t, "verbs")), "with no environment")
}

func TestAnInterceptorCanBeForced(t *testing.T) {
	t.Parallel()
	assert.Equal(t, byFilter, run(t, "--intercept", "seccomp", "env", program(t, "probe")))
	assert.NotContains(t, run(t, "--intercept", "seccomp", "env"), "libgorxe")
	assert.Equal(t, noDevice, run(t, "--intercept", "library", "env", program(t, "probe-static")))
	assert.Equal(t, byLibrary, run(t, "--intercept", "library", gorxe, "run", program(t, "probe")), "nested")

	id := copyOf(t, "/usr/bin/id", 0o755|os.ModeSetuid)
	assert.Equal(t, "0\n", succeed(t, slices.Concat(asNobody, underRun(t, "--intercept", "library", "env", id, "-u"))...))

	cmd := command(t, underRun(t, "--intercept", "ptrace", "true")...)
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, 2, cmd.ProcessState.ExitCode())
	assert.Contains(t, string(output), "auto, library or seccomp")
}

func TestEveryWayToStartAProgram(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"execve", "execvp", "execle", "execlp", "fexecve", "system", "system-threads", "popen", "vfork", "posix_spawn", "spawn-chdir"} {
		assert.Equal(t, byLibrary, run(t, program(t, "launch"), how, program(t, "probe")), how)
		assert.Equal(t, byFilter, run(t, program(t, "launch"), how, program(t, "probe-static")), how)
	}
	// The child has its parent's signal mask, and is found on the default PATH.
	mask := []string{program(t, "launch"), "posix_spawn", "busybox", "grep", "SigBlk", "/proc/self/status"}
	assert.Equal(t, succeed(t, mask...), run(t, mask...))
}

// chrootWith returns a root folder with the system's libraries and the tests' programs, and how to mount them.
func chrootWith(t *testing.T) (root, mount string) {
	root = tempDir(t)
	return root, fmt.Sprintf(`cd %s && mkdir -p usr etc .%s && ln -sf usr/lib usr/lib64 usr/bin . && `+
		`for d in /usr /etc %[2]s; do mount --bind $d .$d; done && `, root, bin)
}

func TestProgramsKeepTheDevice(t *testing.T) {
	t.Parallel()
	verbs, launch := program(t, "verbs"), program(t, "launch")
	program(t, "verbs-plugin")
	inShell := func(script string, unshare ...string) []string {
		return slices.Concat([]string{"unshare"}, unshare, []string{"sh", "-c", script, verbs})
	}
	root, mountRoot := chrootWith(t)
	staticRoot, mountStaticRoot := chrootWith(t)
	for name, argv := range map[string][]string{
		"env -i":                     {"env", "-i", verbs},
		"its own LD_PRELOAD":         {"env", "LD_PRELOAD=libm.so.6", verbs},
		"LD_PRELOAD through eval":    {"sh", "-c", `eval "LD_PRELOAD=$LD_PRELOAD" "$0"`, verbs},
		"LD_PRELOAD through make":    {"make", "-s", "-f", os.DevNull, "--eval", "all: ; LD_PRELOAD=libm.so.6:$(LD_PRELOAD) " + verbs},
		"commands by write":          {"env", "LD_PRELOAD=" + program(t, "no_ioctl"), verbs},
		"ASan":                       {program(t, "verbs-asan")},
		"ASan with its own options":  {"env", "ASAN_OPTIONS=abort_on_error=1", program(t, "verbs-asan")},
		"TSan":                       {"setarch", "-R", program(t, "verbs-tsan")},
		"strace":                     {"strace", "-f", "-o", os.DevNull, verbs},
		"valgrind":                   {"valgrind", "-q", "--undef-value-errors=no", "--error-exitcode=1", verbs},
		"dropped privileges":         append(slices.Clone(asNobody), verbs),
		"dlopen, by RUNPATH":         {launch, "dlopen", "verbs-plugin"},
		"RTLD_DEEPBIND, by RUNPATH":  {launch, "deepbind", "verbs-plugin"},
		"a private /tmp":             inShell(`mount -t tmpfs none /tmp && "$0"`, "--mount"),
		"/tmp made noexec":           inShell(`mount --bind /tmp /tmp && mount -o remount,bind,noexec /tmp && "$0"`, "--mount"),
		"a chroot":                   inShell(mountRoot+`chroot `+root+` sh -c "$0"`, "--mount"),
		"a static program's chroot":  inShell(mountStaticRoot+program(t, "launch-static")+` chroot `+staticRoot+` "$0"`, "--mount"),
		"a PID namespace":            {"unshare", "--pid", "--fork", "--mount-proc", verbs},
		"a user namespace":           {"unshare", "--map-root-user", verbs},
		"a network namespace":        inShell(`mount -t tmpfs none /tmp && "$0"`, "--net", "--mount"),
		"a sandbox that shares none": {"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--tmpfs", "/tmp", "--proc", "/proc", "--dev", "/dev", verbs},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, interceptor := range []string{"auto", "seccomp"} {
				assert.Equal(t, works, succeed(t, slices.Concat([]string{"env", "TMPDIR=/tmp"}, underRun(t, "--intercept", interceptor), argv)...), interceptor)
			}
		})
	}
}

func TestLibraryLoadsWhenTheTemporaryFolderIsNoexec(t *testing.T) {
	t.Parallel()
	tmp := tempDir(t)
	noexec := []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs -o noexec none "$0" && TMPDIR=$0 "$@"`, tmp}
	assert.Equal(t, byLibrary, succeed(t, slices.Concat(noexec, underRun(t, "env", program(t, "probe")))...))
	assert.Equal(t, byFilter, succeed(t, slices.Concat(noexec, underRun(t, asNobody...), []string{program(t, "probe")})...),
		"another user cannot reach the supervisor's copy")
}

func TestAwkwardTemporaryFolderIsPassedOver(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a b", "a:b", "$LIB", strings.Repeat("long", 30)} {
		tmp := filepath.Join(tempDir(t), name)
		require.NoError(t, os.Mkdir(tmp, 0o755))
		assert.Equal(t, byLibrary, succeed(t, append([]string{"env", "TMPDIR=" + tmp}, underRun(t, program(t, "probe"))...)...), name)
	}
}

func TestLibraryIsNotAmongAProgramsDependencies(t *testing.T) {
	t.Parallel()
	list := []string{"sh", "-c", `ldd "$0" | cut -d'(' -f1`, program(t, "verbs")}
	assert.Equal(t, succeed(t, list...), run(t, list...))
}

func TestDebuggerStopsAtItsBreakpoint(t *testing.T) {
	t.Parallel()
	gdb := []string{"gdb", "-nx", "-batch", "-ex", "break main", "-ex", "run", "-ex", "continue"}
	for name, want := range map[string]string{"verbs": works, "probe-static": byFilter} {
		output := run(t, append(slices.Clone(gdb), program(t, name))...)
		assert.Contains(t, output, "Breakpoint 1, main")
		assert.Contains(t, output, want)
	}
}

func TestDaemonKeepsTheDevice(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	succeed(t, "mkfifo", dir+"/go")
	run(t, "sh", "-c", `setsid -f sh -c 'read go <$1/go; "$0" >$1/said' "$@" </dev/null >/dev/null 2>&1`, "sh", program(t, "verbs"), dir)
	require.NoError(t, os.WriteFile(dir+"/go", []byte("\n"), 0))
	assert.Eventually(t, func() bool {
		said, _ := os.ReadFile(dir + "/said")
		return string(said) == works
	}, patience, 10*time.Millisecond)
}

func TestProcessFromOutsideGetsNothing(t *testing.T) {
	t.Parallel()
	cmd := command(t, underRun(t, "sh", "-c", `echo "$LD_PRELOAD"; read done`)...)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var library string
	_, err = fmt.Fscanln(out, &library)
	require.NoError(t, err)

	outside := []string{"env", "LD_PRELOAD=" + library, "env"}
	assert.Equal(t, noDevice, succeed(t, append(outside, program(t, "probe"))...))
	assert.Equal(t, noDevice, succeed(t, append(outside, program(t, "probe-static"))...), "nor a filter that nobody serves")
	in.Close()
	var exit *exec.ExitError
	assert.ErrorAs(t, cmd.Wait(), &exit, "read fails at the end of its input")
}

func TestDeviceFilesAreFoundInEveryWay(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"files", "files-fortify"} {
		assert.Empty(t, run(t, program(t, name)))
		assert.Empty(t, run(t, "--intercept", "seccomp", program(t, name)))
	}
	assert.Equal(t, "1: CA\n", run(t, "sh", "-c", "cd /sys/class/infiniband/rxe0 && cat node_type"))
	assert.Empty(t, run(t, program(t, "files-fortify"), "library"))
	for script, want := range map[string]string{
		"cd /sys/class && cat infiniband/rxe0/node_type":             "1: CA\n",
		"cd /dev/infiniband && stat -c %F uverbs0":                   "character special file\n",
		"stat -f -c %T /sys/class/infiniband/rxe0":                   "sysfs\n",
		"cd -P /sys/class/infiniband/rxe0/../.. && pwd && ls -d net": "/sys/devices/virtual\nnet\n",
		"cat /sys/class/infiniband/../net/lo/type":                   "772\n",
		"find /sys/class/infiniband/ -name rxe0 -type l":             "/sys/class/infiniband/rxe0\n",
	} {
		assert.Equal(t, want, run(t, "sh", "-c", script), script)
	}
}
