//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/gorxe/gorxe/internal/provider/intercept"
)

// Exec replaces this process with the program, which then shares the device
// of the supervisor that we are nested under.
func Exec(argv []string) error {
	return execvp(argv, func(path string, argv []string) error { return syscall.Exec(path, argv, os.Environ()) })
}

// startProgram starts the first program, with the interceptors that it needs.
func startProgram(argv []string, interceptors *intercept.Interceptors) (pid int, err error) {
	started := make(chan error)
	go func() {
		// A filter belongs to one thread and its children. So this thread is
		// given up to it, and the rest of the supervisor stays unfiltered.
		runtime.LockOSThread()
		started <- execvp(argv, func(path string, argv []string) error {
			environment, err := interceptors.Prepare(path)
			if err != nil {
				return err
			}
			pid, err = syscall.ForkExec(path, argv, &syscall.ProcAttr{
				Env:   environment,
				Files: []uintptr{0, 1, 2},
				// Nobody would be left to say how it ended, and under the filter it could not even open a file.
				Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
			})
			return err
		})
		select {} // the thread's end would count as the parent's death
	}()
	err = <-started
	return pid, err
}

// execvp finds a program as a shell does, and runs it through execute.
func execvp(argv []string, execute func(path string, argv []string) error) error {
	path, err := exec.LookPath(argv[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		err = execute(path, argv)
	}
	if errors.Is(err, syscall.ENOEXEC) { // a script without a #! line
		err = execute("/bin/sh", append([]string{"sh", path}, argv[1:]...))
	}
	if err == nil {
		return nil
	}
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		err = lookup.Err
	}
	return &StartError{argv[0], errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist), err}
}
