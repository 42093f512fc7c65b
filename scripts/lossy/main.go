//go:build linux

// Lossy prints three tables: gorxe beside TCP on a veth pair that drops packets at random;
// fast recovery beside classic where nothing is lost; and many peers sending to one. It
// makes network namespaces of its own, and needs root, ip, ethtool, nft and iperf3:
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
	"time"

	"github.com/gorxe/gorxe/internal/testing/veth"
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

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w: %s%s", cmd, err, out, &stderr)
	}
	return out, nil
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
	hosts, err := veth.New(9000)
	if err != nil {
		return err
	}
	defer hosts.Close()
	// A network loses single packets, and never a whole GSO send.
	if err := hosts.SendSinglePackets(); err != nil {
		return err
	}
	server, client := hosts.Server, hosts.Client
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
	cmd := server.Command(ctx, self, "-incast")
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	return cmd.Run()
}
