//go:build interop && linux

package lab

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const nobody = 65534

// A Process is a program running on either side of the link. It is killed when its test ends.
type Process struct {
	t      testing.TB
	name   string
	signal func(syscall.Signal) // reaches the program's whole process group

	output, stdout transcript
	done           chan struct{}
	status         int // valid once done is closed
}

// A transcript collects output that another goroutine reads meanwhile.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(b)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Output returns all that the program has printed so far, on both streams.
func (p *Process) Output() string { return p.output.String() }

// Stdout returns its standard output alone. The guest does not keep the streams apart.
func (p *Process) Stdout() string { return p.stdout.String() }

func (p *Process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal signals the program and its children.
func (p *Process) Signal(signal syscall.Signal) {
	if !p.exited() {
		p.signal(signal)
	}
}

// WaitFor waits until the program has printed text.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	Eventually(p.t, p.name+" to print "+text, func() bool { return p.exited() || strings.Contains(p.Output(), text) })
	require.Contains(p.t, p.Output(), text, "%s has exited", p.name)
}

// Wait returns the program's exit status.
func (p *Process) Wait() int { p.t.Helper(); return p.WaitUpTo(Patience) }

// WaitUpTo is Wait for a program that is slow.
func (p *Process) WaitUpTo(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(limit):
		p.t.Fatalf("%s still runs after %v", p.name, limit)
	}
	return p.status
}

// Succeed waits for the program, requires exit status 0 and returns its Output.
func (p *Process) Succeed() string {
	p.t.Helper()
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("%s exited with status %d", p.name, status)
	}
	return p.Output()
}

func (p *Process) kill() {
	p.Signal(syscall.SIGKILL)
	select {
	case <-p.done:
	case <-time.After(Patience):
	}
}

// endWith ties the process to a test, which shows its output on failure.
func (p *Process) endWith(t testing.TB) *Process {
	p.t = t
	t.Cleanup(func() {
		p.kill()
		if output := p.Output(); t.Failed() && output != "" {
			t.Logf("output of %s:\n%s", p.name, output[max(0, len(output)-8000):])
		}
	})
	return p
}

// Start starts a prepared command on this side of the link, in a process group of its own.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{name: strings.Join(cmd.Args, " "), done: make(chan struct{})}
	cmd.Stdout = io.MultiWriter(&p.stdout, &p.output)
	cmd.Stderr = &p.output
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = time.Second
	require.NoError(t, cmd.Start())
	p.signal = func(signal syscall.Signal) { _ = syscall.Kill(-cmd.Process.Pid, signal) }
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
		p.status = cmd.ProcessState.ExitCode()
	}()
	return p.endWith(t)
}

// Host runs a program as root on this side of the link, requires success and returns its standard output.
func Host(t testing.TB, program string, args ...string) string {
	t.Helper()
	p := Start(t, exec.Command(program, args...))
	p.Succeed()
	return p.Stdout()
}

// Unprivileged prepares a command that runs as the user nobody, with no capabilities.
func Unprivileged(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), "HOME=/nonexistent", "TMPDIR=/tmp")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

// StartGorxe starts the gorxe command as the user nobody.
func StartGorxe(t testing.TB, args ...string) *Process {
	t.Helper()
	return Start(t, Unprivileged(Build(t, "cmd/gorxe"), args...))
}
