package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/tool/bench"
	"github.com/gorxe/gorxe/internal/tool/bytesize"
	"github.com/gorxe/gorxe/rxe"
)

type benchCommand struct {
	*cobra.Command
	device                   deviceFlags
	test                     bench.Test
	size                     bytesize.Size
	allSizes, listen, asJSON bool
	peer                     netip.Addr
	port                     uint16
}

func newBenchCommand() *cobra.Command {
	b := new(benchCommand)
	b.Command = &cobra.Command{
		Use:   "bench write|read|send|atomic",
		Short: "Measure bandwidth, message rate and latency",
		Long: `Measure bandwidth, message rate and latency, through real sockets with the ICRC
checked, and verify the data afterwards.

Alone, it starts its own peer as a second process on loopback. Between hosts, run
--listen on one and --peer on the other; the client chooses the test.`,
		Example: `  gorxe bench write
  gorxe bench send --latency --delay-acks
  gorxe bench --listen --addr 192.0.2.1       (one host)
  gorxe bench read --peer 192.0.2.1 --all-sizes   (the other)`,
		Args:      cobra.MatchAll(cobra.MaximumNArgs(1), knownBenchOperation),
		ValidArgs: []string{string(bench.Write), string(bench.Read), string(bench.Send), string(bench.Atomic)},
		RunE:      func(_ *cobra.Command, args []string) error { return b.run(args) },
	}
	f := b.Flags()
	f.Var(&b.size, "size", "bytes in each message (default 64KiB, or 8 for latency and atomics)")
	f.BoolVar(&b.allSizes, "all-sizes", false, "test each power of two from 2 bytes to 8MiB")
	f.IntVar(&b.test.MTU, "mtu", 0, "path MTU in `BYTES` (default: the largest that both ends allow)")
	f.IntVar(&b.test.QPs, "qps", 1, "use `N` queue pairs at once")
	f.IntVar(&b.test.Depth, "depth", 0, "keep `N` requests outstanding on each queue pair (default: enough to fill the pipe)")
	f.DurationVar(&b.test.Duration, "duration", 0, "`TIME` for each size (default 2s, or 500ms with --all-sizes)")
	f.BoolVar(&b.test.Latency, "latency", false, "one request at a time; for send, a ping-pong that reports half a round trip")
	f.BoolVar(&b.device.Config.DelayACKs, "delay-acks", false, "let an ACK share a system call with the reply")
	f.BoolVar(&b.listen, "listen", false, "serve one client that runs with --peer")
	f.TextVar(&b.peer, "peer", netip.Addr{}, "`IP` address of a gorxe bench --listen")
	f.Uint16Var(&b.port, "port", 18516, "TCP `PORT` on which the two ends agree on a test")
	f.BoolVar(&b.asJSON, "json", false, "print one JSON object on a line for each size")
	b.device.register(f)
	b.MarkFlagsMutuallyExclusive("size", "all-sizes")
	b.MarkFlagsMutuallyExclusive("listen", "peer")
	return b.Command
}

func knownBenchOperation(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && !slices.Contains(cmd.ValidArgs, args[0]) {
		return fmt.Errorf("unknown operation %q; give write, read, send or atomic", args[0])
	}
	return nil
}

func (b *benchCommand) run(args []string) (err error) {
	if b.device.Config.ICRC == rxe.ICRCOff {
		return usageErrorf("--icrc off would flatter the result; a benchmark always checks it")
	}
	if b.device.OnStream() && !b.listen && !b.peer.IsValid() {
		return usageErrorf("a stream link has one other end, so gorxe cannot start its own peer; give --listen or the peer's address")
	}
	var tests []bench.Test
	if !b.listen {
		if tests, err = b.tests(args); err != nil {
			return &exitError{exitUsage, err}
		}
	}
	ctx, stop := untilInterrupted(b.Context())
	defer stop()
	d, err := b.device.open(b.Command, b.peer)
	if err != nil {
		return err
	}
	defer d.Finish(&err)
	if b.listen {
		return bench.Listen(ctx, d.Device(), netip.AddrPortFrom(d.TCPAddr(), b.port), b.ErrOrStderr())
	}
	server := netip.AddrPortFrom(b.peer, b.port).String()
	if !b.peer.IsValid() {
		var stopPeer func()
		if server, stopPeer, err = bench.StartPeer(ctx, b.peerFlags()); err != nil {
			return err
		}
		defer stopPeer()
	}
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", server)
	if err != nil {
		return fmt.Errorf("%w; start `gorxe bench --listen --addr %v` there first", err, b.peer)
	}
	defer conn.Close()
	return b.measure(ctx, bench.NewClient(d.Device(), conn), tests)
}

func (b *benchCommand) tests(args []string) (tests []bench.Test, err error) {
	if len(args) == 0 {
		return nil, errors.New("name the operation: write, read, send or atomic")
	}
	if own := b.device.addr; !b.peer.IsValid() && own.IsValid() && (own.Is6() || !own.IsLoopback()) {
		return nil, fmt.Errorf("alone, the benchmark runs between two 127.x.y.z addresses, not on %v; give --peer or --listen", own)
	}
	t, sizes, duration := b.test, []int{int(b.size)}, 2*time.Second
	t.Op = bench.Op(args[0])
	switch {
	case b.allSizes:
		sizes = nil
		duration = 500 * time.Millisecond
		for size := 2; size <= 8<<20; size *= 2 {
			sizes = append(sizes, size)
		}
	case b.Flags().Changed("size"):
	case t.Latency || t.Op == bench.Atomic:
		sizes[0] = 8
	default:
		sizes[0] = 64 << 10
	}
	t.Duration = cmp.Or(t.Duration, duration)
	for _, t.Size = range sizes {
		if err := t.Check(); err != nil {
			return nil, err
		}
		tests = append(tests, t)
	}
	return tests, nil
}

func (b *benchCommand) measure(ctx context.Context, client *bench.Client, tests []bench.Test) error {
	out := b.OutOrStdout()
	for i, t := range tests {
		if len(tests) == 1 || b.asJSON { // otherwise the growing table is the progress
			fmt.Fprintf(b.ErrOrStderr(), "measuring %s of %v for %v (%d of %d)\n", t.Op, bytesize.Size(t.Size), t.Duration, i+1, len(tests))
		}
		r, err := client.Run(ctx, t)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted")
		case err != nil:
			return err
		case b.asJSON:
			err = json.NewEncoder(out).Encode(r)
		default:
			printBenchRow(out, r, i == 0)
		}
		if !r.Verified {
			err = fmt.Errorf("the data was wrong after the test of %v; save the traffic with --pcap and report it as a bug", bytesize.Size(t.Size))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func printBenchRow(w io.Writer, r bench.Result, first bool) {
	if first {
		fmt.Fprintf(w, "%s, MTU %d, QPs %d\n", strings.ToUpper(string(r.Op)), r.MTU, r.QPs)
		fmt.Fprintf(w, "%10s %12s %10s %10s %10s %10s %12s %9s\n", "bytes", "messages", "MiB/s", "Mmsg/s", "p50 us", "p99 us", "retransmits", "verified")
	}
	fmt.Fprintf(w, "%10d %12d %10.1f %10.4f %10.2f %10.2f %12d %9v\n", r.Size, r.Messages, r.MiBPerS, r.MsgsPerS/1e6, r.P50Micros, r.P99Micros, r.Retransmits, r.Verified)
}

// peerFlags returns the device flags that a peer shares with this process.
func (b *benchCommand) peerFlags() (args []string) {
	b.Flags().Visit(func(f *pflag.Flag) {
		if slices.Contains([]string{"link", "no-offload", "recovery", "icrc", "tclass", "socket-buffer", "delay-acks"}, f.Name) {
			args = append(args, fmt.Sprintf("--%s=%v", f.Name, f.Value))
		}
	})
	for _, spec := range b.device.Faults {
		args = append(args, "--faults="+spec)
	}
	for _, spec := range b.device.FaultsIn {
		args = append(args, "--faults-in="+spec)
	}
	return args
}
