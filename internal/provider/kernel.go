//go:build linux && (amd64 || arm64)

package provider

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/nldev"
	"github.com/gorxe/gorxe/internal/provider/preload"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/internal/provider/seccomp"
	"github.com/gorxe/gorxe/internal/provider/sysfs"
	"github.com/gorxe/gorxe/internal/provider/ucma"
	"github.com/gorxe/gorxe/internal/provider/uverbs"
)

// A kernel answers the system calls that concern the RDMA devices.
type kernel struct {
	dir      string // holds the tree, the library and its socket
	tree     *sysfs.Tree
	board    *queue.Board
	devices  []nldev.Device
	verbs    *uverbs.Host
	netlink  *nldev.Server
	cm       *ucma.Device
	checker  *check.Checker
	handlers map[int]handler

	// The fronts. Either may be missing.
	library  *preload.Library
	server   preload.Server
	filter   []unix.SockFilter
	slots    *slots
	noFilter error // why there is none, although it was wanted
}

func newKernel(config Config) (*kernel, error) {
	dir, err := makeRunDir()
	if err != nil {
		return nil, err
	}
	k := &kernel{dir: dir, checker: check.New(config.Findings, config.Timeline), handlers: map[int]handler{}}
	if err := k.addDevices(config); err != nil {
		os.RemoveAll(dir)
		return nil, err
	}
	if err := k.openFronts(config.Intercept, config.privateAddrs()); err != nil {
		k.close()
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

// openFronts prepares those of the fronts that are wanted and that the host allows. One is enough.
func (k *kernel) openFronts(intercept Intercept, private []netip.Addr) error {
	if intercept != InterceptLibrary {
		k.slots, k.noFilter = checkFilter()
	}
	if k.slots != nil {
		k.filter = k.compileFilter()
	}
	for _, t := range k.traps() {
		k.handlers[t.number] = t.handle
	}
	if intercept == InterceptSeccomp {
		return k.noFilter
	}
	err := k.openLibrary(private)
	if k.filter != nil {
		return nil
	}
	return err
}

func (k *kernel) openLibrary(private []netip.Addr) error {
	library, err := preload.Install(k.dir, k.filter, private, k.checker.Watching())
	if err != nil {
		return err
	}
	k.server = preload.Server{
		Handle: k.serveLibrary, Board: k.board.FD(),
		Adopt: func(listener int) { go k.serveFilter(seccomp.NewListener(listener)) },
	}
	k.library = library // before the handlers, which read it, can run
	if err := k.server.Listen(k.dir); err != nil {
		k.library = nil
		library.Close()
		return err
	}
	return nil
}

func (k *kernel) close() {
	k.server.Close()
	k.tree.Close()
	k.cm.Close()
	k.verbs.Close()
	if k.library != nil {
		k.library.Close()
	}
	os.RemoveAll(k.dir)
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
