// Package cluster opens the devices of a command, with the faults, capture, trace and counters
// that its flags ask for. Most commands have a cluster of one.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync/atomic"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/link/private"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/tool/bytesize"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/internal/tool/usage"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// Options are what the flags say.
type Options struct {
	Config rxe.Config // of every device, but for its address and faults
	// Addrs has one address for each device, or only the first, or none.
	Addrs   []netip.Addr
	Devices int        // 0 means one for each address, or else one
	Server  netip.Addr // a client that has no address takes the one that routes here
	Private bool       // the devices are on a network of their own

	Faults, FaultsIn []string
	ServesCalls      bool // a program will call libibverbs on the devices, so Faults may name calls
	Pcap             string
	Trace, Stats     bool

	Open func(rxe.Config) (*rxe.Device, error) // rxe.Open if nil
}

// OnStream reports whether the link leads to a simulator.
func (o *Options) OnStream() bool { return stream.Named(string(o.Config.Link)) }

// A Cluster is the open devices of one command.
type Cluster struct {
	Devices []*rxe.Device
	Calls   callfault.Set

	options Options
	stderr  io.Writer
	file    *output.File // nil without a capture, as are the next two
	writer  *capture.Writer
	packets *capture.Recorder
}

// Open opens the devices. On a stream link it waits for the other end, so that no timer starts before there is anyone to answer.
func Open(ctx context.Context, o Options, stderr io.Writer) (*Cluster, error) {
	configs, calls, err := o.plan()
	if err != nil {
		return nil, err
	}
	c := &Cluster{options: o, stderr: stderr}
	c.Calls.Add(calls...)
	if c.file, err = output.Open("--pcap", o.Pcap, output.Private); err != nil {
		return nil, err
	}
	if c.file != nil {
		c.writer = capture.NewWriter(c.file)
		c.packets = capture.NewRecorder(c.writer)
	}
	c.options.Devices = len(configs)
	network, printer := new(private.Network), &tracePrinter{out: stderr}
	for i, cfg := range configs {
		cfg.Warn = func(warning error) { c.say(i, "hint: %v", warning) }
		if o.Trace {
			cfg.Tracer = both(printer.tracer(c.label(i)), cfg.Tracer)
		}
		if o.Private {
			bridge.Place(&cfg, bridge.Network{Attach: network.Attach})
		}
		if err := c.add(ctx, cfg); err != nil {
			c.Discard()
			if errors.Is(err, rxe.ErrInvalid) || errors.Is(err, rxe.ErrUnreachable) {
				return nil, usage.Errorf("%w", err)
			}
			return nil, err
		}
	}
	return c, nil
}

func (c *Cluster) add(ctx context.Context, cfg rxe.Config) error {
	d, err := c.openRecorded(cfg)
	if err != nil {
		return err
	}
	i := len(c.Devices)
	c.Devices = append(c.Devices, d)
	if link := bridge.Engine(d).Info().Stream; link != nil {
		AnnounceStream(c.stderr, string(cfg.Link))
		if err := link.Await(ctx); err != nil {
			return err
		}
	}
	if len(c.options.Addrs) == 0 && !c.options.Private {
		c.say(i, "using address %v (choose another with --addr)", d.Addr())
	}
	if granted := d.Info().SocketBuffer; granted < cfg.SocketBuffer {
		c.say(i, "the host granted a socket buffer of only %v; for more, run `sysctl -w net.core.rmem_max=%d`", bytesize.Size(granted), cfg.SocketBuffer)
	}
	return nil
}

// openRecorded opens a device whose packets go to the cluster's capture.
func (c *Cluster) openRecorded(cfg rxe.Config) (*rxe.Device, error) {
	open := c.options.Open
	if open == nil {
		open = rxe.Open
	}
	if c.packets == nil {
		return open(cfg)
	}
	var record atomic.Pointer[trace.Tracer] // set once the device has an address
	cfg.Tracer = both(func(e trace.Event) {
		if record := record.Load(); record != nil {
			(*record)(e)
		} else if e.Packet != nil {
			c.writer.WritePacket(e.Time, e.Envelope, e.Packet)
		}
	}, cfg.Tracer)
	d, err := open(cfg)
	if err == nil {
		record.Store(new(c.packets.Add(d.Info().Addrs)))
	}
	return d, err
}

// AnnounceStream says what a command is about to wait for, if its link is a stream.
func AnnounceStream(stderr io.Writer, link string) {
	if spec, err := stream.Parse(link); err == nil {
		fmt.Fprintf(stderr, "waiting for a simulator to connect to %q\n", spec.Address)
	}
}

// Device returns the first device, which for most commands is the only one.
func (c *Cluster) Device() *rxe.Device { return c.Devices[0] }

// Engines returns the engine of each device.
func (c *Cluster) Engines() (engines []*engine.Device) {
	for _, d := range c.Devices {
		engines = append(engines, bridge.Engine(d))
	}
	return engines
}

// Addrs returns the address of each device.
func (c *Cluster) Addrs() (addrs []netip.Addr) {
	for _, d := range c.Devices {
		addrs = append(addrs, d.Addr())
	}
	return addrs
}

// TCPAddr returns where a server takes the TCP connection over which two ends swap
// their numbers. A stream link carries no TCP, and its address says nothing about the host's.
func (c *Cluster) TCPAddr() netip.Addr {
	if c.options.OnStream() {
		return firstLoopback
	}
	if given := c.options.Addrs; len(given) > 0 {
		return given[0] // the device's own copy lacks the zone of a link-local address
	}
	return c.Device().Addr()
}

// Discard closes the devices and keeps no capture.
func (c *Cluster) Discard() {
	for _, d := range c.Devices {
		_ = d.Close()
	}
	c.file.Discard()
}

// Close closes the devices, completes the capture, and prints the counters. If the command failed, it also says what they suggest.
func (c *Cluster) Close(failed bool) error {
	var err error
	for _, d := range c.Devices {
		err = errors.Join(err, d.Close())
	}
	c.PrintStats()
	for i, d := range c.Devices {
		c.printHints(i, d.Counters(), failed)
	}
	if c.file == nil {
		return err
	}
	if captureErr := errors.Join(c.writer.Close(), c.file.Close()); captureErr != nil {
		err = errors.Join(err, fmt.Errorf("the capture is incomplete: %w", captureErr))
	}
	return err
}

// Finish is Close for `defer c.Finish(&err)`.
func (c *Cluster) Finish(err *error) { *err = errors.Join(*err, c.Close(*err != nil)) }
