//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"github.com/gorxe/gorxe/internal/testing/veth"
)

// These measure between two hosts, which are network namespaces on a veth pair of MTU 1500.

var errNeedsRoot = errors.New("making network namespaces needs root")

// betweenHosts gives a measurement a pair of hosts of its own.
func betweenHosts(measure func(hosts *veth.Pair) (mibPerS float64, err error)) func(string) ([]figure, error) {
	return func(name string) ([]figure, error) {
		if os.Geteuid() != 0 {
			return nil, errNeedsRoot
		}
		hosts, err := veth.New(1500)
		if err != nil {
			return nil, err
		}
		defer hosts.Close()
		rate, err := measure(hosts)
		if err != nil {
			return nil, err
		}
		return []figure{{name, "MiB/s", rate}}, nil
	}
}

func on(h veth.Host, cmd *exec.Cmd) *exec.Cmd {
	moved := h.Command(context.Background(), cmd.Args...)
	moved.Err = errors.Join(moved.Err, cmd.Err)
	return moved
}

func hostTCP(hosts *veth.Pair) (float64, error) {
	server, client := iperf3Commands(hosts.Server.Addr)
	return iperf3Rate(on(hosts.Server, server), on(hosts.Client, client))
}

func hostBench(op string) func(*veth.Pair) (float64, error) {
	return func(hosts *veth.Pair) (float64, error) {
		server := exec.Command(gorxe, "bench", "--listen", "--addr", hosts.Server.Addr)
		out, err := clientOf(on(hosts.Server, server), on(hosts.Client, benchCommand(op, "--peer", hosts.Server.Addr)))
		result, err := benchResult(out, err)
		return result.MiBPerS, err
	}
}

// hostWriteBW runs ib_write_bw between two `gorxe run`s with the given flags.
func hostWriteBW(serverFlags, clientFlags []string) func(*veth.Pair) (float64, error) {
	return func(hosts *veth.Pair) (float64, error) {
		const size, bandwidthColumn = 64 << 10, 3
		argv, err := perftestArgs("ib_write_bw", size, "-D", strconv.Itoa(max(2, int(duration.Seconds()))))
		if err != nil {
			return 0, err
		}
		server := underRun(hosts.Server.Addr, slices.Concat(serverFlags, argv)...)
		client := underRun(hosts.Client.Addr, slices.Concat(clientFlags, argv, []string{hosts.Server.Addr})...)
		row, err := perftestRow(size, on(hosts.Server, server), on(hosts.Client, client))
		if err != nil {
			return 0, err
		}
		return row[bandwidthColumn], nil
	}
}

// renumbered has every packet reach the server with the IPv4 ID 0, as it may from a NIC that segments.
func renumbered(measure func(*veth.Pair) (float64, error)) func(*veth.Pair) (float64, error) {
	return func(hosts *veth.Pair) (float64, error) {
		if err := errors.Join(hosts.SendSinglePackets(), hosts.Server.OnArrival("udp dport 4791 ip id set 0")); err != nil {
			return 0, err
		}
		return measure(hosts)
	}
}

var (
	offload   = []string{"--offload"}
	noOffload = []string{"--no-offload"}
	rawLink   = []string{"--link=raw"} // which checks the ICRC exactly, and passes for another maker's device
)
