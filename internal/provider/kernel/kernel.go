//go:build linux && (amd64 || arm64)

// Package kernel plays Linux's part for libibverbs and librdmacm. traps.go lists the calls that it answers.
//
// Each subpackage stands in for one piece of the kernel: sysfs and nldev for discovery, uverbs for
// /dev/infiniband/uverbsN, and ucma for /dev/infiniband/rdma_cm. They only translate; the protocol is the engine's.
package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/intercept"
	"github.com/gorxe/gorxe/internal/provider/intercept/preload"
	"github.com/gorxe/gorxe/internal/provider/kernel/errno"
	"github.com/gorxe/gorxe/internal/provider/kernel/nldev"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/kernel/ucma"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/queue"
)

// Config gives a kernel its devices, and says which interceptors are wanted.
type Config struct {
	Devices         []*engine.Device
	Private         bool // the devices are on a network of their own
	Library, Filter bool
	Checker         *check.Checker
	Calls           *callfault.Set
	Explain         func(error)
}

// A Kernel answers the system calls that concern the RDMA devices.
type Kernel struct {
	Interceptors *intercept.Interceptors

	dir          string // holds the tree, the library and its socket
	tree         *sysfs.Tree
	doorbellPage *queue.DoorbellPage
	devices      []nldev.Device
	engines      []*engine.Device
	removals     []func() // of each device; only the first call acts, and the others wait for it
	verbs        *uverbs.Host
	netlink      *nldev.Server
	cm           *ucma.Device
	checker      *check.Checker
	explain      func(error)
	handlers     map[int]handler
}

// New returns a kernel that is ready for programs.
func New(config Config) (*Kernel, error) {
	dir, err := makeRunDir()
	if err != nil {
		return nil, err
	}
	k := &Kernel{dir: dir, engines: config.Devices, checker: config.Checker, explain: config.Explain, handlers: map[int]handler{}}
	if err := k.addDevices(config); err != nil {
		os.RemoveAll(dir)
		return nil, err
	}
	var rules []intercept.Rule
	for _, t := range k.traps() {
		k.handlers[t.number] = t.handle
		for _, rule := range t.when {
			rule.Call = t.number
			rules = append(rules, rule)
		}
	}
	var private []netip.Addr
	if config.Private {
		for _, d := range k.devices {
			private = append(private, d.Addr)
		}
	}
	k.Interceptors, err = intercept.Open(intercept.Config{
		Library: config.Library, Filter: config.Filter, Dir: dir, Rules: rules, Serve: k.serve,
		DoorbellPage: k.doorbellPage.FD(), Private: private, Watching: k.checker.Watching(), Explain: config.Explain,
	})
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// makeRunDir makes a folder that every user can read, since the program may change to any.
func makeRunDir() (string, error) {
	var failures error
	// A container with a read-only root still has the last.
	for _, parent := range []string{os.TempDir(), "/tmp", "/dev/shm"} {
		parent, _ = filepath.Abs(parent) // the supervisor may change directory
		if !preload.Suits(parent + "/gorxe-4294967295") {
			continue
		}
		dir, err := os.MkdirTemp(parent, "gorxe-")
		if err == nil {
			return dir, os.Chmod(dir, 0o755)
		}
		failures = errors.Join(failures, err)
	}
	return "", fmt.Errorf("making the device's files: %w; set TMPDIR to a writable directory with a short and plain name", failures)
}

// Close frees what the programs left, and removes the device's files.
func (k *Kernel) Close() {
	k.Interceptors.Close()
	k.tree.Close()
	k.cm.Close()
	k.verbs.Close()
	os.RemoveAll(k.dir)
}

// A call is a system call, as uverbs and ucma see their caller.
type call struct{ *intercept.Call }

func (c call) GiveFD(fd int) (int, error) { return c.AddFile(fd, true) }

func (c call) Site() check.Site { return check.Site{Thread: c.Thread, Registers: c.Registers} }

// file identifies the descriptor in the first argument. Numbers get reused, so
// nothing is remembered. A bad one gives an ID that matches no file.
func (c call) file() process.FileID {
	id, _ := c.File(int(int32(c.Args[0])))
	return id
}

// errNotOurs is a handler's way to leave a call to the real kernel.
var errNotOurs = errors.New("not about the RDMA device")

func (k *Kernel) serve(c *intercept.Call) {
	switch result, err := k.dispatch(call{c}); {
	case err == nil:
		c.Return(result)
	case errors.Is(err, errNotOurs):
		c.Continue()
	default:
		if shortage := process.Shortage(); errors.Is(shortage, errno.Of(err)) {
			k.explain(shortage)
		}
		c.Fail(errno.Of(err))
	}
}

func (k *Kernel) dispatch(c call) (result int, err error) {
	defer func() {
		// A fault of ours in one call must not take the device from every process.
		if p := recover(); p != nil {
			fmt.Fprintf(os.Stderr, "gorxe run: internal error in system call %d; please report it: %v\n%s", c.Number, p, debug.Stack())
			err = unix.EIO
		}
	}()
	handle, ok := k.handlers[c.Number]
	if !ok {
		return 0, errNotOurs
	}
	return handle(c)
}
