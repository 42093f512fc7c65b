//go:build linux && (amd64 || arm64)

// Package seccomp hands chosen system calls of a process tree to a
// supervisor, which answers them in the kernel's place. See seccomp_unotify(2).
package seccomp

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// A Rule applies an action to one system call when all its conditions hold.
// The first rule that matches decides; a call that matches none is allowed.
type Rule struct {
	Call   int
	When   []Condition
	Action Action
}

// An Action is the fate of a system call.
type Action uint32

// Notify suspends the caller until the supervisor answers.
const Notify Action = unix.SECCOMP_RET_USER_NOTIF

// Fail refuses the call without involving the supervisor.
func Fail(errno unix.Errno) Action { return unix.SECCOMP_RET_ERRNO | Action(errno) }

// A Condition tests the low 32 bits of one argument.
type Condition struct {
	arg    int
	jump   uint16
	value  uint32
	negate bool
}

// Equal holds if argument arg is value.
func Equal(arg int, value uint32) Condition { return Condition{arg, unix.BPF_JEQ, value, false} }

// AtLeast holds if argument arg, taken as unsigned, is value or more.
func AtLeast(arg int, value uint32) Condition { return Condition{arg, unix.BPF_JGE, value, false} }

// Below is the opposite of AtLeast.
func Below(arg int, value uint32) Condition { return Condition{arg, unix.BPF_JGE, value, true} }

// Offsets in struct seccomp_data, on a little-endian machine.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArgs = 16
)

// Compile returns the BPF program for rules.
func Compile(rules []Rule) []unix.SockFilter {
	load := func(offset int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)}
	}
	finish := func(a Action) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: uint32(a)} }
	skipUnless := func(c Condition, skip int) unix.SockFilter {
		if c.negate {
			return unix.SockFilter{Code: unix.BPF_JMP | c.jump, K: c.value, Jt: uint8(skip)}
		}
		return unix.SockFilter{Code: unix.BPF_JMP | c.jump, K: c.value, Jf: uint8(skip)}
	}

	// A 32-bit program numbers its calls differently, and is left alone.
	arch := uint32(unix.AUDIT_ARCH_X86_64)
	if runtime.GOARCH == "arm64" {
		arch = unix.AUDIT_ARCH_AARCH64
	}
	program := []unix.SockFilter{
		load(offsetArch),
		skipUnless(Condition{jump: unix.BPF_JEQ, value: arch, negate: true}, 1),
		finish(unix.SECCOMP_RET_ALLOW),
	}
	for _, rule := range rules {
		left := 2*len(rule.When) + 1
		program = append(program, load(offsetCall), skipUnless(Equal(0, uint32(rule.Call)), left))
		for _, c := range rule.When {
			left -= 2
			program = append(program, load(offsetArgs+8*c.arg), skipUnless(c, left))
		}
		program = append(program, finish(rule.Action))
	}
	return append(program, finish(unix.SECCOMP_RET_ALLOW))
}
