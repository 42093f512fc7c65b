package main

import (
	"context"
	"net/netip"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/tool/bytesize"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/rxe"
)

// deviceFlags are the flags of every command that opens a device.
type deviceFlags struct {
	cluster.Options // a command may set the fields that have no flag
	addr            netip.Addr
	socketBuffer    bytesize.Size
}

const streamUsage = "stream:PATH, which listens for a simulator or QEMU (options after commas: bth, clock, mac=, peer-mac=, mtu="

func (f *deviceFlags) register(flags *pflag.FlagSet) {
	c := &f.Config
	flags.TextVar(&f.addr, "addr", netip.Addr{}, "the device's own `IP` address (default: the one that routes to the server, or else the first free 127.0.0.x)")
	flags.StringVar((*string)(&c.Link), "link", string(rxe.LinkUDP), "`KIND` of link: udp; raw, which sees whole IP headers and needs CAP_NET_RAW; or "+streamUsage+")")
	flags.BoolVar(&c.NoOffload, "no-offload", false, "send one packet per datagram, with a zero UDP checksum, as NICs do")
	flags.BoolVar(&c.Offload, "offload", false, "always use GSO, without first learning whether the peer takes it")
	recoveryUsage := "`MODE` of loss recovery: fast, or classic, which waits for the ACK timeout as Linux's rxe does"
	if c.Recovery == "" {
		recoveryUsage += " (default fast)"
	}
	flags.StringVar((*string)(&c.Recovery), "recovery", string(c.Recovery), recoveryUsage)
	flags.StringVar((*string)(&c.ICRC), "icrc", string(rxe.ICRCStrict), "ICRC check `MODE`: strict, loose (admits a sender that clears DF) or off")
	flags.Uint8Var(&c.TrafficClass, "tclass", 0, "IP traffic class `N` (the DSCP times 4)")
	flags.Var(&f.socketBuffer, "socket-buffer", "socket buffer to ask for, such as 208KiB (default 4MiB)")
	flags.StringArrayVar(&f.Faults, "faults", nil, "damage sent packets as `SPEC` says, such as loss=1%,seed=7 or drop=write:3 or down=2s,up=5s (may be repeated)")
	flags.StringArrayVar(&f.FaultsIn, "faults-in", nil, "damage received packets as `SPEC` says (may be repeated)")
	flags.StringVar(&f.Pcap, "pcap", "", "save every packet to a pcap `FILE`")
	flags.BoolVar(&f.Trace, "trace", false, "print each packet and decision to standard error")
	flags.BoolVar(&f.Stats, "stats", false, "print the device's counters to standard error at the end")
}

// options returns what the flags say. A client passes its server's address; others pass the zero Addr.
func (f *deviceFlags) options(server netip.Addr) cluster.Options {
	o := f.Options
	o.Server = server
	o.Config.SocketBuffer = int(f.socketBuffer)
	if f.addr.IsValid() {
		o.Addrs = []netip.Addr{f.addr}
	}
	return o
}

// open opens the devices, and stops waiting for a simulator at Ctrl-C.
func (f *deviceFlags) open(cmd *cobra.Command, server netip.Addr) (*cluster.Cluster, error) {
	ctx := cmd.Context()
	if f.OnStream() {
		var stop context.CancelFunc
		ctx, stop = untilInterrupted(ctx)
		defer stop()
	}
	return cluster.Open(ctx, f.options(server), cmd.ErrOrStderr())
}
