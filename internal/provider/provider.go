// Package provider runs unmodified libibverbs and librdmacm programs on a
// gorxe device, by playing the kernel's part for them.
//
// Three processes take part:
//
//	launcher     what the user started: it relays signals, and ends as the program ends
//	supervisor   its child: it owns the device and answers the program's system calls
//	program      the supervisor's child
//
// The first two are separate because a descendant that outlives the program
// still needs the supervisor, while the user is waiting for the launcher.
//
// This package looks after those processes. Package intercept brings the program's calls to the
// supervisor, kernel answers them, and check explains failures and finds mistakes. They share abi
// (the kernel's structures), queue (the rings in shared memory) and process (what /proc tells).
package provider

import (
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/timeline"
)

// MaxDevices is the most devices that one run can have.
const MaxDevices = 16

// Config says what to run, and on what.
type Config struct {
	Argv []string
	// Devices become rxe0, rxe1 and so on. There are from one to MaxDevices.
	Devices []*engine.Device
	// Private says that the devices are on a network of their own, and not on the host's.
	Private   bool
	Intercept Intercept
	// Calls has the calls that are to fail, and AddFaults is given the values of `gorxe fault`.
	Calls     *callfault.Set
	AddFaults func(values []string) error
	// Explain is told what the program cannot find out for itself, such as why it cannot see the device.
	Explain func(error)
	// Findings gets the reason for each failure, and more if it is checking. Timeline may be nil.
	Findings *finding.Log
	Timeline *timeline.Timeline
	// Conclude is told, once the program has ended, whether it failed or was interrupted. It
	// returns the exit status to give if the program's own is 0.
	Conclude func(failed bool) (status int)
	// OnDetach is called, if descendants outlive the program, just before the standard streams are let go.
	OnDetach func()
}

// Intercept chooses how a program's calls reach the supervisor.
type Intercept string

// The choices.
const (
	InterceptAuto    Intercept = "auto" // the library, and the filter for what that cannot serve
	InterceptLibrary Intercept = "library"
	InterceptSeccomp Intercept = "seccomp"
)

// A StartError says that the program could not be started.
type StartError struct {
	Program  string
	NotFound bool // otherwise it exists but cannot be run
	Err      error
}

func (e *StartError) Error() string {
	if e.NotFound {
		return e.Program + ": program not found; install it, or give its path"
	}
	return e.Program + ": " + e.Err.Error()
}

func (e *StartError) Unwrap() error { return e.Err }

// A Requirement is something that the host must allow.
type Requirement struct {
	Name     string
	Provides string // what it means when it is met
	Err      error  // what is lacking and how to fix it, or nil
	// Without, if it is set, says what is lost when the requirement is not met. gorxe run still works.
	Without string
}

// CheckHost returns the first requirement that the host does not meet.
func CheckHost() error {
	for _, r := range Requirements() {
		if r.Err != nil && r.Without == "" {
			return r.Err
		}
	}
	return nil
}
