package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/internal/tool/output"
	"github.com/gorxe/gorxe/internal/tool/peer"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

type peerFlags struct {
	device deviceFlags
	fixed  fixedQP
	config peer.Config
	size   uint32
	dump   string
	json   bool
}

var peerOperations = map[string]rxe.Op{"write": rxe.OpWrite, "read": rxe.OpRead, "send": rxe.OpSend}

func newPeerCommand() *cobra.Command {
	var f peerFlags
	cmd := &cobra.Command{
		Use:   "peer --peer IP --qpn N [write|read|send]...",
		Short: "Talk to a device that has fixed numbers and no handshake, such as an FPGA",
		Long: `With no operation named, be the target: serve a region that starts as the pattern, and
report what the other device does. --rkey, --va and --length then describe gorxe's
region; by default it has a random key, address 0 and 4096 bytes.

With operations, issue --count of each in turn, carrying the pattern. --rkey, --va and
--length then describe the other device's region, which the requests go through in order.`,
		Example: "  gorxe peer --peer 192.0.2.2 --qpn 0x100 --rkey 0x1234 --length 65536 --verify --dump region.bin\n" +
			"  gorxe peer --peer 192.0.2.2 --qpn 0x100 --rkey 0x1234 --va 0x80000000 --length 4096 --verify write read",
		ValidArgs: []string{"write", "read", "send"},
		RunE:      f.run,
	}
	flags, c := cmd.Flags(), &f.config
	f.fixed.register(flags)
	flags.Var(qpTypeFlag(&c.Type, rxe.RC, rxe.UC), "qp", "transport")
	flags.Var(ackTimeoutFlag(&c.Timeout), "timeout", ackTimeoutUsage)
	flags.Uint8Var(&c.Retries, "retries", 7, "`number` of resends before a request fails, 0 to 7")
	flags.Var(numberIn(&f.size, 0, rxe.MaxMessageLen), "size", "bytes in each request, or in the longest SEND that a target takes (default --length)")
	flags.IntVar(&c.Count, "count", 0, "`number` of requests of each kind (default 1); a target stops after this many operations")
	flags.IntVar(&c.Depth, "depth", 1, "`number` of requests outstanding at once, up to 128")
	flags.DurationVar(&c.Idle, "idle", 0, "a target stops after this long without a packet (default: wait until interrupted)")
	flags.Var(&c.Pattern, "pattern", "the data: bytes counts 00 01 02, words counts in 32-bit little-endian, HEX repeats")
	flags.BoolVar(&c.Verify, "verify", false, "compare the data that arrives with the pattern")
	flags.StringVar(&f.dump, "dump", "", "at the end, save the target's region, or what the READs fetched, to `FILE`")
	flags.BoolVar(&f.json, "json", false, "print a summary as JSON, and the rest to standard error")
	f.device.Config.Recovery = rxe.RecoveryClassic // a device in bring-up should see only the resends that its own faults cause
	f.device.register(flags)
	return cmd
}

// check checks the flags, fills in the defaults that depend on others, and returns the operations.
func (f *peerFlags) check(given func(flag string) bool, args []string) (ops []rxe.Op, err error) {
	for _, arg := range args {
		op, ok := peerOperations[arg]
		if !ok {
			return nil, usageErrorf("unknown operation %q; give write, read or send, or none to be the target", arg)
		}
		ops = append(ops, op)
	}
	x, c := &f.fixed, &f.config
	if !given("length") {
		x.length = max(4096, f.size)
	}
	if !given("size") {
		f.size = x.length
	}
	target, reads := len(ops) == 0, slices.Contains(ops, rxe.OpRead)
	if !target && !given("count") {
		c.Count = 1
	}
	switch usesRegion := reads || slices.Contains(ops, rxe.OpWrite); {
	case c.Count < 0 || c.Count == 0 && !target:
		err = usageErrorf("--count must be at least 1, not %d", c.Count)
	case c.Depth < 1 || c.Depth > rxe.MaxReadDepth:
		err = usageErrorf("--depth must be from 1 to %d, not %d", rxe.MaxReadDepth, c.Depth)
	case c.Retries > 7:
		err = usageErrorf("--retries must be from 0 to 7, not %d", c.Retries)
	case c.Idle < 0 || c.Idle > 0 && !target:
		err = usageErrorf("--idle must be positive, and is for a target; requests are bounded by --timeout and --retries")
	case usesRegion && !given("rkey"):
		err = usageErrorf("--rkey is missing: give the key of the other device's region, with its --va and --length")
	case usesRegion && f.size > x.length:
		err = usageErrorf("--size %d does not fit the region's --length, %d", f.size, x.length)
	case reads && c.Type == rxe.UC:
		err = usageErrorf("UC has no READ; use --qp rc")
	case !target && !reads && (c.Verify || f.dump != ""):
		err = usageErrorf("--verify and --dump need data to arrive; add the operation read")
	default:
		err = x.check()
	}
	c.Remote = x.peer
	c.RemoteQPN = x.qpn
	c.RemotePSN = x.psn
	c.LocalQPN = x.localQPN
	c.LocalPSN = x.localPSN
	c.MTU = x.mtu
	c.Region = rxe.Remote{Addr: x.va, Key: x.rkey}
	c.Length = int(x.length)
	c.Size = int(f.size)
	if target && !given("rkey") {
		c.Region.Key = rxe.Key(rand.Uint32())
	}
	f.device.Config.PKey = x.pkey
	if !f.device.Config.Offload { // a device in bring-up should see packets as a NIC sends them
		f.device.Config.NoOffload = true
	}
	return ops, err
}

func (f *peerFlags) run(cmd *cobra.Command, args []string) (err error) {
	ops, err := f.check(cmd.Flags().Changed, args)
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	text := cmd.OutOrStdout()
	if f.json {
		text = cmd.ErrOrStderr()
	}
	f.config.Report = func(op peer.Operation) { fmt.Fprintln(text, op) }
	target := peer.NewTarget(f.config)
	explain := explainFirstTrouble(cmd.ErrOrStderr())
	note := func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), "note:", text) }
	headers := peer.HeaderWatch{Say: note}
	defer headers.Finish() // once the device has closed
	f.device.Config.Tracer = func(e trace.Event) {
		explain(e)
		headers.Trace(e)
		if len(ops) == 0 {
			target.Trace(e)
		}
	}
	d, err := f.device.open(cmd, f.fixed.peer)
	if err != nil {
		return err
	}
	defer d.Finish(&err)

	work := target.Serve
	if len(ops) == 0 {
		f.config.Region, err = target.Start(d.Device())
	} else {
		var initiator *peer.Initiator
		initiator, err = peer.NewInitiator(d.Device(), f.config, ops)
		work = initiator.Issue
	}
	if errors.Is(err, rxe.ErrMTU) || errors.Is(err, rxe.ErrInvalid) || errors.Is(err, rxe.ErrUnreachable) {
		return usageErrorf("%w", err)
	}
	if err != nil {
		return err
	}
	dump, err := output.Open("--dump", f.dump, output.Private)
	if err != nil {
		return err
	}

	report := f.newReport(d.Device().Addr())
	f.printSettings(text, report)
	if len(ops) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "waiting for requests; stop with Ctrl-C")
	}
	var memory []byte
	stopWatching := func() {}
	if !f.device.OnStream() {
		stopWatching = peer.WatchHost(note)
	}
	report.Summary, memory, err = work(ctx)
	stopWatching()
	err = errors.Join(err, dump.Save(func(w io.Writer) error {
		_, err := w.Write(memory)
		return err
	}))
	if f.json {
		return errors.Join(err, printJSON(cmd.OutOrStdout(), report))
	}
	fmt.Fprintln(text, report.Summary)
	return err
}

// peerReport is what --json prints.
type peerReport struct {
	Local  peerEnd `json:"local"`
	Remote peerEnd `json:"remote"`
	RKey   rxe.Key `json:"rkey"`
	VA     uint64  `json:"va"`
	Length int     `json:"length"`
	peer.Summary
}

type peerEnd struct {
	Addr netip.Addr `json:"addr"`
	QPN  rxe.QPN    `json:"qpn"`
	PSN  rxe.PSN    `json:"psn"` // the first that it expects
}

func (f *peerFlags) newReport(local netip.Addr) peerReport {
	c := f.config
	return peerReport{
		Local: peerEnd{local, c.LocalQPN, c.LocalPSN}, Remote: peerEnd{c.Remote, c.RemoteQPN, c.RemotePSN},
		RKey: c.Region.Key, VA: c.Region.Addr, Length: c.Length,
	}
}

func (f *peerFlags) printSettings(w io.Writer, r peerReport) {
	const end = "%-7s %v, QPN %v, expects PSN 0x%06x first\n"
	fmt.Fprintf(w, end, "local", r.Local.Addr, r.Local.QPN, r.Local.PSN)
	fmt.Fprintf(w, end, "remote", r.Remote.Addr, r.Remote.QPN, r.Remote.PSN)
	fmt.Fprintf(w, "%-7v P_Key 0x%04x, MTU %d, ACK timeout %v, %s\n",
		f.config.Type, f.fixed.pkey, f.config.MTU, (*ackTimeoutValue)(&f.config.Timeout), spelling.Count(f.config.Retries, "retry"))
	fmt.Fprintf(w, "region  rkey %v, address %#x, %s, pattern %v\n", r.RKey, r.VA, spelling.Count(r.Length, "byte"), &f.config.Pattern)
}

// explainFirstTrouble returns a tracer that prints the first event of each kind
// that a wrong QPN, PSN or key causes. Later ones would only repeat it.
func explainFirstTrouble(w io.Writer) trace.Tracer {
	recovery := []trace.Kind{trace.SequenceNAKSent, trace.SequenceNAKReceived, trace.DuplicateRequest, trace.RNRReceived, trace.TimerExpired}
	printed := map[trace.Kind]bool{}
	return func(e trace.Event) {
		if !printed[e.Kind] && (e.Kind.IsDrop() || slices.Contains(recovery, e.Kind)) {
			printed[e.Kind] = true
			fmt.Fprintf(w, "note: %v: %s (--trace shows any more)\n", e, e.Kind.Explanation())
		}
	}
}
