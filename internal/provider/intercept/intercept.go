//go:build linux && (amd64 || arm64)

// Package intercept brings a program's system calls to the supervisor, through one of two fronts:
// the library of package preload, or, for programs that go past the C library, the filter of
// package seccomp. A Call looks the same from either.
//
// Its tests run real programs. They need root and the build tag "programs"; .ci/steps/run runs them.
package intercept

import (
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/intercept/preload"
	"github.com/gorxe/gorxe/internal/provider/intercept/seccomp"
)

// A Rule is one case in which the filter hands a call over. The library has tests of its own.
type Rule struct {
	Call     int
	When     []seccomp.Condition
	OnDevice bool // the first argument must also be a descriptor from AddDevice
}

// Config says which fronts are wanted, and what they serve.
type Config struct {
	Library, Filter bool
	Dir             string // for the library and its socket
	Rules           []Rule
	Serve           func(*Call)
	Board           int          // the descriptor of the doorbell board
	Private         []netip.Addr // the devices' addresses, if they are on a private network
	Watching        bool         // the checker wants to hear of each post and poll
	Explain         func(error)
}

// Fronts are the ways to one supervisor. Either may be missing.
type Fronts struct {
	config        Config
	library       *preload.Library
	server        preload.Server
	filter        []unix.SockFilter
	slots         *slots
	noFilter      error // why there is none, although it was wanted
	installFilter func() error
}

// CheckFilter says why the filter cannot be had, if it cannot.
func CheckFilter() error {
	_, err := probeFilter()
	return err
}

func probeFilter() (*slots, error) {
	if err := seccomp.Probe(); err != nil {
		return nil, err
	}
	return reserveSlots()
}

// Open prepares those of the fronts that are wanted and that the host allows. One is enough.
func Open(config Config) (*Fronts, error) {
	f := &Fronts{config: config}
	if config.Filter {
		f.slots, f.noFilter = probeFilter()
	}
	if f.slots != nil {
		f.compileFilter()
	}
	if !config.Library {
		return f, f.noFilter
	}
	if err := f.openLibrary(); f.filter == nil {
		return f, err
	}
	return f, nil
}

func (f *Fronts) compileFilter() {
	rules := []seccomp.Rule{{
		Call: unix.SYS_FACCESSAT, When: []seccomp.Condition{seccomp.Equal(2, preload.ProbeMode)}, Action: seccomp.Fail(unix.EREMOTE),
	}}
	for _, r := range f.config.Rules {
		alternatives := [][]seccomp.Condition{r.When}
		if r.OnDevice {
			alternatives = f.slots.hold(r.When)
		}
		for _, conditions := range alternatives {
			rules = append(rules, seccomp.Rule{Call: r.Call, When: conditions, Action: seccomp.Notify})
		}
	}
	// Only the library's filter traps this. The first program makes the call while our thread waits in vfork, where it holds up Go.
	deathSignal := seccomp.Rule{Call: unix.SYS_PRCTL, When: []seccomp.Condition{seccomp.Equal(0, unix.PR_SET_PDEATHSIG)}, Action: seccomp.Notify}
	f.filter = seccomp.Compile(append(rules, deathSignal))
	f.installFilter = sync.OnceValue(func() error {
		listener, err := seccomp.Install(seccomp.Compile(rules))
		if err == nil {
			go f.serveFilter(listener, nil)
		}
		return err
	})
}

func (f *Fronts) openLibrary() error {
	library, err := preload.Install(f.config.Dir, f.filter, f.config.Private, f.config.Watching)
	if err != nil {
		return err
	}
	f.server = preload.Server{
		Board: f.config.Board, Explain: f.config.Explain,
		Handle: func(c *preload.Call) { f.config.Serve(&Call{c.Thread, libraryFront{c}, c.Number, c.Args, c.Registers}) },
		Adopt:  func(listener int, passing func() bool) { go f.serveFilter(seccomp.NewListener(listener), passing) },
	}
	if err := f.server.Listen(f.config.Dir); err != nil {
		library.Close()
		return err
	}
	f.library = library
	return nil
}

// Library returns nil if that front is missing.
func (f *Fronts) Library() *preload.Library { return f.library }

// Prepare puts the first program behind the fronts that it needs, and returns its environment. The library
// does as much for all later ones. The calling thread may get the filter, for good, and must start the program.
func (f *Fronts) Prepare(path string) (environment []string, err error) {
	kind := preload.Examine(path)
	environment = os.Environ()
	if f.library != nil && kind != preload.Foreign {
		environment = f.library.AddTo(environment)
	}
	switch {
	case f.library != nil && kind == preload.Ordinary:
	case f.filter != nil:
		err = f.installFilter()
	case f.noFilter != nil:
		f.config.Explain(fmt.Errorf("%s cannot use the preloaded library, so only the programs that it starts may see the device: %w", path, f.noFilter))
	}
	return environment, err
}

// Close takes no more callers.
func (f *Fronts) Close() {
	f.server.Close()
	if f.library != nil {
		f.library.Close()
	}
}
