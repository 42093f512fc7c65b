//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/intercept"
	"github.com/gorxe/gorxe/internal/provider/intercept/preload"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/transport/errs"
)

// Nested reports whether this process already runs under a supervisor.
func Nested() bool {
	_, err := os.Stat(sysfs.MarkerPath)
	return err == nil || preload.Inherited()
}

// Requirements tries out what a supervisor needs of the host.
func Requirements() []Requirement {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	noFilter := intercept.CheckFilter()
	return []Requirement{
		describeInterceptor(preload.Examine("/usr/bin/env") == preload.Ordinary, noFilter),
		{Name: "seccomp", Provides: "notifications work, and no other listener is in the way" + filterWeakness(kernelRelease()), Err: noFilter,
			Without: "static and Go programs see no device"},
		{Name: "ptrace scope", Provides: "a parent may reach its descendants' memory", Err: checkPtraceScope(strings.TrimSpace(string(scope)), hasPtraceCapability())},
		{Name: "process memory", Provides: "/proc, process_vm_readv and process_vm_writev are available", Err: checkProcessMemory()},
		{Name: "shared memory", Provides: "queues can be shared through memfd_create", Err: checkSharedMemory()},
	}
}

// describeInterceptor says which interceptor the host's own programs get, judging by one that every host has.
func describeInterceptor(glibc bool, noFilter error) Requirement {
	r := Requirement{Name: "front"} // the name that `gorxe doctor --json` was released with
	switch {
	case glibc && noFilter == nil:
		r.Provides = "the preloaded library, since /usr/bin/env loads glibc; the seccomp filter for static and Go programs"
	case glibc:
		r.Provides = "the preloaded library alone, since /usr/bin/env loads glibc and there is no seccomp filter"
	case noFilter == nil:
		r.Provides = "the seccomp filter, since /usr/bin/env does not load glibc; the preloaded library for programs that do"
	default:
		r.Err = errs.WithFix(errors.New("/usr/bin/env does not load glibc, and there is no seccomp filter"), "see the next check")
		r.Without = "only programs that load glibc see a device"
	}
	return r
}

func kernelRelease() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // it cannot fail
	return unix.ByteSliceToString(system.Release[:])
}

func filterWeakness(release string) string {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	if major > 6 || major == 6 && minor >= 18 {
		return ""
	}
	return " (but before Linux 6.18 and its backports, a signal can repeat a trapped call)"
}

func checkPtraceScope(scope string, capable bool) error {
	problem := fmt.Errorf("kernel.yama.ptrace_scope is %s, which keeps gorxe out of its program's memory", scope)
	switch {
	case scope == "2" && !capable:
		return errs.WithFix(problem, "run `sudo sysctl kernel.yama.ptrace_scope=1`")
	case scope == "3":
		return errs.WithFix(problem, "set it to 1 in /etc/sysctl.d and reboot")
	}
	return nil
}

func hasPtraceCapability() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
}

func checkProcessMemory() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errs.WithFix(errors.New("/proc does not show this PID namespace"), "run `mount -t proc proc /proc` inside it")
	}
	_, readErr := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0)
	_, writeErr := unix.ProcessVMWritev(os.Getpid(), nil, nil, 0)
	if readErr != nil || writeErr != nil {
		return errs.WithFix(errors.New("process_vm_readv or process_vm_writev is refused"),
			"allow both in the sandbox's profile (Docker: --cap-add SYS_PTRACE), on a kernel with CONFIG_CROSS_MEMORY_ATTACH")
	}
	return nil
}

func checkSharedMemory() error {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return errs.WithFix(fmt.Errorf("memfd_create: %w", err), "allow it in the sandbox's profile")
	}
	defer unix.Close(fd)
	again, err := process.Reopen(fd, unix.O_RDWR)
	if err != nil {
		return errs.WithFix(fmt.Errorf("opening a file through /proc/self/fd: %w", err), "mount /proc and allow that in the sandbox's profile")
	}
	return unix.Close(again)
}
