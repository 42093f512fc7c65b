//go:build linux && (amd64 || arm64)

package provider

import (
	"encoding/binary"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/process"
)

const (
	// echoWindow is how far apart the launcher's and the supervisor's copies of
	// one signal may arrive.
	echoWindow = 100 * time.Millisecond
	// stragglerGrace is how long descendants may outlive the program before
	// they are taken for daemons.
	stragglerGrace = 200 * time.Millisecond
)

// A family is the program and its descendants, as the supervisor looks after them.
type family struct {
	launcher     *os.File
	launcherPID  int
	program      int            // 0 once it has ended
	exit         Exit           // how it ended
	stoppedBy    syscall.Signal // while it is stopped
	wokeLauncher bool           // so the SIGCONT that it relays is our own
	interrupted  bool           // by SIGINT or SIGTERM, which the program may have handled
	onInterrupt  func()
	children     chan os.Signal // SIGCHLD
	signals      chan os.Signal // those that reach the supervisor itself
}

// newFamily prepares the supervisor to be a parent.
func newFamily(launcher *os.File) (*family, error) {
	f := &family{launcher: launcher, launcherPID: os.Getppid(), children: make(chan os.Signal, 1), signals: catchSignals()}
	signal.Notify(f.children, unix.SIGCHLD)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed standard error must not end us
	// Orphans become our children, so that we know when the last has gone.
	// Yama, too, lets us into the memory of descendants only.
	return f, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// waitForProgram passes the launcher's signals on until the program ends.
func (f *family) waitForProgram() {
	// The terminal and `kill -- -PGID` signal all three processes at once, and
	// the program must not get such a signal twice. Go does not say who sent a
	// signal, so the launcher's is held back to see whether we get it too.
	type relayed struct {
		signal syscall.Signal
		at     time.Time
	}
	due := make(chan relayed, 64)
	go func() {
		for number := make([]byte, 1); ; {
			if _, err := f.launcher.Read(number); err != nil {
				due <- relayed{unix.SIGKILL, time.Now()} // only that ends the launcher first
				return
			}
			r := relayed{syscall.Signal(number[0]), time.Now()}
			time.AfterFunc(echoWindow, func() { due <- r })
		}
	}()
	for len(f.signals) > 0 {
		<-f.signals // it came before the program did
	}
	lastSeen := map[os.Signal]time.Time{}
	settled := time.NewTimer(echoWindow)
	for f.reap(); f.program != 0; {
		select {
		case <-f.children:
			f.reap()
			settled.Reset(echoWindow)
		case <-settled.C:
			f.reap()
			f.mirrorStop()
		case s := <-f.signals:
			lastSeen[s] = time.Now()
			f.noteSignal(s)
		case r := <-due:
			f.noteSignal(r.signal)
			group, _ := unix.Getpgid(f.program)
			if r.signal == unix.SIGCONT && f.wokeLauncher {
				f.wokeLauncher = false
			} else if group != unix.Getpgrp() || r.at.Sub(lastSeen[r.signal]) > echoWindow {
				_ = unix.Kill(f.program, r.signal) // it is ours and unreaped
			}
		}
	}
	f.mirrorStop()
}

// mirrorStop keeps the launcher stopped for as long as the program is, since a shell waits for the launcher.
// It is called a while after each change, by when a signal to the whole group has reached us too.
func (f *family) mirrorStop() {
	switch launcherStopped := process.Thread(f.launcherPID).Stopped(); {
	case os.Getppid() != f.launcherPID: // it has been killed
	case f.stoppedBy != 0 && !launcherStopped:
		_ = unix.Kill(f.launcherPID, f.stoppedBy)
	case f.stoppedBy == 0 && launcherStopped:
		f.wokeLauncher = true
		_ = unix.Kill(f.launcherPID, unix.SIGCONT)
	}
}

func (f *family) noteSignal(s os.Signal) {
	if s == unix.SIGINT || s == unix.SIGTERM {
		f.interrupted = true
		f.onInterrupt()
	}
}

// ending says how the run ended.
func (f *family) ending(allEnded bool) string {
	text := "The program " + f.exit.describe() + "."
	if f.interrupted {
		text = "The run was interrupted, and the program " + f.exit.describe() + "."
	}
	if !allEnded {
		text += " It left processes running."
	}
	return text
}

// waitForDescendants reports whether they all ended before the deadline, which may be nil.
func (f *family) waitForDescendants(deadline <-chan time.Time) bool {
	for f.reap() {
		select {
		case <-f.children:
		case <-deadline:
			return false
		}
	}
	return true
}

// reap collects the children that have ended, and reports whether any is left.
func (f *family) reap() bool {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL|unix.WUNTRACED|unix.WCONTINUED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return false
		case pid == 0:
			return true
		case pid != f.program:
		case status.Stopped():
			f.stoppedBy = status.StopSignal()
		case status.Continued():
			f.stoppedBy = 0
		default:
			f.program = 0
			f.stoppedBy = 0
			f.exit = Exit(status)
		}
	}
}

// detach lets go of the terminal, the standard streams and the launcher, so that
// whoever waits on those does not wait for a daemon.
func (f *family) detach() {
	_, _ = unix.Setsid()
	_ = unix.Chdir("/")
	release(unix.Stderr)
	_, _ = f.launcher.Write(binary.NativeEndian.AppendUint32(nil, uint32(f.exit)))
}

// release lets go of standard streams, so that their other ends see when the program does.
func release(streams ...int) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	for _, fd := range streams {
		_ = unix.Dup3(null, fd, 0)
	}
}

// closeInherited closes our copies of the descriptors that were meant
// for the program. Everything that we opened ourselves is close-on-exec.
func closeInherited() {
	release(unix.Stdin, unix.Stdout)
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}
