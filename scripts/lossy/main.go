//go:build linux

// Lossy prints three tables: gorxe beside TCP on a veth pair that drops datagrams at random;
// fast recovery beside classic where nothing is lost; and many peers sending to one. It
// makes network namespaces of its own, and needs root, ip, nft and iperf3:
//
//	go run ./scripts/lossy [-rounds 3] [-duration 500ms] [-before GORXE]
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"
)

var (
	rounds   = flag.Int("rounds", 3, "rounds to take the median of")
	duration = flag.Duration("duration", 500*time.Millisecond, "of each measurement; TCP's is rounded up to a second")
	before   = flag.String("before", "", "a gorxe `binary` to take the place of classic recovery where nothing is lost")
	incast   = flag.Bool("incast", false, "run only the incast, in this namespace")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	run := compare
	if *incast {
		run = runIncast
	}
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "lossy:", err)
		defer os.Exit(1)
	}
}

// A host is a network namespace with one end of the pair.
type host struct{ name, addr string }

func (h host) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", h.name}, args...)...)
}

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w: %s%s", cmd, err, out, &stderr)
	}
	return out, nil
}

func connect(ctx context.Context, a, b host) error {
	commands := []string{"netns add " + a.name, "netns add " + b.name,
		fmt.Sprintf("-n %s link add wire type veth peer name wire netns %s", a.name, b.name)}
	for _, h := range []host{a, b} {
		commands = append(commands, "-n "+h.name+" link set lo up", "-n "+h.name+" link set wire mtu 9000 up",
			"-n "+h.name+" addr add "+h.addr+"/24 dev wire")
	}
	for _, command := range commands {
		if _, err := output(exec.CommandContext(ctx, "ip", strings.Fields(command)...)); err != nil {
			return err
		}
	}
	return nil
}

// drop loses some of each thousand datagrams that reach the host. A GSO send counts as one, for TCP too.
func (h host) drop(ctx context.Context, perMille int) error {
	cmd := h.command(ctx, "nft", "-f", "-")
	rules := "flush ruleset\n"
	if perMille > 0 {
		rules += fmt.Sprintf("table inet lossy {\nchain in {\ntype filter hook input priority 0\niifname wire numgen random mod 1000 < %d drop\n}\n}\n", perMille)
	}
	cmd.Stdin = strings.NewReader(rules)
	_, err := output(cmd)
	return err
}

func compare(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "lossy")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	gorxe := filepath.Join(dir, "gorxe")
	if _, err := output(exec.CommandContext(ctx, "go", "build", "-o", gorxe, "github.com/gorxe/gorxe/cmd/gorxe")); err != nil {
		return err
	}
	server, client := host{filepath.Base(dir) + "-a", "192.0.2.1"}, host{filepath.Base(dir) + "-b", "192.0.2.2"}
	defer func() {
		_ = exec.Command("ip", "netns", "del", server.name).Run()
		_ = exec.Command("ip", "netns", "del", client.name).Run()
	}()
	if err := connect(ctx, server, client); err != nil {
		return err
	}
	if err := printLossy(ctx, gorxe, server, client); err != nil {
		return err
	}
	if err := printLossless(ctx, gorxe, client); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := server.command(ctx, self, "-incast")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
