//go:build linux && (amd64 || arm64)

package provider

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/provider/sysfs"
	"github.com/gorxe/gorxe/internal/provider/ucma"
	"github.com/gorxe/gorxe/internal/provider/uverbs"
	"github.com/gorxe/gorxe/qp"
)

// listenGrace makes up for rdma_listen's being much slower here than on Linux.
// Programs such as perftest tell their peer to connect and only then listen.
const listenGrace = 250 * time.Millisecond

// IsSupervisor reports whether Launch started this process, which must then call Supervise.
func IsSupervisor() bool { return os.Getenv(controlVariable) != "" }

// Supervise runs the program, and returns how it ended once its descendants
// have ended too. If they linger, it lets the front return first.
func Supervise(config Config) (Exit, error) {
	front, err := strconv.Atoi(os.Getenv(controlVariable))
	if err != nil {
		return 0, fmt.Errorf("%s is for gorxe's own use; unset it", controlVariable)
	}
	os.Unsetenv(controlVariable)
	unix.CloseOnExec(front)
	_ = os.WriteFile("/proc/self/comm", []byte(supervisorName), 0) // for ps and top

	family, err := newFamily(os.NewFile(uintptr(front), "control"))
	if err != nil {
		return 0, fmt.Errorf("becoming a subreaper: %w; allow prctl in the sandbox's profile", err)
	}
	k, err := newKernel(config)
	if err != nil {
		return 0, err
	}
	defer k.close()
	if family.program, err = startProgram(config.Argv, k.rules(), k.serve); err != nil {
		return 0, err
	}
	closeInherited()

	family.waitForProgram()
	if !family.waitForDescendants(time.After(stragglerGrace)) {
		config.OnDetach()
		family.detach()
		family.waitForDescendants(nil)
	}
	return family.exit, nil
}

func newKernel(config Config) (_ *kernel, err error) {
	k := &kernel{strict: config.Strict}
	if k.slots, err = reserveSlots(); err != nil {
		return nil, err
	}
	device := config.Device
	description := sysfs.Device{Addr: device.Addrs()[0]}
	binary.BigEndian.PutUint64(description.GUID[:], device.GUID())
	iface, err := link.InterfaceOf(description.Addr)
	if err != nil {
		return nil, err
	}
	description.Interface = iface.Name
	service, err := driver.Of(device)
	if err != nil {
		return nil, err
	}
	service.SetListenGrace(listenGrace)
	if k.tree, err = sysfs.Create(description); err != nil {
		return nil, fmt.Errorf("making the device's files: %w", err)
	}

	explain := sparingly(config.Explain)
	k.verbs = uverbs.New(device, description.GUID, explain)
	k.cm = ucma.New(ucma.Config{
		Service: service, Addr: description.Addr, GUID: description.GUID, Explain: explain,
		Reach: func(dst netip.Addr) error {
			_, err := device.Route(qp.Path{Dest: dst})
			return err
		},
	})
	return k, nil
}

func (k *kernel) close() {
	k.cm.Close()
	k.verbs.Close()
	k.tree.Remove()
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
