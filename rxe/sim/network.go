// Package sim puts rxe devices on a simulated network, in virtual time.
//
// The devices run the same protocol code as live ones, but use no socket, so
// they work on any operating system. A network runs in one of two ways.
//
// # One goroutine
//
// By default nothing here uses a goroutine or the wall clock. Time moves only inside
// calls: an empty CQ.Poll takes one step, and a blocking call steps until it can return,
// or fails with rxe.ErrDeadlock if nothing is left to happen. So a test with a minute of
// timeouts takes microseconds, and one seed always gives the same run.
//
// A context's deadline is the exception. It goes by the wall clock, so it ends a call
// at a virtual time that differs from run to run. For a timeout that repeats, give the
// cancel function of context.WithCancel to [Network.After].
//
// Drive such a Network from one goroutine. Using several is free of data races, but
// the run no longer repeats, and one may see ErrDeadlock while another has work to post.
//
// # Many goroutines
//
// With Config.Concurrent the network follows package time, and blocking calls sleep as
// they do on a live device. Inside a testing/synctest bubble that is virtual time, shared
// with the program's own timers, contexts and deadlines. Make the network inside the
// bubble, and close every device before the bubble ends. The order in which goroutines
// run is Go's choice, so a seed does not give the same run twice.
//
// A bubble's clock stands still while any goroutine waits for a mutex. So a call that
// waits for the network must not hold a mutex that another goroutine wants.
package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/inject"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

// Config describes a network. The zero Config is a perfect one.
type Config struct {
	// Concurrent has the network follow package time, on a goroutine that ends with its last
	// device, so that any number of goroutines can use it. See the package's comment.
	Concurrent bool
	// Seed decides every QPN, first PSN and key, and the faults unless they have a Seed of their own.
	Seed uint64
	// Faults applies to every packet on the network. For those of one device, use its rxe.Config.
	Faults fault.Spec
	// Latency is the time from sender to receiver; 5 µs if 0.
	Latency time.Duration
	// MTU is the largest IP packet; 9000 if 0.
	MTU int

	// Bandwidth, in bits per second, limits what each device can receive; unlimited
	// if 0. Packets then wait in a switch's queue, which marks them as congested
	// when it holds more than MarkBytes and drops them at QueueBytes. 0 means never.
	Bandwidth             int64
	MarkBytes, QueueBytes int
}

// A Network joins simulated devices, as one switch does.
type Network struct {
	config   Config
	schedule timeline

	mu        sync.Mutex
	injector  *inject.Injector
	faultsSet time.Duration // when the injector started
	intercept func(Packet) fault.Action
	sent      int
	hosts     int     // addresses handed out
	ports     []*port // in the order that they were opened
	byAddr    map[netip.Addr]*port
}

// New returns an empty network at time 0.
func New(cfg Config) (*Network, error) {
	cfg.Latency = cmp.Or(cfg.Latency, 5*time.Microsecond)
	cfg.MTU = cmp.Or(cfg.MTU, 9000)
	const minMTU = 576
	switch {
	case cfg.Latency < 0, cfg.Bandwidth < 0, cfg.MarkBytes < 0, cfg.QueueBytes < 0:
		return nil, errs.Invalidf("Latency, Bandwidth, MarkBytes and QueueBytes cannot be negative")
	case cfg.MTU < minMTU:
		return nil, errs.Invalidf("MTU is %d; it must be at least %d", cfg.MTU, minMTU)
	case cfg.Bandwidth == 0 && cfg.MarkBytes+cfg.QueueBytes > 0:
		return nil, errs.Invalidf("MarkBytes and QueueBytes need a Bandwidth, or no queue ever forms")
	}
	n := &Network{config: cfg, byAddr: map[netip.Addr]*port{}}
	n.schedule = newTimeline(cfg)
	if err := n.SetFaults(cfg.Faults); err != nil {
		return nil, err
	}
	return n, nil
}

// Open adds a device. Without an Addr it gets the next of 10.0.0.1, 10.0.0.2 and
// so on. Link, Offload, NoOffload and DelayACKs have no effect. Unless Recovery is set, it is
// classic on one goroutine, and as on a live device if the network is concurrent.
func (n *Network) Open(cfg rxe.Config) (*rxe.Device, error) {
	var attached *port
	bridge.Place(&cfg, bridge.Network{Simulation: n.schedule, Concurrent: n.config.Concurrent, Attach: func(settings link.Config) (_ link.Link, err error) {
		attached, err = n.attach(settings)
		return attached, err
	}})
	opened, err := rxe.Open(cfg)
	if err != nil {
		return nil, err
	}
	attached.device.Store(bridge.Engine(opened))
	return opened, nil
}

// SetFaults replaces the network's faults. Their CutAfter and their counts of packets start now.
func (n *Network) SetFaults(spec fault.Spec) error {
	if err := spec.CheckPackets(); err != nil {
		return fmt.Errorf("%w: %w", rxe.ErrInvalid, err)
	}
	spec.Seed = cmp.Or(spec.Seed, n.config.Seed)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.injector = inject.New(spec, 0)
	n.faultsSet = n.Elapsed()
	return nil
}

// A Packet is one packet entering the network.
type Packet struct {
	Number   int // 1 for the first on the network
	Envelope packet.Envelope
	Data     []byte // from BTH to ICRC; not to be changed
}

// Intercept has f choose a fate for each packet, on top of the faults; nil ends
// that. f runs inside the sending device, and must not call a device.
func (n *Network) Intercept(f func(Packet) fault.Action) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.intercept = f
}

// Inject delivers a packet, from BTH to ICRC, at once and as it is, as if e.Src
// had sent it. With Intercept, it lets a test play the peer by hand.
func (n *Network) Inject(e packet.Envelope, roce []byte) { n.forward(e, bytes.Clone(roce)) }

// Queued returns how many bytes wait in the switch for the device at addr. With no Bandwidth, none ever do.
func (n *Network) Queued(addr netip.Addr) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.byAddr[addr]; p != nil {
		return p.queued()
	}
	return 0
}

// Elapsed returns the virtual time since New.
func (n *Network) Elapsed() time.Duration { return time.Duration(n.schedule.Now()) }

// Now returns the virtual time as traces and captures show it. It starts at
// 2000-01-01 UTC, except on a concurrent network, where it is time.Now.
func (n *Network) Now() time.Time { return n.schedule.Epoch().Add(n.Elapsed()) }

// After has f called once d of virtual time has passed. f may use the devices.
// On a concurrent network it is time.AfterFunc.
func (n *Network) After(d time.Duration, f func()) { n.schedule.after(d, f) }

// Step moves on to the next thing that is scheduled, such as a packet's arrival
// or a timer, and reports whether there was one. On a concurrent network it sleeps
// until then, or for 100 µs if that is sooner.
func (n *Network) Step() bool { return n.schedule.Step() }

// Run lets d of virtual time pass. On a concurrent network it is time.Sleep.
func (n *Network) Run(d time.Duration) { n.schedule.run(d) }
