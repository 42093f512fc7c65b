//go:build linux && (amd64 || arm64)

package kernel

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/provider/kernel/nldev"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/kernel/ucma"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// listenGrace makes up for rdma_listen's being much slower here than on Linux.
// Programs such as perftest tell their peer to connect and only then listen.
const listenGrace = 250 * time.Millisecond

// addDevices makes each device known to every piece of the kernel.
func (k *Kernel) addDevices(config Config) error {
	service, err := driver.Of(config.Devices...)
	if err != nil {
		return err
	}
	service.SetListenGrace(listenGrace)
	private := config.Private || config.Devices[0].Info().Stream != nil
	descriptions := make([]sysfs.Device, len(config.Devices))
	for i, e := range config.Devices {
		if descriptions[i], err = describe(i, e, service, private); err != nil {
			return err
		}
	}
	if k.tree, err = sysfs.Create(k.dir+"/tree", descriptions); err != nil {
		return fmt.Errorf("making the device's files: %w; set TMPDIR to a directory with free space", err)
	}
	if k.doorbellPage, err = queue.NewDoorbellPage(); err != nil {
		return fmt.Errorf("making shared memory: %w; raise `ulimit -f` or `ulimit -v`", err)
	}

	k.verbs = uverbs.NewHost(k.doorbellPage, k.checker, config.Explain)
	k.verbs.Calls = config.Calls
	var ports []*ucma.Port
	for i, e := range config.Devices {
		d := descriptions[i]
		port := &ucma.Port{Addr: d.Addr, GUID: d.GUID, Active: e.PortActive, Reach: func(dst netip.Addr) error {
			_, err := e.Route(qp.Path{Dest: dst})
			return err
		}}
		ports = append(ports, port)
		verbs, err := k.verbs.Add(e, d.GUID)
		if err != nil {
			return err
		}
		k.devices = append(k.devices, nldev.Device{Device: d, Verbs: verbs, Port: port})
	}
	k.cm = ucma.New(ucma.Config{Service: service, Ports: ports, Private: private, Checker: k.checker, Calls: config.Calls})
	k.netlink = &nldev.Server{Devices: k.devices, CM: k.cm}
	for i, e := range config.Devices {
		d := k.devices[i]
		remove := sync.OnceFunc(func() { k.remove(d) })
		k.removals = append(k.removals, remove)
		e.WatchPort(func(kind qp.EventKind) {
			if kind == qp.EventDeviceFatal {
				go remove() // this may be inside one of the engine's tasks, where it must not wait for a verb
			} else {
				d.Verbs.Announce(kind)
			}
		})
	}
	return nil
}

func describe(index int, e *engine.Device, service *driver.Service, private bool) (sysfs.Device, error) {
	d := sysfs.Device{
		Index: index, Addr: e.Addrs()[0], Interface: "lo", Active: e.PortActive, Addressed: e.Addressed,
		Counters: func() []sysfs.Counter { return countersOf(e) },
		Messages: func(fate cm.Fate, message mad.Attribute) uint64 {
			return service.Count(cm.Counter{GUID: e.GUID(), Fate: fate, Message: message})
		},
	}
	binary.BigEndian.PutUint64(d.GUID[:], e.GUID())
	if private {
		return d, nil
	}
	iface, err := link.InterfaceOf(d.Addr)
	if err == nil {
		d.Interface = iface.Name
	}
	return d, err
}

// countersOf returns the counters that rxe has. Package trace begins with them, under the same names.
func countersOf(e *engine.Device) (counters []sysfs.Counter) {
	for kind := trace.PacketSent; kind <= trace.RecvCompleted; kind++ {
		counters = append(counters, sysfs.Counter{Name: kind.String(), Value: e.Counter(kind)})
	}
	sent, received := e.Bytes()
	return append(counters, sysfs.Counter{Name: "sent_bytes", Value: sent}, sysfs.Counter{Name: "rcvd_bytes", Value: received})
}

func (k *Kernel) remove(d nldev.Device) {
	k.tree.Remove(d.Device)
	d.Verbs.Remove()
	k.cm.Remove(d.Port)
}
