//go:build linux && (amd64 || arm64)

// Package ucma plays /dev/infiniband/rdma_cm: it translates librdmacm's
// commands into calls on the connection manager, and its events back.
//
// Everything here is guarded by the lock of the driver.Service.
package ucma

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/pipe"
	"github.com/gorxe/gorxe/internal/provider/process"
)

// A Caller is a thread that is waiting in a write to the device.
type Caller interface {
	Read(addr uint64, b []byte) error
	Write(addr uint64, b []byte) error
	File(fd int) (process.FileID, error)
	PID() int
	Site() check.Site
	// ShowDestroyedID is told the address of an rdma_cm_id that the caller is about to free.
	ShowDestroyedID(addr uint64)
}

// Config describes the RDMA devices behind the connection manager.
type Config struct {
	Service *driver.Service
	Ports   []*Port
	// Private says that the ports' network is not the host's, so that the host's routes say nothing about it.
	Private bool
	Checker *check.Checker
	Calls   *callfault.Set // may be nil
}

// maxHandles bounds the IDs and group memberships of all processes together.
const maxHandles = 1 << 16

// A Device is the rdma_cm device.
type Device struct {
	Config
	channels    map[process.FileID]*Channel
	ids         map[uint32]*id
	byEndpoint  map[*cm.Endpoint]*id
	memberships map[uint32]*membership
	lastHandle  uint32
	unread      int // events, on all channels
}

// New returns a device that nobody has open.
func New(config Config) *Device {
	return &Device{
		Config:      config,
		channels:    map[process.FileID]*Channel{},
		ids:         map[uint32]*id{},
		byEndpoint:  map[*cm.Endpoint]*id{},
		memberships: map[uint32]*membership{},
	}
}

// A Channel is one opening of the device: an rdma_event_channel.
type Channel struct {
	device  *Device
	pipe    *pipe.Pipe // has a byte for each event, and none when there are none
	events  []event
	watches []*watch
	record  *check.Channel
}

// Open makes a channel and lends its descriptor to give. The channel and its
// IDs last until every copy of the descriptor is closed.
func (d *Device) Open(site check.Site, give func(fd int) error) error {
	p, err := pipe.New(func(readEnd int) error {
		if err := unix.Fchmod(readEnd, process.DevicePermissions); err != nil {
			return err
		}
		return give(readEnd)
	})
	if err != nil {
		return err
	}
	c := &Channel{device: d, pipe: p, record: d.Checker.NewChannel(site)}
	d.Service.Run(func() { d.channels[p.ID] = c })
	go func() {
		p.WaitAbandoned()
		for closed := false; ; time.Sleep(50 * time.Millisecond) {
			d.Service.Run(func() { closed = c.closeIfAbandoned() })
			if closed {
				return
			}
		}
	}()
	return nil
}

// Channel returns the channel that a file is, or nil.
func (d *Device) Channel(file process.FileID) (c *Channel) {
	d.Service.Run(func() { c = d.channels[file] })
	return c
}

// Close closes every channel, which disconnects their peers.
func (d *Device) Close() {
	d.Service.Run(func() {
		for _, c := range d.channels {
			c.close()
		}
	})
}

// closeAbandoned frees now what Open's goroutines would free soon, so that a
// server can take the port of one that has just exited.
func (d *Device) closeAbandoned() {
	for _, c := range d.channels {
		c.closeIfAbandoned()
	}
}

// closeIfAbandoned closes the channel if nothing refers to it. As on Linux, a
// thread that is waiting for an event counts, even after the descriptor is
// closed: rping ends that way.
func (c *Channel) closeIfAbandoned() bool {
	abandoned := c.pipe.Abandoned() && !slices.ContainsFunc(c.watches, func(w *watch) bool { return w.waiting() })
	if abandoned {
		c.close()
	}
	return abandoned
}

func (c *Channel) close() {
	if c.device.channels[c.pipe.ID] != c {
		return
	}
	delete(c.device.channels, c.pipe.ID)
	for _, i := range c.device.ids {
		if i.channel == c {
			i.destroy()
		}
	}
	c.pipe.Close()
}

func (d *Device) newHandle() (uint32, error) {
	if len(d.ids)+len(d.memberships) >= maxHandles {
		return 0, unix.ENOMEM
	}
	for {
		d.lastHandle = (d.lastHandle + 1) % maxHandles // librdmacm's index holds no more
		if d.ids[d.lastHandle] == nil && d.memberships[d.lastHandle] == nil {
			return d.lastHandle, nil
		}
	}
}

// A request is one command being carried out.
type request struct {
	*Channel
	caller  Caller
	machine *cm.Machine
	out     int // room for the response
	call    check.Call
}

// Write carries out the command that the caller is writing. It never waits: with
// no event to take, the error is EAGAIN.
func (c *Channel) Write(caller Caller, addr uint64, length int) error {
	headerLen := abi.Size[abi.CMHeader]()
	if length < headerLen {
		return unix.EINVAL
	}
	h, err := abi.Load[abi.CMHeader](caller, addr)
	if err != nil {
		return err
	}
	if h.Command > abi.CMWriteEvent || headerLen+int(h.In) > length {
		return unix.EINVAL
	}
	in := make([]byte, h.In)
	if err := caller.Read(addr+uint64(headerLen), in); err != nil {
		return err
	}
	command, ok := commands[h.Command]
	if !ok {
		return unix.ENOSYS
	}
	return c.device.Service.Do(func(m *cm.Machine) error {
		if c.device.channels[c.pipe.ID] != c {
			return unix.EBADF
		}
		return (&request{Channel: c, caller: caller, machine: m, out: int(h.Out)}).runChecked(h.Command, command, in)
	})
}

var commands = map[abi.CMCommand]func(*request, []byte) error{
	abi.CMCreateID:        decoded((*request).createID),
	abi.CMDestroyID:       decoded((*request).destroyID),
	abi.CMMigrateID:       decoded((*request).migrateID),
	abi.CMSetOption:       decoded((*request).setOption),
	abi.CMBindIP:          decoded((*request).bind),
	abi.CMResolveIP:       decoded((*request).resolveAddr),
	abi.CMResolveRoute:    decoded((*request).resolveRoute),
	abi.CMQueryRoute:      decoded((*request).queryRoute),
	abi.CMListen:          decoded((*request).listen),
	abi.CMConnect:         decoded((*request).connect),
	abi.CMAccept:          decoded((*request).accept),
	abi.CMReject:          decoded((*request).reject),
	abi.CMDisconnect:      decoded((*request).disconnect),
	abi.CMNotify:          decoded((*request).notify),
	abi.CMInitQPAttr:      decoded((*request).initQPAttr),
	abi.CMGetEvent:        decoded((*request).getEvent),
	abi.CMJoinIPMulticast: decoded((*request).join),
	abi.CMWriteEvent:      decoded((*request).writeEvent),
	abi.CMLeaveMulticast:  decoded((*request).leave),

	abi.CMBind:          decoded((*request).bindAny),
	abi.CMResolveAddr:   decoded((*request).resolveAny),
	abi.CMJoinMulticast: decoded((*request).joinAny),
	abi.CMQuery:         decoded((*request).query),
}

func decoded[In any](command func(*request, In) error) func(*request, []byte) error {
	return func(r *request, in []byte) error { return command(r, abi.Decode[In](in)) }
}

// respond writes a response, all of which must fit.
func respond[Out any](r *request, addr uint64, out Out) error {
	b := abi.Encode(out)
	if len(b) > r.out {
		return unix.ENOSPC
	}
	return r.caller.Write(addr, b)
}
