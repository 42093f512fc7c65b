package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/tool/pingpong"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
)

type pingpongFlags struct {
	device deviceFlags
	config pingpong.Config
	port   uint16
	json   bool
}

func newPingpongCommand() *cobra.Command {
	var f pingpongFlags
	cmd := &cobra.Command{
		Use:   "pingpong [SERVER]",
		Short: "Exchange messages with ibv_rc_pingpong, its UC and UD siblings, or another gorxe",
		Long: `Without SERVER, wait for one client; with it, be the client. The two swap addresses
over TCP, and then the server sends each of the client's messages back.

Give both sides the same -s, -m, -n and -p. Give a stock program -g with the index of
its RoCE v2 GID on this network. A server listens on loopback unless it has --addr.`,
		Example: "  gorxe pingpong --addr 192.0.2.1     # there: ibv_rc_pingpong -g 1 192.0.2.1\n" +
			"  gorxe pingpong --qp ud 192.0.2.2    # there, first: ibv_ud_pingpong -g 1",
		Args: cobra.MaximumNArgs(1),
		RunE: f.run,
	}
	flags, c := cmd.Flags(), &f.config
	flags.Var(qpTypeFlag(&c.Type, rxe.RC, rxe.UC, rxe.UD), "qp", "transport")
	flags.Uint16VarP(&f.port, "port", "p", 18515, "TCP `port` for the exchange of addresses")
	flags.IntVarP(&c.Size, "size", "s", 4096, "message size in `bytes`; for UD the default is 1024")
	flags.IntVarP(&c.MTU, "mtu", "m", 1024, "path MTU in `bytes`: 256, 512, 1024, 2048 or 4096")
	flags.IntVarP(&c.Iterations, "iters", "n", 1000, "`number` of exchanges")
	flags.IntVarP(&c.RxDepth, "rx-depth", "r", 500, "`number` of receives to keep posted")
	flags.BoolVarP(&c.Check, "chk", "c", false, "verify the data")
	flags.BoolVarP(&c.Events, "events", "e", false, "sleep until a completion comes, rather than poll")
	flags.IntP("gid-idx", "g", 0, "accepted and ignored: --addr chooses the GID")
	flags.Var(ackTimeoutFlag(&c.Timeout), "timeout", ackTimeoutUsage)
	flags.DurationVar(&c.Idle, "idle", 5*time.Second, "give up after this long without a packet; 0 waits for ever")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	f.device.register(flags)
	return cmd
}

func (f *pingpongFlags) check() error {
	switch c := f.config; {
	case c.Size < 0 || int64(c.Size) > rxe.MaxMessageLen:
		return usageErrorf("--size must be from 0 to %d, not %d", int64(rxe.MaxMessageLen), c.Size)
	case c.Type == rxe.UD && c.Size > packet.MaxPayloadLen:
		return usageErrorf("--size must be at most %d for UD, which sends one packet, not %d", packet.MaxPayloadLen, c.Size)
	case c.Iterations < 1:
		return usageErrorf("--iters must be at least 1, not %d", c.Iterations)
	case c.RxDepth < 1 || c.RxDepth > rxe.MaxWRs:
		return usageErrorf("--rx-depth must be from 1 to %d, not %d", rxe.MaxWRs, c.RxDepth)
	case c.Idle < 0:
		return usageErrorf("--idle must not be negative")
	}
	return checkMTUFlag(f.config.MTU)
}

func (f *pingpongFlags) run(cmd *cobra.Command, args []string) (err error) {
	if f.config.Type == rxe.UD && !cmd.Flags().Changed("size") {
		f.config.Size = 1024
	}
	if !cmd.Flags().Changed("idle") { // never give up between two tries
		f.config.Idle = max(f.config.Idle, 2*f.config.Timeout.Duration())
	}
	if err := f.check(); err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	var server netip.Addr
	if len(args) == 1 {
		if server, err = pingpong.Resolve(ctx, args[0]); err != nil {
			return usageErrorf("%w", err)
		}
	}
	d, err := f.device.open(cmd, server)
	if err != nil {
		return err
	}
	defer d.Finish(&err)
	player, err := pingpong.New(d.Device(), f.config)
	if errors.Is(err, rxe.ErrMTU) {
		return usageErrorf("%w", err)
	}
	if err != nil {
		return err
	}

	text := cmd.OutOrStdout()
	if f.json {
		text = io.Discard
	}
	fmt.Fprintf(text, "  local address:  %v\n", player.Local)
	if server.IsValid() {
		err = player.Dial(ctx, netip.AddrPortFrom(server, f.port))
	} else {
		err = awaitPingpongClient(ctx, player, netip.AddrPortFrom(d.TCPAddr(), f.port), cmd.ErrOrStderr())
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(text, "  remote address: %v\n", player.Remote)
	r, err := player.Play(ctx)
	if err != nil {
		return err
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), r)
	}
	fmt.Fprintf(text, "%d bytes in %.2f seconds = %.2f Mbit/sec\n", r.Bytes, r.Seconds, r.MbitPerSecond)
	fmt.Fprintf(text, "%d iters in %.2f seconds = %.2f usec/iter\n", r.Iterations, r.Seconds, r.UsecPerIteration)
	return nil
}

func awaitPingpongClient(ctx context.Context, player *pingpong.Player, addr netip.AddrPort, stderr io.Writer) error {
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return fmt.Errorf("%w; choose another port with -p", err)
	}
	fmt.Fprintf(stderr, "waiting for a client on %v\n", listener.Addr())
	return player.Accept(ctx, listener)
}
