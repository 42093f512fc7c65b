//go:build linux && (amd64 || arm64)

package provider

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
	"github.com/gorxe/gorxe/internal/provider/control"
	"github.com/gorxe/gorxe/internal/provider/kernel"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// IsSupervisor reports whether Launch started this process, which must then call Supervise.
func IsSupervisor() bool { return os.Getenv(controlVariable) != "" }

// Supervise runs the program, and returns how it ended once its descendants
// have ended too. If they linger, it lets the launcher return first.
func Supervise(config Config) (Exit, error) {
	launcher, err := strconv.Atoi(os.Getenv(controlVariable))
	if err != nil {
		return 0, fmt.Errorf("%s is for gorxe's own use; unset it", controlVariable)
	}
	os.Unsetenv(controlVariable)
	unix.CloseOnExec(launcher)
	_ = os.WriteFile("/proc/self/comm", []byte(control.SupervisorName), 0) // for ps and top

	family, err := newFamily(os.NewFile(uintptr(launcher), "control"))
	if err != nil {
		return 0, fmt.Errorf("becoming a subreaper: %w; allow prctl in the sandbox's profile", err)
	}
	reserveThreads(len(config.Devices))
	config.Explain = sparingly(config.Explain)
	checker := check.New(config.Findings, config.Timeline)
	k, err := kernel.New(kernel.Config{
		Devices: config.Devices, Private: config.Private, Checker: checker, Calls: config.Calls, Explain: config.Explain,
		Library: config.Intercept != InterceptSeccomp, Filter: config.Intercept != InterceptLibrary,
	})
	if err != nil {
		return 0, err
	}
	defer k.Close()
	defer serveControl(k, &config)()
	family.onInterrupt = sync.OnceFunc(func() { explainInterrupt(k, checker, &config) })
	if family.program, err = startProgram(config.Argv, k.Interceptors); err != nil {
		return 0, err
	}
	closeInherited()

	family.waitForProgram()
	if family.exit.interrupted() {
		family.onInterrupt()
	}
	allEnded := family.waitForDescendants(time.After(stragglerGrace))
	failed := family.exit != 0 || family.interrupted
	if failed && checker.Watching() {
		checker.ExplainFailure(k.Status(true))
	}
	checker.Finish()
	if shortage := process.Shortage(); shortage != nil && family.exit != 0 {
		config.Explain(shortage)
	}
	config.Timeline.End(timeline.Ending{How: family.ending(allEnded), Failed: failed})
	if status := config.Conclude(failed); family.exit == 0 {
		family.exit = exitWith(status)
	}
	if !allEnded {
		config.OnDetach()
		family.detach()
		family.waitForDescendants(nil)
	}
	return family.exit, nil
}

// sparingly passes on the first few distinct errors, since a program may retry for ever.
func sparingly(explain func(error)) func(error) {
	const most = 5
	var mu sync.Mutex
	seen := map[string]bool{}
	return func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if len(seen) < most && !seen[err.Error()] {
			seen[err.Error()] = true
			explain(err)
		}
	}
}

// reserveThreads bounds the threads that run at once, and starts them, with those that wait in system calls.
func reserveThreads(devices int) {
	const waiting = 24
	if most := 6 + 2*devices; runtime.GOMAXPROCS(0) > most {
		runtime.GOMAXPROCS(most)
	}
	process.ReserveThreads(runtime.GOMAXPROCS(0) + waiting)
}
