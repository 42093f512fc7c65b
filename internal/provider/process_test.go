//go:build linux && (amd64 || arm64)

package provider_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

// A shell is a script running under gorxe run, in a process group of its own.
type shell struct {
	*exec.Cmd
	t   *testing.T
	in  io.WriteCloser
	out *bufio.Reader
}

func start(t *testing.T, cmd *exec.Cmd) *shell {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return &shell{cmd, t, in, bufio.NewReader(out)}
}

func (s *shell) expect(line string) {
	s.t.Helper()
	got, _ := s.out.ReadString('\n')
	require.Equal(s.t, line+"\n", got)
}

func (s *shell) status() syscall.WaitStatus {
	_ = s.Wait()
	return s.ProcessState.Sys().(syscall.WaitStatus)
}

func TestArgumentsStreamsAndStatusPassThrough(t *testing.T) {
	t.Parallel()
	extra, err := os.Create(filepath.Join(t.TempDir(), "extra"))
	require.NoError(t, err)
	defer extra.Close()
	// No "--": gorxe's flags end at the program's name.
	cmd := run(t, "sh", "-c", `cat; printf '[%s]' "$@" "$KEPT" "$GORXE_RUN_CONTROL"; echo oops >&2; echo three >&3; exit 42`, "sh", "--stats", "a b", "")
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = strings.NewReader("input"), &stdout, &stderr, []*os.File{extra}
	cmd.Env = append(os.Environ(), "KEPT=yes")
	require.Error(t, cmd.Run())

	assert.Equal(t, 42, cmd.ProcessState.ExitCode())
	assert.Equal(t, "input[--stats][a b][][yes][]", stdout.String())
	assert.Equal(t, "oops\n", stderr.String())
	written, _ := os.ReadFile(extra.Name())
	assert.Equal(t, "three\n", string(written))
}

func TestStreamsEndWhenTheProgramClosesThem(t *testing.T) {
	t.Parallel()
	s := start(t, run(t, "sh", "-c", "exec sleep 600 <&- >&-"))
	_, err := s.out.ReadByte()
	assert.ErrorIs(t, err, io.EOF)
	_, err = s.in.Write(make([]byte, 1<<20))
	assert.ErrorIs(t, err, unix.EPIPE)
	require.NoError(t, s.Process.Signal(unix.SIGTERM))
	assert.Equal(t, unix.SIGTERM, s.status().Signal())
}

func TestTerminalPassesThrough(t *testing.T) {
	t.Parallel()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	defer master.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := run(t, "sh", "-c", `read word </dev/tty; test -t 0 && echo "got $word"; read never`)
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	terminal.Close()
	s := &shell{cmd, t, master, bufio.NewReader(master)}
	fmt.Fprint(master, "hello\n")
	s.expect("hello\r")
	s.expect("got hello\r")
	fmt.Fprint(master, "\x03")
	assert.Equal(t, syscall.SIGINT, s.status().Signal())
}

func TestProgramThatCannotStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/data", nil, 0o644))
	for program, status := range map[string]int{"no-such-program": 127, dir + "/absent": 127, dir + "/data": 126, dir: 126} {
		cmd := run(t, program)
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, status, cmd.ProcessState.ExitCode(), program)
		assert.Contains(t, string(output), program+": ")
	}
}

func TestDeathBySignalIsMirrored(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{unix.SIGTERM, unix.SIGKILL, unix.SIGSEGV, unix.SIGPIPE} {
		s := start(t, run(t, "sh", "-c", fmt.Sprintf("ulimit -c 0; kill -%d $$", signal)))
		assert.Equal(t, signal, s.status().Signal())
	}
}

func TestSignalsArriveOnce(t *testing.T) {
	t.Parallel()
	s := start(t, run(t, "sh", "-c", `trap 'echo usr1' USR1; trap 'echo term; exit 3' TERM; echo ready; while :; do read line; done`))
	s.expect("ready")
	require.NoError(t, unix.Kill(s.Process.Pid, unix.SIGUSR1))
	s.expect("usr1")
	require.NoError(t, unix.Kill(-s.Process.Pid, unix.SIGUSR1)) // as a terminal would
	s.expect("usr1")
	time.Sleep(300 * time.Millisecond) // time for a second copy to show
	require.NoError(t, unix.Kill(s.Process.Pid, unix.SIGTERM))
	s.expect("term")
	assert.Equal(t, 3, s.status().ExitStatus())
}

func TestGorxeStopsAndGoesOnWithTheProgram(t *testing.T) {
	t.Parallel()
	s := start(t, run(t, "sh", "-c", `echo $$; for i in 1 2 3; do kill -STOP $$; echo on; read line; done; kill -STOP $$`))
	var program int
	_, err := fmt.Fscanln(s.out, &program)
	require.NoError(t, err)
	awaitStop := func() {
		var status unix.WaitStatus
		_, err := unix.Wait4(s.Process.Pid, &status, unix.WUNTRACED, nil)
		require.NoError(t, err)
		require.Equal(t, unix.SIGSTOP, status.StopSignal())
	}
	for _, woken := range []int{-s.Process.Pid, s.Process.Pid, program} { // as by fg, and by kill
		awaitStop()
		require.NoError(t, unix.Kill(woken, unix.SIGCONT))
		s.expect("on")
		require.Eventually(t, func() bool { return !process.Thread(s.Process.Pid).Stopped() }, patience, time.Millisecond)
		time.Sleep(300 * time.Millisecond) // time for a second copy, which must not undo the next stop
		fmt.Fprintln(s.in)
	}
	awaitStop()
	require.NoError(t, unix.Kill(program, unix.SIGKILL))
	assert.Equal(t, unix.SIGKILL, s.status().Signal())
}

func TestIgnoredHangupStaysIgnored(t *testing.T) {
	t.Parallel()
	output, err := command(t, "sh", "-c", `trap '' HUP; exec "$0" run --addr "$1" sh -c 'kill -HUP $$; echo alive'`,
		gorxe, testnet.Addr(t).String()).CombinedOutput()
	require.NoError(t, err)
	assert.Equal(t, "alive\n", string(output))
}

func requireFreed(t *testing.T, addr netip.Addr, tmp string) {
	t.Helper()
	require.Eventually(t, func() bool {
		socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, packet.Port)))
		left, _ := os.ReadDir(tmp)
		return err == nil && socket.Close() == nil && len(left) == 0
	}, patience, 10*time.Millisecond, "the address or the temporary files are still held")
}

func TestKillingGorxeKillsTheProgram(t *testing.T) {
	t.Parallel()
	addr, tmp := testnet.Addr(t), t.TempDir()
	s := start(t, command(t, "env", "TMPDIR="+tmp, gorxe, "run", "--addr", addr.String(), "sh", "-c", "echo ready; exec sleep 600"))
	s.expect("ready")
	require.NoError(t, s.Process.Kill())
	requireFreed(t, addr, tmp)
	_ = s.Wait()
}

func TestDaemonKeepsTheDeviceAfterGorxeReturns(t *testing.T) {
	t.Parallel()
	addr, tmp, dir := testnet.Addr(t), t.TempDir(), t.TempDir()
	require.NoError(t, unix.Mkfifo(dir+"/go", 0o600))
	script := `(read go <go; cat ` + sysfs.MarkerPath + ` >seen) </dev/null >/dev/null 2>&1 & echo started; exit 5`
	cmd := command(t, gorxe, "run", "--addr", addr.String(), "sh", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+tmp)
	output, _ := cmd.CombinedOutput() // returns only if nobody holds the streams
	assert.Equal(t, "started\n", string(output))
	require.Equal(t, 5, cmd.ProcessState.ExitCode())

	require.NoError(t, os.WriteFile(dir+"/go", []byte("\n"), 0))
	require.Eventually(t, func() bool {
		seen, _ := os.ReadFile(dir + "/seen")
		return string(seen) == addr.String()+"\n"
	}, patience, 10*time.Millisecond)
	requireFreed(t, addr, tmp)
}

func TestNestedRunSharesTheDevice(t *testing.T) {
	t.Parallel()
	addr := testnet.Addr(t).String()
	output, err := command(t, gorxe, "run", "--addr", addr, gorxe, "run", "cat", sysfs.MarkerPath).CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, addr+"\n", string(output))

	cmd := run(t, gorxe, "run", "--stats", "true")
	output, _ = cmd.CombinedOutput()
	assert.Equal(t, 2, cmd.ProcessState.ExitCode())
	assert.Contains(t, string(output), "outer")
}

func TestUnfitHostIsReportedBeforeTheProgramStarts(t *testing.T) {
	t.Parallel()
	cmd := command(t, "sh", "-c", `ulimit -n 40; exec "$0" run --intercept seccomp --addr "$1" echo started`, gorxe, testnet.Addr(t).String())
	output, _ := cmd.CombinedOutput()
	assert.Equal(t, 125, cmd.ProcessState.ExitCode())
	assert.Contains(t, string(output), "ulimit -Hn")
	assert.NotContains(t, string(output), "started")
}

func TestDeviceWorksUnderLowLimits(t *testing.T) {
	t.Parallel()
	for _, limits := range []string{"ulimit -n 256", "ulimit -Sn 256", "ulimit -f 100000"} {
		cmd := command(t, "sh", "-c", limits+`; exec "$0" run --addr "$1" "$2" -test.run '^TestWrite$'`, gorxe, testnet.Addr(t).String(), os.Args[0])
		cmd.Env = append(os.Environ(), insideVariable+"=yes")
		output, err := cmd.CombinedOutput()
		assert.NoError(t, err, "%s:\n%s", limits, output)
	}
}

func TestDiscovery(t *testing.T) {
	if !inside(t) {
		return
	}
	devices, err := os.ReadDir("/sys/class/infiniband")
	require.NoError(t, err)
	require.Len(t, devices, 1)
	assert.Equal(t, "rxe0", devices[0].Name())
	for _, index := range []string{"0", "1"} {
		gid, err := os.ReadFile("/sys/class//infiniband/rxe0/ports/1/gids/" + index)
		require.NoError(t, err)
		assert.Equal(t, deviceAddr(t), netip.MustParseAddr(strings.TrimSpace(string(gid))).Unmap())
	}
	_, err = os.Stat("/sys/class/infiniband/rxe1")
	assert.ErrorIs(t, err, unix.ENOENT)
	_, err = os.OpenFile("/sys/class/infiniband/rxe0/node_guid", os.O_WRONLY, 0)
	assert.ErrorIs(t, err, unix.EACCES)
	assert.NoError(t, unix.Access(verbsPath, unix.R_OK|unix.W_OK))

	var byPath, byFD unix.Stat_t
	var extended unix.Statx_t
	fd := open(t, verbsPath)
	require.NoError(t, unix.Stat(verbsPath, &byPath))
	duplicate, err := unix.Dup(fd)
	require.NoError(t, err)
	require.NoError(t, unix.Fstat(duplicate, &byFD))
	require.NoError(t, unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &extended))
	assert.Equal(t, byPath, byFD)
	assert.EqualValues(t, unix.S_IFCHR, byFD.Mode&unix.S_IFMT)
	assert.Equal(t, []uint32{231, 192}, []uint32{extended.Rdev_major, extended.Rdev_minor})
}

func TestOrdinaryFilesInTheReservedRangeAreLeftAlone(t *testing.T) {
	if !inside(t) {
		return
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, unix.Dup3(int(file.Fd()), 1023, 0))
	assert.Equal(t, 1022, open(t, sysfs.CMPath))
	_, err = unix.Write(1023, []byte("12345"))
	require.NoError(t, err)
	var st unix.Stat_t
	require.NoError(t, unix.Fstat(1023, &st))
	assert.EqualValues(t, 5, st.Size)
}

func TestChannelsOutnumberTheLowSlots(t *testing.T) {
	if !inside(t) {
		return
	}
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	for range 128 {
		assert.Less(t, openCM(t).fd, 1024)
	}
	if limit.Max < 2048 {
		t.Skip("the hard limit on open files leaves no other slots")
	}
	c := openCM(t)
	assert.Greater(t, c.fd, 1024)
	c.createID()
}
