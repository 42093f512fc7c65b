package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/internal/tool/demo"
	"github.com/gorxe/gorxe/rxe/sim"
)

func newDemoCommand() *cobra.Command {
	var flags deviceFlags
	var simulated, asJSON bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch two devices do a SEND, a WRITE, a READ and an atomic",
		Long: `Open two devices on loopback, have them do each kind of RDMA operation, check the
bytes and draw the packets. Off Linux, the devices are on a simulated network.

--addr, --pcap, --trace and --stats concern the client, which sees every packet.`,
		Example: "  gorxe demo\n  gorxe demo --faults drop=write:2 --pcap demo.pcap",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var d demo.Demo
			err := runDemo(cmd, &d, flags, simulated)
			drawing, result := d.Outcome()
			result.Simulated = simulated
			out := cmd.OutOrStdout()
			switch {
			case len(result.Operations) == 0:
			case asJSON:
				return errors.Join(err, printJSON(out, result))
			default:
				where := "over real UDP on loopback"
				if simulated {
					where = "on a simulated network"
				}
				fmt.Fprintf(out, "Two RoCEv2 devices in this process, %s.\n\n", where)
				err = errors.Join(err, drawing.WriteText(out))
				if err == nil {
					fmt.Fprintln(out, "\nAll four operations succeeded. To see what happens when packets are lost,\ntry `gorxe learn`.")
				}
			}
			return err
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().BoolVar(&simulated, "sim", runtime.GOOS != "linux", "use the simulated network in place of sockets")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func runDemo(cmd *cobra.Command, d *demo.Demo, flags deviceFlags, simulated bool) (err error) {
	if addr := flags.addr.Unmap(); addr.Is6() {
		return usageErrorf("--addr %v is IPv6, and the server takes an IPv4 loopback address; give one such as 127.0.0.5", addr)
	}
	if flags.OnStream() {
		return usageErrorf("the demo plays both ends, so it has no use for a stream link; `gorxe peer` talks to a simulator")
	}
	if simulated {
		network, err := sim.New(sim.Config{})
		if err != nil {
			return err
		}
		flags.Open = network.Open
	}
	flags.Config.Tracer = d.Tracer(ladder.Left)
	client, err := flags.open(cmd, netip.Addr{})
	if err != nil {
		return err
	}
	defer client.Finish(&err)

	quiet := flags.options(netip.Addr{})
	quiet.Addrs = nil
	quiet.Config.Tracer = d.Tracer(ladder.Right)
	quiet.Pcap = ""
	quiet.Trace = false
	server, err := cluster.Open(cmd.Context(), quiet, io.Discard)
	if err != nil {
		return err
	}
	defer server.Finish(&err)
	return d.Run(cmd.Context(), client.Device(), server.Device())
}
