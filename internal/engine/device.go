// Package engine is a device: it joins the protocol code to a link, a clock and
// the application's queues.
//
// All packet work happens in two tasks. The receiver task reads the link, serves
// requests and passes responses on; the requester task sends requests and takes their responses.
// Anyone who brings work may run an idle task on the spot (task.go), and a driver
// makes sure that somebody does: goroutines for a live device (live.go), or a
// simulator's event loop (simulated.go).
//
// Control verbs hold both tasks, so the tables that the tasks read need no lock.
// Callbacks and queues run inside a task: they must not block or call a control verb.
package engine

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/transport/clock"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/internal/transport/incident"
	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Errors, in addition to qp.ErrInvalid, qp.ErrState and those of package link.
var (
	ErrClosed   = errs.ErrClosed
	ErrRemoved  = errs.ErrRemoved
	ErrBusy     = errors.New("still in use")
	ErrLimit    = errors.New("limit reached")
	ErrMTU      = errors.New("path MTU too large")
	ErrDeadlock = errors.New("the simulation has nothing left to do, so this would wait for ever")
)

// Limits of a device. Package qp has those of a work request.
const (
	MaxAddrs       = 1024
	MaxQPs         = 1 << 20
	MaxKeys        = 1 << 20 // regions and windows together
	MaxWRs         = 1 << 20 // in one queue
	MaxCQEntries   = 1 << 20
	MaxGroups      = 512 // each takes a socket
	MaxQPsPerGroup = 56
)

// ICRCMode says how strictly received packets are checked.
type ICRCMode uint8

// The modes.
const (
	ICRCStrict ICRCMode = iota
	ICRCLoose           // also admits a sender that clears DF
	ICRCOff
)

// Config describes a device.
type Config struct {
	Link       link.Link  // the device closes it
	Simulation Simulation // nil for a live device
	// Concurrent says that the Simulation runs on a goroutine of its own, so a blocking call sleeps and does not step it.
	Concurrent bool

	ICRC            ICRCMode
	FastRecovery    bool
	PKey            packet.PKey
	TrafficClass    uint8 // for paths that give none
	CNPTrafficClass uint8
	DelayACKs       bool
	Faults          fault.Spec
	FaultsIn        fault.Spec
	Tracer          trace.Tracer
	Warn            func(error) // may be nil
}

// stepped reports whether time moves only inside the application's calls.
func (c *Config) stepped() bool { return c.Simulation != nil && !c.Concurrent }

// A Device is one RoCEv2 port.
type Device struct {
	config    Config
	link      link.Link
	info      link.Info
	activeMTU int
	clock     clock.Clock
	driver    driver
	closed    atomic.Bool
	done      chan struct{} // closed with the device
	wakeups   sync.Pool     // of channels for sleep; not global, because a channel cannot leave its synctest bubble

	yieldCPU atomic.Pointer[func()] // see ServeOtherProcesses

	receiver  receiverTask
	requester requesterTask
	recorder  turn.Recorder // for what happens outside the tasks
	port      portState
	faults    faultState

	// mu orders control verbs. What follows changes only while they hold both tasks too.
	mu          sync.Mutex
	qps         map[packet.QPN]*QP
	keys        *memory.Table
	peers       map[netip.Addr]*peerEntry
	formerPeers []*peerEntry // those that have been left with no queue pair, the oldest first
	groups      map[netip.Addr][]*QP
	established func(packet.QPN)
	onIncident  func(*incident.Incident)
	onFault     func(action fault.Action, roce []byte, arriving bool)

	failures sync.Map // *Failure by QPN, for the queue pairs that have one
	stops    sync.Map // error by QPN, for the queue pairs that Stop has stopped

	randomMu sync.Mutex
	random   *rand.Rand

	servicesMu sync.Mutex
	services   map[string]Service
	closing    bool
}

// Open starts a device.
func Open(cfg Config) *Device {
	d := &Device{
		config: cfg, link: cfg.Link, info: cfg.Link.Info(), done: make(chan struct{}),
		qps: map[packet.QPN]*QP{}, keys: memory.NewTable(), peers: map[netip.Addr]*peerEntry{},
		groups: map[netip.Addr][]*QP{}, services: map[string]Service{},
	}
	d.wakeups.New = func() any { return make(chan struct{}, 1) }
	d.activeMTU = activeMTU(d.info)
	if cfg.Simulation != nil {
		d.clock = cfg.Simulation
		d.random = rand.New(rand.NewPCG(cfg.Simulation.Seed(), 0))
		d.driver = &simulatedDriver{device: d, simulation: cfg.Simulation}
	} else {
		d.clock = clock.NewReal()
		d.random = rand.New(unpredictable{})
		d.driver = newLiveDriver(d)
	}
	d.recorder.Tracer = oneAtATime(cfg.Tracer)
	d.recorder.Epoch = d.clock.Epoch()
	d.receiver.init(d)
	d.requester.init(d)
	d.initFaults()
	d.driver.start()
	d.watchCarrier()
	d.faults.mu.Lock()
	defer d.faults.mu.Unlock()
	d.startMoments()
	return d
}

// unpredictable draws from the runtime's generator, which is ChaCha8 seeded by the system.
type unpredictable struct{}

func (unpredictable) Uint64() uint64 { return rand.Uint64() }

func oneAtATime(tracer trace.Tracer) trace.Tracer {
	if tracer == nil {
		return nil
	}
	var mu sync.Mutex
	return func(e trace.Event) {
		mu.Lock()
		defer mu.Unlock()
		tracer(e)
	}
}

// Close ends the device's services, sends the ACKs that it owes, and stops it.
// From then on it touches no memory and calls no callback.
func (d *Device) Close() error {
	d.closeServices()
	if err := d.Exclusive(func() error {
		d.closed.Store(true)
		d.receiver.disarmTimer()
		d.requester.checkSourcePort()
		return nil
	}); err != nil {
		return err
	}
	d.port.close()
	close(d.done)
	d.driver.stop()
	return d.closeFaults().Close()
}

// CheckOpen returns ErrClosed once Close has been called.
func (d *Device) CheckOpen() error {
	if d.closed.Load() {
		return errDeviceClosed
	}
	return nil
}

var errDeviceClosed = fmt.Errorf("%w: the device has been closed", ErrClosed)

// Exclusive runs f while no task runs and no other control verb does. It is not reentrant.
func (d *Device) Exclusive(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.CheckOpen(); err != nil {
		return err
	}
	d.receiver.seize()
	d.requester.seize()
	defer func() {
		if d.closed.Load() {
			return // the tasks stay held for good
		}
		d.requester.giveBack()
		d.receiver.giveBack()
	}()
	now := d.clock.Now()
	d.receiver.turn.Now = now
	d.requester.turn.Now = now
	d.receiver.sendDelayedACKs(&d.receiver.worker)
	d.receiver.flush()
	// Handle the responses that have already arrived, or a move to Error would flush requests that they acknowledge.
	d.requester.takeResponses()
	d.requester.flush()
	return f()
}

// Info describes the device's link.
func (d *Device) Info() link.Info { return d.link.Info() }

// Addrs returns the device's addresses, which are its GIDs. The caller must not change them.
func (d *Device) Addrs() []netip.Addr { return d.info.Addrs }

// PKey returns the device's one partition key.
func (d *Device) PKey() packet.PKey { return d.config.PKey }

// TrafficClass returns the class of the paths that give none.
func (d *Device) TrafficClass() uint8 { return d.config.TrafficClass }

// Clock returns the device's clock, real or simulated.
func (d *Device) Clock() clock.Clock { return d.clock }

// Stepped reports whether the device's time moves only inside the application's calls.
func (d *Device) Stepped() bool { return d.config.stepped() }

// Go calls f soon, outside the device's tasks and locks, where it may block.
func (d *Device) Go(f func()) {
	if d.Stepped() {
		d.clock.AfterFunc(0, f)
	} else {
		go f()
	}
}

// GUID returns a node GUID, made from the device's first address.
func (d *Device) GUID() (guid uint64) {
	for i, b := range d.info.Addrs[0].As16() {
		guid ^= uint64(b) << (56 - i%8*8)
	}
	const locallyAdministered, group = 2 << 56, 1 << 56
	return guid&^group | locallyAdministered
}

// Uint64 returns a random number, which on a simulated device follows from the
// seed. It makes the device a rand.Source.
func (d *Device) Uint64() uint64 {
	d.randomMu.Lock()
	defer d.randomMu.Unlock()
	return d.random.Uint64()
}

// A Census counts what a device holds.
type Census struct{ QPs, Keys, Peers, Groups, Timers, EarlyPackets int }

// Census counts what the device holds, so that tests can find leaks.
func (d *Device) Census() (c Census) {
	_ = d.Exclusive(func() error {
		c = Census{
			QPs: len(d.qps), Keys: d.keys.Len(), Groups: len(d.groups),
			Timers:       d.requester.timers.Len() + d.receiver.timers.Len(),
			EarlyPackets: d.requester.shared.Early.InUse() + d.receiver.early.InUse(),
		}
		for _, p := range d.peers {
			c.Peers += min(p.users, 1)
		}
		return nil
	})
	return c
}

// A Service is something that runs on a device and ends with it, such as its connection manager.
type Service interface{ Close() }

// Service returns the device's service of that name, and starts it if there is none yet.
func (d *Device) Service(name string, start func() (Service, error)) (Service, error) {
	d.servicesMu.Lock()
	defer d.servicesMu.Unlock()
	if s, ok := d.services[name]; ok {
		return s, nil
	}
	if d.closing {
		return nil, errDeviceClosed
	}
	s, err := start()
	if err == nil {
		d.services[name] = s
	}
	return s, err
}

func (d *Device) closeServices() {
	d.servicesMu.Lock()
	services := d.services
	d.services = nil
	d.closing = true
	d.servicesMu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(services)) {
		services[name].Close()
	}
}
