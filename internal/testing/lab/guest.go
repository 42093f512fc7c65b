//go:build interop && linux

package lab

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/agent"
)

const shellPort = 2323 // the guest gives each connection here a shell

// supervisor runs a command in a process group of its own. Each line that it
// then reads is a signal to pass on, and the end of its input kills the group,
// so nothing outlives a test run that crashed. A NUL and the exit status come last.
const supervisor = `setsid env --default-signal bash -c %s </dev/null 2>&1 & pid=$!; ` +
	`{ while read -r signal; do kill -$signal -- -$pid $pid; done; kill -KILL -- -$pid $pid; } <&0 >/dev/null 2>&1 & relay=$!; ` +
	`wait $pid 2>/dev/null; status=$?; kill -KILL $relay; printf '\0%%d\n' $status; exit` + "\n"

func startGuest(command string) (*Process, error) {
	conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(GuestIPv4, shellPort).String(), Patience)
	if err != nil {
		return nil, fmt.Errorf("the guest does not answer: %w", err)
	}
	fmt.Fprintf(conn, supervisor, "'"+strings.ReplaceAll(command, "'", `'\''`)+"'")
	p := &Process{name: "guest: " + command, done: make(chan struct{}), status: -1}
	p.signal = func(signal syscall.Signal) { fmt.Fprintln(conn, int(signal)) }
	go func() {
		defer close(p.done)
		defer conn.Close()
		for r := bufio.NewReader(conn); ; {
			line, err := r.ReadBytes('\n')
			text, status, ended := bytes.Cut(line, []byte{0})
			_, _ = p.output.Write(text)
			_, _ = p.stdout.Write(text)
			if code, err := strconv.Atoi(string(bytes.TrimSpace(status))); ended && err == nil {
				p.status = code
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return p, nil
}

// StartGuest starts a shell command in the guest; format and args are as for fmt.Sprintf.
// A C program buffers its output there: to see it early, run it with `stdbuf -oL`.
func StartGuest(t testing.TB, format string, args ...any) *Process {
	t.Helper()
	p, err := startGuest(fmt.Sprintf(format, args...))
	require.NoError(t, err)
	return p.endWith(t)
}

// Guest runs a shell command in the guest, requires success and returns its output.
func Guest(t testing.TB, format string, args ...any) string {
	t.Helper()
	return StartGuest(t, format, args...).Succeed()
}

// WaitGuestListening waits until a TCP port listens in the guest, without connecting to it.
func WaitGuestListening(t testing.TB, port int) {
	t.Helper()
	Guest(t, `until [[ $(</proc/net/tcp)$(</proc/net/tcp6) =~ :%04X\ 0+:0000\ 0A ]]; do sleep 0.05; done`, port)
}

// GuestGID returns the index of one of the guest's addresses, for the -g of stock tools.
func GuestGID(t testing.TB, addr netip.Addr) int { return gidIndex(t, "rxe0", addr) }

func gidIndex(t testing.TB, device string, addr netip.Addr) int {
	t.Helper()
	table := Guest(t, `for i in {0..7}; do read -r gid </sys/class/infiniband/%s/ports/1/gids/$i; echo $gid; done`, device)
	index := slices.IndexFunc(strings.Fields(table), func(gid string) bool { return netip.MustParseAddr(gid).Unmap() == addr })
	require.NotEqual(t, -1, index, "%s has no GID for %v", device, addr)
	return index
}

// Netem impairs all that the guest sends, as in Netem(t, "loss 5%"), until the
// test ends or restore is called.
func Netem(t testing.TB, impairment string) (restore func()) {
	t.Helper()
	Guest(t, "tc qdisc replace dev %s root netem limit 100000 %s", GuestLink, impairment)
	active := true
	restore = func() {
		if active {
			active = false
			Guest(t, "tc qdisc del dev %s root", GuestLink)
		}
	}
	t.Cleanup(restore)
	return restore
}

var guestAgent struct {
	process        *Process
	address, token string
}

// AgentAddress returns the HOST:PORT and the token of gorxe-agent in the guest, which it starts on first use.
func AgentAddress(t testing.TB) (address, token string) {
	t.Helper()
	if a := &guestAgent; a.process == nil || a.process.exited() {
		program, err := os.ReadFile(Build(t, "cmd/gorxe-agent", "agent"))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(ShareDir(), "gorxe-agent"), program, 0o755))
		a.address = netip.AddrPortFrom(GuestIPv4, uint16(Port())).String()
		a.token = rand.Text()
		// A copy in the guest's own memory pages in much faster than the shared one.
		a.process, err = startGuest(fmt.Sprintf("cp -f /share/gorxe-agent /tmp/ && exec /tmp/gorxe-agent --listen %s --token %s", a.address, a.token))
		require.NoError(t, err)
		a.process.t = t
		a.process.WaitFor("listening on")
	}
	return guestAgent.address, guestAgent.token
}

// Agent opens a session on the guest's kernel rxe, which ends with the test.
func Agent(t testing.TB) agent.Verbs {
	t.Helper()
	address, token := AgentAddress(t)
	client, err := agent.Dial(context.Background(), address, token, 30*time.Second)
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := client.Close(); err != nil {
			t.Errorf("closing the agent's session: %v\nit printed:\n%s", err, guestAgent.process.Output())
		}
	})
	return client
}

func stopAgent() {
	if guestAgent.process != nil {
		guestAgent.process.kill()
	}
}
