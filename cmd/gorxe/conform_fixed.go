package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/packet"
)

// fixedDevice holds the flags of gorxe conform that describe a device with a fixed QP.
type fixedDevice struct {
	fixedQP
	flags                    *pflag.FlagSet
	ops                      []string
	reset, setup, post, poll string
	resetEach, streams       bool
}

func (d *fixedDevice) register() *pflag.FlagSet {
	d.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	d.fixedQP.register(d.flags)
	d.flags.StringSliceVar(&d.ops, "ops", []string{"write", "read", "atomic"}, "`list` of what the --peer device's responder has, of write, read, atomic and send; or none")
	d.flags.StringVar(&d.reset, "reset", "", "shell `command` that restores the --peer device's QP, so that it can get the cases that end a connection")
	d.flags.StringVar(&d.setup, "setup", "", "shell `command` like --reset, which is also told the PSNs, depth and timers that a case needs")
	d.flags.BoolVar(&d.resetEach, "reset-each", false, "reset the --peer device before every case")
	d.flags.StringVar(&d.post, "post", "", "shell `command` that makes the --peer device send a message, for the requester cases")
	d.flags.StringVar(&d.poll, "poll", "", "shell `command` that prints the status of the --peer device's next completion, if it has one")
	d.flags.BoolVar(&d.streams, "streams", false, "the --peer device sends by itself: drop, NAK and delay its packets, and judge how it recovers")
	return d.flags
}

var operationsByName = map[string][]packet.Operation{
	"write": {packet.OpWrite}, "read": {packet.OpRead}, "send": {packet.OpSend},
	"atomic": {packet.OpCompareSwap, packet.OpFetchAdd, packet.OpAtomicWrite},
}

// configure returns nil if the device is of another kind.
func (d *fixedDevice) configure(sh shell) (fixed *conformance.FixedQP, err error) {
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
	if d.reset != "" {
		fixed.Reset = func(ctx context.Context) error { return sh.run(ctx, "--reset", d.reset, nil, sh.stderr) }
	}
	if d.setup != "" {
		fixed.Setup = func(ctx context.Context, s conformance.Settings) error {
			return sh.run(ctx, "--setup", d.setup, settingsVariables(s), sh.stderr)
		}
	}
	if d.post != "" {
		fixed.Post = func(ctx context.Context, p conformance.Posting) error {
			return sh.run(ctx, "--post", d.post, postingVariables(p), sh.stderr)
		}
	}
	if d.poll != "" {
		fixed.Poll = func(ctx context.Context) (conformance.Status, error) { return sh.poll(ctx, d.poll) }
	}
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

func variable[V any](name string, value V) string { return fmt.Sprintf("GORXE_%s=%v", name, value) }

func settingsVariables(s conformance.Settings) []string {
	forbidden := map[packet.Operation]string{packet.OpWrite: "write", packet.OpRead: "read", packet.OpFetchAdd: "atomic"}
	return []string{
		variable("NEEDS", strings.Join(s.Needs, " ")), variable("PSN", uint32(s.PSN)), variable("SEND_PSN", uint32(s.SendPSN)),
		variable("MTU", s.MTU), variable("DEPTH", s.Depth), variable("TIMEOUT", s.Timeout), variable("RETRIES", s.Retries),
		variable("RNR_RETRIES", s.RNRRetries), variable("RNR_TIMER", uint8(s.RNRTimer)), variable("TRAFFIC_CLASS", s.TrafficClass),
		variable("QP_FORBIDS", forbidden[s.QPForbids]), variable("REGION_FORBIDS", forbidden[s.RegionForbids]),
	}
}

func postingVariables(p conformance.Posting) []string {
	op := strings.ToLower(p.Op.String())
	if p.Receive {
		op = "receive"
	}
	var needs []string
	for name, needed := range map[string]bool{
		"imm": p.Imm != 0, "invalidate": p.Invalidate != 0, "solicited": p.Solicited, "fence": p.Fence, "unsignaled": p.Unsignaled,
	} {
		if needed {
			needs = append(needs, name)
		}
	}
	slices.Sort(needs)
	hex := func(name string, value uint64) string { return variable(name, fmt.Sprintf("%#x", value)) }
	return []string{
		variable("OP", op), variable("NEEDS", strings.Join(needs, " ")), variable("LENGTH", p.Length), hex("VA", p.VA), hex("RKEY", uint64(p.RKey)),
		hex("IMM", uint64(p.Imm)), hex("INVALIDATE", uint64(p.Invalidate)), hex("COMPARE", p.Compare), hex("SWAP_ADD", p.SwapAdd),
	}
}

// A shell runs the commands that stand in for a device's host software.
type shell struct {
	stderr    io.Writer
	timeScale float64
}

// exitUnsupported is how a command says that the device cannot do what is asked. Automake's tests skip with it.
const exitUnsupported = 77

func (sh shell) run(ctx context.Context, flag, command string, variables []string, stdout io.Writer) error {
	limit := time.Duration(max(1, sh.timeScale) * float64(time.Minute))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took more than %v", limit))
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Env = append(os.Environ(), variables...)
	// What the command leaves running, such as the device itself, may keep its output open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, sh.stderr, 100*time.Millisecond
	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case cmd.ProcessState.ExitCode() == exitUnsupported:
		err = fmt.Errorf("%w: %w", err, errors.ErrUnsupported)
	}
	return fmt.Errorf("%s %q: %w", flag, command, cmp.Or(context.Cause(ctx), err))
}

var statusName = regexp.MustCompile(`^(SUCCESS|[A-Z_]+_ERR|)$`)

func (sh shell) poll(ctx context.Context, command string) (conformance.Status, error) {
	var out bytes.Buffer
	if err := sh.run(ctx, "--poll", command, nil, &out); err != nil {
		return "", err
	}
	status := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(out.String())), "IBV_WC_")
	if !statusName.MatchString(status) {
		return "", fmt.Errorf("--poll %q printed %.80q; it must print nothing, or one status such as SUCCESS or RETRY_EXC_ERR", command, out.String())
	}
	return conformance.Status(status), nil
}
