package main

import (
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/tool/conform"
	"github.com/gorxe/gorxe/packet"
)

// fixedDevice holds the flags of gorxe conform that describe a device with a fixed QP.
type fixedDevice struct {
	fixedQP
	flags              *pflag.FlagSet
	ops                []string
	commands           conform.Commands
	resetEach, streams bool
}

func (d *fixedDevice) register() *pflag.FlagSet {
	d.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	d.fixedQP.register(d.flags)
	d.flags.StringSliceVar(&d.ops, "ops", []string{"write", "read", "atomic"}, "`list` of what the --peer device's responder has, of write, read, atomic and send; or none")
	d.flags.StringVar(&d.commands.Reset, "reset", "", "shell `command` that restores the --peer device's QP, so that it can get the cases that end a connection")
	d.flags.StringVar(&d.commands.Setup, "setup", "", "shell `command` like --reset, which is also told the PSNs, depth and timers that a case needs")
	d.flags.BoolVar(&d.resetEach, "reset-each", false, "reset the --peer device before every case")
	d.flags.StringVar(&d.commands.Post, "post", "", "shell `command` that makes the --peer device send a message, for the requester cases")
	d.flags.StringVar(&d.commands.Poll, "poll", "", "shell `command` that prints the status of the --peer device's next completion, if it has one")
	d.flags.BoolVar(&d.streams, "streams", false, "the --peer device sends by itself: drop, NAK and delay its packets, and judge how it recovers")
	return d.flags
}

var operationsByName = map[string][]packet.Operation{
	"write": {packet.OpWrite}, "read": {packet.OpRead}, "send": {packet.OpSend},
	"atomic": {packet.OpCompareSwap, packet.OpFetchAdd, packet.OpAtomicWrite},
}

// configure returns nil if the device is of another kind.
func (d *fixedDevice) configure(stderr io.Writer, timeScale float64) (fixed *conformance.FixedQP, err error) {
	if !d.peer.IsValid() {
		d.flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = usageErrorf("--%s describes a device with a fixed QP, and needs --peer", flag.Name)
			}
		})
		return nil, err
	}
	lacks, err := d.lacks()
	if err := cmp.Or(d.check(), err); err != nil {
		return nil, err
	}
	for _, name := range []string{"rkey", "va", "length"} {
		if !d.flags.Changed(name) && !d.streams && !slices.Contains(lacks, packet.OpWrite) {
			return nil, usageErrorf("--%s is missing: the cases need a region of the device's memory to write, unless it only sends (--ops none)", name)
		}
	}
	fixed = &conformance.FixedQP{
		Addr: d.peer, QPN: d.qpn, TesterQPN: d.localQPN, PSN: d.psn, SendPSN: d.localPSN, PKey: d.pkey, MTU: d.mtu,
		RKey: d.rkey, VA: d.va, Length: int(d.length), Lacks: lacks, ResetEach: d.resetEach, Streams: d.streams,
	}
	d.commands.Attach(fixed, stderr, timeScale)
	return fixed, nil
}

func (d *fixedDevice) lacks() ([]packet.Operation, error) {
	lacks := maps.Clone(operationsByName)
	for _, name := range d.ops {
		if operationsByName[name] == nil && (name != "none" || len(d.ops) > 1) {
			return nil, usageErrorf("--ops takes write, read, atomic and send, or none alone, not %q", name)
		}
		delete(lacks, name)
	}
	if lacks["write"] != nil && len(lacks) < len(operationsByName) {
		return nil, usageErrorf("--ops lacks write: a responder needs WRITE to be tested, and a device that only sends takes --ops none")
	}
	return slices.Concat(slices.Collect(maps.Values(lacks))...), nil
}
