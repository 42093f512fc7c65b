package cluster

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/trace"
)

// say prints a line about one device.
func (c *Cluster) say(device int, format string, args ...any) {
	fmt.Fprintf(c.stderr, "%s%s\n", c.label(device), fmt.Sprintf(format, args...))
}

// label starts each line about a device, where there are several.
func (c *Cluster) label(device int) string {
	if c.options.Devices == 1 {
		return ""
	}
	return deviceNames(c.options.Devices)[device] + ": "
}

// PrintStats prints the counters and how each peer is reached, if the options ask for them.
func (c *Cluster) PrintStats() {
	if !c.options.Stats {
		return
	}
	for i, d := range c.Devices {
		counters := d.Counters()
		for _, kind := range trace.Kinds() {
			if counters[kind] > 0 || kind <= trace.RecvCompleted { // rxe's counters always show
				c.say(i, "%-24v %d", kind, counters[kind])
			}
		}
		for _, p := range bridge.Engine(d).Peers() {
			c.say(i, "peer %v is reached %v", p.Addr, p.Way)
		}
	}
}

// HadTraffic reports whether any device has sent or received a packet.
func (c *Cluster) HadTraffic() bool {
	return slices.ContainsFunc(c.Engines(), func(e *engine.Device) bool {
		return e.Counter(trace.PacketSent)+e.Counter(trace.PacketReceived) > 0
	})
}

func (c *Cluster) printHints(device int, counters map[trace.Kind]uint64, failed bool) {
	e := bridge.Engine(c.Devices[device])
	if err := e.SendError(); err != nil {
		c.say(device, "hint: the host refused %s, last: %v; check the route, its MTU and the firewall", spelling.Count(counters[trace.SendError], "packet"), err)
	}
	if !failed {
		return
	}
	for _, h := range hints {
		if counters[h.kind] > 0 {
			c.say(device, "hint: %v is %d: %s", h.kind, counters[h.kind], h.fix)
		}
	}
	if stream := e.Info().Stream; stream != nil && stream.Trouble() != "" {
		c.say(device, "hint: %s", stream.Trouble())
	}
}

var hints = []struct {
	kind trace.Kind
	fix  string
}{
	{trace.DropICRC, "packets came with a wrong ICRC; NAT causes that, and `gorxe analyze` on a capture names other mistakes; --icrc off admits them"},
	{trace.DropNoQP, "packets came for a QPN that does not exist here; check the peer's destination QPN"},
	{trace.DropAddress, "packets came from another address than the peer's GID; have the peer use the GID of the address that it sends from"},
	{trace.DropPKey, "packets came with another P_Key; use the same one at both ends"},
	{trace.DropQKey, "datagrams came with another Q_Key; use the same one at both ends"},
}

// A tracePrinter prints the events of all the devices, on one time line.
type tracePrinter struct {
	mu    sync.Mutex
	out   io.Writer
	start time.Time
}

func (p *tracePrinter) tracer(label string) trace.Tracer {
	return func(e trace.Event) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.start.IsZero() {
			p.start = e.Time
		}
		if e.Kind != trace.ResponseQueued { // the packet's own line says as much
			fmt.Fprintf(p.out, "%s%11.6f %v\n", label, e.Time.Sub(p.start).Seconds(), e)
		}
	}
}

// both returns a tracer that calls first, and then next unless it is nil.
func both(first, next trace.Tracer) trace.Tracer {
	if next == nil {
		return first
	}
	return func(e trace.Event) {
		first(e)
		next(e)
	}
}
