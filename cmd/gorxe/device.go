package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/tool/bytesize"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// deviceFlags are the flags of every command that opens a device.
type deviceFlags struct {
	config       rxe.Config // a command may set the fields that have no flag
	socketBuffer bytesize.Size
	faults       []string
	faultsIn     []string
	pcap         string
	trace, stats bool
	label        string // starts each line about the device, where there are several
	socketless   bool   // it has a queue in place of a socket
}

func (f *deviceFlags) register(flags *pflag.FlagSet) {
	c := &f.config
	flags.TextVar(&c.Addr, "addr", netip.Addr{}, "the device's own `IP` address (default: the one that routes to the server, or else the first free 127.0.0.x)")
	flags.StringVar((*string)(&c.Link), "link", string(rxe.LinkUDP), "`KIND` of link: udp; raw, which sees whole IP headers and needs CAP_NET_RAW; or "+streamUsage+")")
	flags.BoolVar(&c.NoOffload, "no-offload", false, "send one packet per datagram, with a zero UDP checksum, as NICs do")
	flags.BoolVar(&c.Offload, "offload", false, "use GSO towards IPv4 peers on other hosts too: faster, but safe only if the peer is gorxe")
	recoveryUsage := "`MODE` of loss recovery: fast, or classic, which waits for the ACK timeout as Linux's rxe does"
	if c.Recovery == "" {
		recoveryUsage += " (default: fast, but classic with an aimed fault or no retries)"
	}
	flags.StringVar((*string)(&c.Recovery), "recovery", string(c.Recovery), recoveryUsage)
	flags.StringVar((*string)(&c.ICRC), "icrc", string(rxe.ICRCStrict), "ICRC check `MODE`: strict, loose (admits a sender that clears DF) or off")
	flags.Uint8Var(&c.TrafficClass, "tclass", 0, "IP traffic class `N` (the DSCP times 4)")
	flags.Var(&f.socketBuffer, "socket-buffer", "socket buffer to ask for, such as 208KiB (default 4MiB)")
	flags.StringArrayVar(&f.faults, "faults", nil, "damage sent packets as `SPEC` says, such as loss=1%,seed=7 or drop=write:3 or down=2s,up=5s (may be repeated)")
	flags.StringArrayVar(&f.faultsIn, "faults-in", nil, "damage received packets as `SPEC` says (may be repeated)")
	flags.StringVar(&f.pcap, "pcap", "", "save every packet to a pcap `FILE`")
	flags.BoolVar(&f.trace, "trace", false, "print each packet and decision to standard error")
	flags.BoolVar(&f.stats, "stats", false, "print the device's counters to standard error at the end")
}

// A device is an open device with the reporting that its flags asked for.
type device struct {
	*rxe.Device
	stats      bool
	socketless bool
	capture    *output.File
	stderr     io.Writer
}

// open opens the device. A client passes its server's address; others pass the zero Addr.
func (f *deviceFlags) open(cmd *cobra.Command, server netip.Addr) (*device, error) {
	return f.openWith(cmd, server, rxe.Open)
}

// openWith is open for another way to get a device, such as a simulated network's.
func (f *deviceFlags) openWith(cmd *cobra.Command, server netip.Addr, open func(rxe.Config) (*rxe.Device, error)) (_ *device, err error) {
	cfg, d := f.config, &device{stats: f.stats, socketless: f.socketless, stderr: &labelledWriter{cmd.ErrOrStderr(), f.label}}
	cfg.SocketBuffer = int(f.socketBuffer)
	if err := f.setFaults(&cfg); err != nil {
		return nil, err
	}
	if err := f.checkClock(cmd); err != nil {
		return nil, err
	}
	server = server.Unmap()
	if !cfg.Addr.IsValid() && f.onStream() {
		cfg.Addr = stream.DefaultAddr(server)
	}
	if !cfg.Addr.IsValid() && server.IsValid() && (!server.IsLoopback() || server.Is6()) {
		if cfg.Addr, err = link.SourceFor(server); err != nil {
			return nil, err
		}
	}
	if f.trace {
		cfg.Tracer = printingTracer(d.stderr, cfg.Tracer)
	}
	if f.pcap != "" {
		if d.capture, err = output.Open("--pcap", f.pcap, output.Private); err != nil {
			return nil, err
		}
		cfg.Capture = d.capture
	}
	if d.Device, err = open(cfg); err == nil {
		if err = d.awaitOtherEnd(cmd, string(cfg.Link)); err != nil {
			err = errors.Join(err, d.Close())
		}
	}
	if err != nil {
		d.capture.Discard()
		if errors.Is(err, rxe.ErrInvalid) || errors.Is(err, rxe.ErrUnreachable) {
			err = &exitError{exitUsage, err}
		}
		return nil, err
	}
	if !f.config.Addr.IsValid() {
		fmt.Fprintf(d.stderr, "using address %v (choose another with --addr)\n", d.Addr())
	}
	if granted := d.Info().SocketBuffer; granted < cfg.SocketBuffer {
		fmt.Fprintf(d.stderr, "the host granted a socket buffer of only %v; for more, run `sysctl -w net.core.rmem_max=%d`\n", bytesize.Size(granted), cfg.SocketBuffer)
	}
	return d, nil
}

func printingTracer(w io.Writer, next trace.Tracer) trace.Tracer {
	var start time.Time
	return func(e trace.Event) {
		if start.IsZero() {
			start = e.Time
		}
		if e.Kind != trace.ResponseQueued { // the packet's own line says as much
			fmt.Fprintf(w, "%11.6f %v\n", e.Time.Sub(start).Seconds(), e)
		}
		if next != nil {
			next(e)
		}
	}
}

// finish closes the device and reports on it. Call it as `defer d.finish(&err)`:
// if the command failed, it also says what the counters suggest.
func (d *device) finish(err *error) {
	closeErr := errors.Join(d.Close(), d.capture.Close())
	d.printStats()
	counters := d.Counters()
	d.printHints(counters, *err != nil)
	if sendErr := d.SendError(); sendErr != nil {
		fmt.Fprintf(d.stderr, "hint: the host refused %d packets, last: %v; check the route, its MTU and the firewall\n", counters[trace.SendError], sendErr)
	}
	if *err != nil {
		d.explainCable()
	} else {
		*err = closeErr
	}
}

func (d *device) printHints(counters map[trace.Kind]uint64, failed bool) {
	hint := func(kind trace.Kind, fix string) {
		if counters[kind] > 0 {
			fmt.Fprintf(d.stderr, "hint: %v is %d: %s\n", kind, counters[kind], fix)
		}
	}
	if d.socketless {
		hint(trace.SocketOverflow, "the device's queue overflowed, so packets were lost; raise --socket-buffer")
	} else {
		hint(trace.SocketOverflow, "the socket buffer overflowed, so packets had to be sent again; raise net.core.rmem_max with sysctl, and --socket-buffer")
	}
	if failed {
		for _, h := range hints {
			hint(h.kind, h.fix)
		}
	}
}

// printStats prints the counters, if --stats asked for them.
func (d *device) printStats() {
	counters := d.Counters()
	for _, kind := range trace.Kinds() {
		if d.stats && (counters[kind] > 0 || kind <= trace.RecvCompleted) { // rxe's counters always show
			fmt.Fprintf(d.stderr, "%-24v %d\n", kind, counters[kind])
		}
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
