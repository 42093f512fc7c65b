package main

import (
	"fmt"
	"io"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
)

const streamUsage = "stream:PATH, which listens for a simulator or QEMU (options after commas: bth, clock, mac=, peer-mac=, mtu="

func (f *deviceFlags) onStream() bool { return stream.Named(string(f.config.Link)) }

// announceStream says what a command is about to wait for, if its link is a stream.
func announceStream(stderr io.Writer, text string) {
	if spec, err := stream.Parse(text); err == nil {
		fmt.Fprintf(stderr, "waiting for a simulator to connect to %q\n", spec.Address)
	}
}

// checkClock refuses the bench's clock to a program that gorxe does not drive: nothing would let the bench run.
func (f *deviceFlags) checkClock(cmd *cobra.Command) error {
	if spec, err := stream.Parse(string(f.config.Link)); err == nil && spec.Clock && cmd.Name() == "run" {
		return usageErrorf("a program keeps the host's time, so it cannot run on the bench's; leave out the link's option clock")
	}
	return nil
}

func (d *device) cable() link.Cable { return bridge.Engine(d.Device).Info().Cable }

// awaitOtherEnd keeps timers from starting before there is anyone to answer.
func (d *device) awaitOtherEnd(cmd *cobra.Command, text string) error {
	if d.cable() == nil {
		return nil
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	announceStream(d.stderr, text)
	return d.cable().Await(ctx)
}

// explainCable prints what the link knows of a failure.
func (d *device) explainCable() {
	if d.cable() == nil {
		return
	}
	if trouble := d.cable().Trouble(); trouble != "" {
		fmt.Fprintf(d.stderr, "hint: %s\n", trouble)
	}
}

// tcpAddr returns where a server takes the TCP connection over which two ends swap
// their numbers. A stream link carries no TCP, and its address says nothing about the host's.
func (d *device) tcpAddr(addr netip.Addr) netip.Addr {
	if d.cable() != nil {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return addr
}
