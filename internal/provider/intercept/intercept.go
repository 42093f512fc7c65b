//go:build linux && (amd64 || arm64)

// Package intercept brings a program's system calls to the supervisor, through one of two interceptors:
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

// Config says which interceptors are wanted, and what they serve.
type Config struct {
	Library, Filter bool
	Dir             string // for the library and its socket
	Rules           []Rule
	Serve           func(*Call)
	DoorbellPage    int          // the descriptor of the doorbell page
	Private         []netip.Addr // the devices' addresses, if they are on a private network
	Watching        bool         // the checker wants to hear of each post and poll
	Explain         func(error)
}

// Interceptors are the library and the filter of one run. Either may be missing.
type Interceptors struct {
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

// Open prepares those of the interceptors that are wanted and that the host allows. One is enough.
func Open(config Config) (*Interceptors, error) {
	i := &Interceptors{config: config}
	if config.Filter {
		i.slots, i.noFilter = probeFilter()
	}
	if i.slots != nil {
		i.compileFilter()
	}
	if !config.Library {
		return i, i.noFilter
	}
	if err := i.openLibrary(); i.filter == nil {
		return i, err
	}
	return i, nil
}

func (i *Interceptors) compileFilter() {
	rules := []seccomp.Rule{{
		Call: unix.SYS_FACCESSAT, When: []seccomp.Condition{seccomp.Equal(2, preload.ProbeMode)}, Action: seccomp.Fail(unix.EREMOTE),
	}}
	for _, r := range i.config.Rules {
		alternatives := [][]seccomp.Condition{r.When}
		if r.OnDevice {
			alternatives = i.slots.hold(r.When)
		}
		for _, conditions := range alternatives {
			rules = append(rules, seccomp.Rule{Call: r.Call, When: conditions, Action: seccomp.Notify})
		}
	}
	// Only the library's filter traps this. The first program makes the call while our thread waits in vfork, where it holds up Go.
	deathSignal := seccomp.Rule{Call: unix.SYS_PRCTL, When: []seccomp.Condition{seccomp.Equal(0, unix.PR_SET_PDEATHSIG)}, Action: seccomp.Notify}
	i.filter = seccomp.Compile(append(rules, deathSignal))
	i.installFilter = sync.OnceValue(func() error {
		listener, err := seccomp.Install(seccomp.Compile(rules))
		if err == nil {
			go i.serveFilter(listener, nil)
		}
		return err
	})
}

func (i *Interceptors) openLibrary() error {
	library, err := preload.Install(i.config.Dir, i.filter, i.config.Private, i.config.Watching)
	if err != nil {
		return err
	}
	i.server = preload.Server{
		DoorbellPage: i.config.DoorbellPage, Explain: i.config.Explain,
		Handle: func(c *preload.Call) { i.config.Serve(&Call{c.Thread, libraryCall{c}, c.Number, c.Args, c.Registers}) },
		Adopt: func(listener int, spawnerLives func() bool) {
			go i.serveFilter(seccomp.NewListener(listener), spawnerLives)
		},
	}
	if err := i.server.Listen(i.config.Dir); err != nil {
		library.Close()
		return err
	}
	i.library = library
	return nil
}

// Library returns nil if that interceptor is missing.
func (i *Interceptors) Library() *preload.Library { return i.library }

// Prepare gives the first program the interceptors that it needs, and returns its environment. The library
// does as much for all later ones. The calling thread may get the filter, for good, and must start the program.
func (i *Interceptors) Prepare(path string) (environment []string, err error) {
	kind := preload.Examine(path)
	environment = os.Environ()
	if i.library != nil && kind != preload.Foreign {
		environment = i.library.AddTo(environment)
	}
	switch {
	case i.library != nil && kind == preload.Ordinary:
	case i.filter != nil:
		err = i.installFilter()
	case i.noFilter != nil:
		i.config.Explain(fmt.Errorf("%s cannot use the preloaded library, so only the programs that it starts may see the device: %w", path, i.noFilter))
	}
	return environment, err
}

// Close takes no more callers.
func (i *Interceptors) Close() {
	i.server.Close()
	if i.library != nil {
		i.library.Close()
	}
}
