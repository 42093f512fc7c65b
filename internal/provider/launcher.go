//go:build linux && (amd64 || arm64)

package provider

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/control"
)

// controlVariable tells a supervisor which descriptor leads to its launcher. The
// launcher sends a byte for each signal that it receives. The supervisor sends
// the program's wait status if it is staying behind; otherwise it just exits
// as the program did.
const controlVariable = "GORXE_RUN_CONTROL"

// Launch runs this executable again, with the same arguments, as the supervisor, and returns
// how the program ended. With ownNetwork, both are in a new network namespace.
func Launch(ownNetwork bool) (Exit, error) {
	signals := catchSignals()
	defer signal.Stop(signals)

	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return 0, fmt.Errorf("starting the supervisor: %w", err)
	}
	// The other end is inherited under its own number, like every descriptor
	// that the user gave us for the program.
	unix.CloseOnExec(ends[0])
	line := os.NewFile(uintptr(ends[0]), "control")
	defer line.Close()
	start := os.StartProcess
	if ownNetwork {
		start = startInNamespace
	}
	supervisor, err := start("/proc/self/exe", append([]string{control.SupervisorName}, os.Args[1:]...), &os.ProcAttr{
		Env:   append(os.Environ(), controlVariable+"="+strconv.Itoa(ends[1])),
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
	})
	unix.Close(ends[1])
	if err != nil {
		return 0, fmt.Errorf("starting the supervisor: %w", err)
	}
	release(unix.Stdin, unix.Stdout)

	go func() {
		for s := range signals {
			_, _ = line.Write([]byte{byte(s.(syscall.Signal))}) // fails once the program has ended
		}
	}()
	var status [4]byte
	if _, err := io.ReadFull(line, status[:]); err == nil {
		return Exit(binary.NativeEndian.Uint32(status[:])), nil
	}
	state, err := supervisor.Wait()
	if err != nil {
		return 0, fmt.Errorf("waiting for the supervisor: %w", err)
	}
	return Exit(state.Sys().(syscall.WaitStatus)), nil
}

// catchSignals catches the signals that are passed on to the program. One that
// is ignored, as under nohup, stays so, and the program inherits that.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, s := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM,
		unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH, unix.SIGCONT,
	} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}
