package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/link/private"
	"github.com/gorxe/gorxe/internal/provider"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// clusterFlags are the device flags of a command that opens several devices, perhaps on a network of their own.
type clusterFlags struct {
	deviceFlags
	addrs               addrList
	devices             int
	private, privateNet bool
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	f.deviceFlags.register(flags)
	addr := flags.Lookup("addr")
	addr.Value = &f.addrs
	addr.Usage = "the device's own `IP` address, or one for each device, with commas (default: the first free 127.0.0.x, which reaches only this host)"
	flags.Lookup("faults").Usage += "; for one device, start with its name, as in rxe1:fatal=3s"
	flags.IntVar(&f.devices, "devices", 1, "give the program `N` devices: rxe0, rxe1 and so on")
	flags.BoolVar(&f.private, "private", false, "put the devices on a network of their own, which nothing outside can reach")
	flags.BoolVar(&f.privateNet, "private-net", false, "as --private, and in a network namespace, so that TCP ports are private too")
}

func (f *clusterFlags) isPrivate() bool { return f.private || f.privateNet }

// An addrList is a flag's IP addresses, separated by commas.
type addrList []netip.Addr

func (l *addrList) Set(text string) error {
	*l = nil
	if text == "" {
		return nil
	}
	for word := range strings.SplitSeq(text, ",") {
		addr, err := netip.ParseAddr(strings.TrimSpace(word))
		if err != nil {
			return err
		}
		*l = append(*l, addr.Unmap())
	}
	return nil
}

func (l *addrList) String() string {
	var words []string
	for _, addr := range *l {
		words = append(words, addr.String())
	}
	return strings.Join(words, ",")
}

func (*addrList) Type() string { return "IP" }

// plan returns each device's address. One that is not valid is left for the device to choose.
func (f *clusterFlags) plan(cmd *cobra.Command) ([]netip.Addr, error) {
	addrs, count := slices.Clone(f.addrs), f.devices
	if !cmd.Flags().Changed("devices") {
		count = max(1, len(addrs))
	}
	switch {
	case count < 1 || count > provider.MaxDevices:
		return nil, usageErrorf("a run cannot have %d devices; --devices must be from 1 to %d", count, provider.MaxDevices)
	case len(addrs) > 1 && len(addrs) != count:
		return nil, usageErrorf("--addr has %d addresses, but --devices is %d; give one for each device, or only the first", len(addrs), count)
	case f.isPrivate() && f.config.Link != rxe.LinkUDP:
		return nil, usageErrorf("a private network has a link of its own; leave out --link")
	case count > 1 && f.onStream():
		return nil, usageErrorf("a stream link carries one device, not %d; leave out --devices", count)
	case len(addrs) == 0 && !f.isPrivate():
		return make([]netip.Addr, count), nil
	case len(addrs) == 0:
		addrs = append(addrs, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	for len(addrs) < count {
		next := addrs[len(addrs)-1].Next()
		if !next.IsValid() {
			return nil, usageErrorf("too few addresses follow %v for %d devices; give --addr a lower one", addrs[0], count)
		}
		addrs = append(addrs, next)
	}
	for i, addr := range addrs {
		if slices.Contains(addrs[:i], addr) {
			return nil, usageErrorf("--addr has %v twice; each device needs its own", addr)
		}
	}
	return addrs, nil
}

// A cluster is the open devices of one run, with the capture that they share.
type cluster struct {
	devices []*device
	file    *output.File // nil without --pcap, as are the next two
	writer  *capture.Writer
	packets *capture.Recorder
}

func (f *clusterFlags) open(cmd *cobra.Command) (*cluster, error) {
	addrs, err := f.plan(cmd)
	if err != nil {
		return nil, err
	}
	faults, err := f.faultsOf(len(addrs))
	if err != nil {
		return nil, err
	}
	c := new(cluster)
	if f.pcap != "" {
		if c.file, err = output.Open("--pcap", f.pcap, output.Private); err != nil {
			return nil, err
		}
		c.writer = capture.NewWriter(c.file)
		c.packets = capture.NewRecorder(c.writer)
	}
	var network *private.Network
	if f.isPrivate() {
		network = new(private.Network)
	}
	printer := newTracePrinter(cmd.ErrOrStderr())
	for i, name := range deviceNames(len(addrs)) {
		label := name + ": "
		if len(addrs) == 1 {
			label = ""
		}
		// What the devices share is done here, and taken out of each one's flags.
		one := deviceFlags{config: f.config, socketBuffer: f.socketBuffer, stats: f.stats, label: label, socketless: network != nil}
		one.config.Addr, one.config.Faults, one.config.FaultsIn = addrs[i], faults[i].out, faults[i].in
		if f.trace {
			one.config.Tracer = printer.tracer(label, one.config.Tracer)
		}
		if network != nil {
			bridge.Place(&one.config, bridge.Network{Attach: network.Attach})
		}
		d, err := one.openWith(cmd, netip.Addr{}, c.openRecorded)
		if err != nil {
			c.discard()
			return nil, err
		}
		c.devices = append(c.devices, d)
	}
	return c, nil
}

// openRecorded is rxe.Open, with the device's packets in the cluster's capture.
func (c *cluster) openRecorded(cfg rxe.Config) (*rxe.Device, error) {
	if c.packets == nil {
		return rxe.Open(cfg)
	}
	var record atomic.Pointer[trace.Tracer] // set once the device has an address
	next := cfg.Tracer
	cfg.Tracer = func(e trace.Event) {
		if record := record.Load(); record != nil {
			(*record)(e)
		}
		if next != nil {
			next(e)
		}
	}
	d, err := rxe.Open(cfg)
	if err == nil {
		record.Store(new(c.packets.Add(d.Info().Addrs)))
	}
	return d, err
}

func (c *cluster) engines() (engines []*engine.Device) {
	for _, d := range c.devices {
		engines = append(engines, bridge.Engine(d.Device))
	}
	return engines
}

func (c *cluster) addrs() (addrs addrList) {
	for _, d := range c.devices {
		addrs = append(addrs, d.Addr())
	}
	return addrs
}

func (c *cluster) printStats() {
	for _, d := range c.devices {
		d.printStats()
	}
}

// discard undoes an open that failed part way.
func (c *cluster) discard() {
	for _, d := range c.devices {
		_ = d.Close()
	}
	c.file.Discard()
}

// finish is device.finish for every device, and completes the capture.
func (c *cluster) finish(err *error) {
	for _, d := range c.devices {
		d.finish(err)
	}
	if c.file == nil {
		return
	}
	if captureErr := errors.Join(c.writer.Close(), c.file.Close()); captureErr != nil && *err == nil {
		*err = fmt.Errorf("the capture is incomplete: %w", captureErr)
	}
}

// A tracePrinter prints the events of several devices, on one time line.
type tracePrinter struct {
	mu    sync.Mutex
	out   labelledWriter
	print trace.Tracer
}

func newTracePrinter(w io.Writer) *tracePrinter {
	p := &tracePrinter{out: labelledWriter{Writer: w}}
	p.print = printingTracer(&p.out, nil)
	return p
}

func (p *tracePrinter) tracer(label string, next trace.Tracer) trace.Tracer {
	return func(e trace.Event) {
		p.mu.Lock()
		p.out.label = label
		p.print(e)
		p.mu.Unlock()
		if next != nil {
			next(e)
		}
	}
}

// A labelledWriter is given whole lines, and starts each with a label.
type labelledWriter struct {
	io.Writer
	label string
}

func (w *labelledWriter) Write(line []byte) (int, error) {
	n, err := w.Writer.Write(append([]byte(w.label), line...))
	return max(0, n-len(w.label)), err
}
