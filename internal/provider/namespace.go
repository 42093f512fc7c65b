//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
)

// A private network namespace holds the supervisor as well as the program, or else
// the library would take the program to be out of its reach. Making one takes two steps:
//  1. startInNamespace starts the supervisor in it, with a user namespace too if that is the only way.
//  2. PrepareNamespace, in the supervisor, brings up its loopback interface with the devices' addresses, and gives back the right to do so.

// namespaceVariable tells a supervisor that it has step 2 to do, and how it got there.
const (
	namespaceVariable = "GORXE_RUN_NAMESPACE"
	byPrivilege       = "net"
	byUserNamespace   = "user"
)

const namespaceFix = "use --private, which needs none, or allow user namespaces: see the sysctls user.max_user_namespaces, " +
	"kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, and a container's seccomp profile"

// startInNamespace is os.StartProcess in a new network namespace. The process keeps its user and group IDs.
func startInNamespace(name string, argv []string, attr *os.ProcAttr) (*os.Process, error) {
	start := func(way string, sys *syscall.SysProcAttr) (*os.Process, error) {
		return os.StartProcess(name, argv, &os.ProcAttr{Env: append(attr.Env, namespaceVariable+"="+way), Files: attr.Files, Sys: sys})
	}
	process, err := start(byPrivilege, &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET})
	if errors.Is(err, unix.EPERM) {
		process, err = start(byUserNamespace, &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("the host refuses a network namespace (%w); %s", errors.Unwrap(err), namespaceFix)
	}
	return process, nil
}

// PrepareNamespace readies the network namespace that Launch made, if it made one. A
// supervisor calls it before it opens anything, because it may start this executable afresh.
func PrepareNamespace(addrs []netip.Addr) error {
	way := os.Getenv(namespaceVariable)
	if way == "" {
		return nil
	}
	os.Unsetenv(namespaceVariable)
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("the host refuses to bring up lo in the new network namespace (%w); %s", err, namespaceFix)
	}
	for _, addr := range addrs {
		if err := netlink.AddToLoopback(addr); err != nil {
			return fmt.Errorf("the host refuses to put %v on lo in the new network namespace (%w); %s", addr, err, namespaceFix)
		}
	}
	if way == byPrivilege {
		return nil
	}
	// Capabilities belong to a thread, so only an exec takes them from the whole process.
	runtime.LockOSThread()
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil {
		// This clears the ambient set too.
		sets[0].Inheritable = 0
		sets[1].Inheritable = 0
		err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	}
	if err == nil {
		err = syscall.Exec("/proc/self/exe", os.Args, os.Environ())
	}
	return fmt.Errorf("giving up CAP_NET_ADMIN in the new namespace: %w; use --private, which needs none", err)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, _ := unix.NewIfreq("lo") // fails only for a long name
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
