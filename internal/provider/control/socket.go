//go:build linux && (amd64 || arm64)

package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/process"
)

// The supervisor keeps a descriptor of its socket's file, and a client connects to that through /proc.
// So it needs nothing but a process ID, whatever TMPDIR and the mount and network namespaces are.
const socketName = "steer"

// Listen serves requests at a socket in dir, until stop is called.
func Listen(dir string, h Handler) (stop func(), err error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		_ = c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }) // bind gives the file this mode
		return err
	}}
	path := filepath.Join(dir, socketName)
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	pointer, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	go func() {
		for {
			switch conn, err := listener.Accept(); {
			case err == nil:
				go h.serve(conn)
			case errors.Is(err, net.ErrClosed):
				return
			default:
				time.Sleep(100 * time.Millisecond) // until a descriptor is free
			}
		}
	}()
	return func() {
		unix.Close(pointer)
		listener.Close()
	}, nil
}

// dial waits a little for a run that is starting, since `gorxe run ... & gorxe status $!` comes early.
func dial(pid int) (conn net.Conn, err error) {
	deadline := time.Now().Add(2 * time.Second)
	for {
		conn, err = dialNow(pid)
		starting := pid != 0 && process.Thread(pid).Name() != "" && errors.Is(err, ErrNoRun)
		if !starting || time.Now().After(deadline) {
			return conn, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func dialNow(pid int) (net.Conn, error) {
	supervisor := supervisorOf(pid)
	switch {
	case supervisor == 0 && pid == 0:
		return nil, fmt.Errorf("%w: this is not inside one, so give its process ID%s", ErrNoRun, listRuns())
	case supervisor == 0:
		return nil, fmt.Errorf("%w: %d is not the process ID of a gorxe run, nor of a process in one%s", ErrNoRun, pid, listRuns())
	}
	folder := fmt.Sprintf("/proc/%d/fd/", supervisor)
	open, err := os.ReadDir(folder)
	for _, fd := range open {
		target, linkErr := os.Readlink(folder + fd.Name())
		if errors.Is(linkErr, fs.ErrPermission) {
			err = linkErr
		}
		if info, _ := os.Stat(folder + fd.Name()); info != nil && info.Mode().Type() == fs.ModeSocket && filepath.IsAbs(target) {
			return net.Dial("unix", folder+fd.Name())
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, errors.New("permission denied: only the run's own user and root may ask it")
	}
	return nil, fmt.Errorf("%w: it is still starting, or has ended, or is of an older gorxe", ErrNoRun)
}

// supervisorOf looks among the ancestors of a process. Failing that, it follows a line of
// only children, which leads through `timeout` or `sudo` to a launcher and its supervisor.
func supervisorOf(pid int) int {
	start := pid
	if pid == 0 {
		start = os.Getpid()
	}
	for p := start; p != 0; p = process.Thread(p).Parent() {
		if process.Thread(p).Name() == SupervisorName {
			return p
		}
	}
	if pid == 0 {
		return 0
	}
	children := map[int][]int{}
	for _, p := range process.All() {
		parent := process.Thread(p).Parent()
		children[parent] = append(children[parent], p)
	}
	for len(children[pid]) == 1 {
		pid = children[pid][0]
		if process.Thread(pid).Name() == SupervisorName {
			return pid
		}
	}
	return 0
}

func listRuns() string {
	var runs []string
	for _, p := range process.All() {
		if process.Thread(p).Name() == SupervisorName {
			runs = append(runs, fmt.Sprint(p))
		}
	}
	if len(runs) == 0 {
		return "; no run is going on"
	}
	return "; the runs going on have the supervisors " + strings.Join(runs, ", ")
}
