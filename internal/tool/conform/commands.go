package conform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/packet"
)

// Commands are the shell commands that stand in for a device's host software. Any may be empty.
type Commands struct{ Reset, Setup, Post, Poll string }

// Attach makes them the functions of a fixed QP.
func (c Commands) Attach(fixed *conformance.FixedQP, stderr io.Writer, timeScale float64) {
	sh := shell{stderr, timeScale}
	if c.Reset != "" {
		fixed.Reset = func(ctx context.Context) error { return sh.run(ctx, "--reset", c.Reset, nil, sh.stderr) }
	}
	if c.Setup != "" {
		fixed.Setup = func(ctx context.Context, s conformance.Settings) error {
			return sh.run(ctx, "--setup", c.Setup, settingsVariables(s), sh.stderr)
		}
	}
	if c.Post != "" {
		fixed.Post = func(ctx context.Context, p conformance.Posting) error {
			return sh.run(ctx, "--post", c.Post, postingVariables(p), sh.stderr)
		}
	}
	if c.Poll != "" {
		fixed.Poll = func(ctx context.Context) (conformance.Status, error) { return sh.poll(ctx, c.Poll) }
	}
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
	cmd.Stdout = stdout
	cmd.Stderr = sh.stderr
	cmd.WaitDelay = 100 * time.Millisecond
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
