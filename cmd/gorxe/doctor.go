package main

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/tool/doctor"
	"github.com/gorxe/gorxe/internal/tool/usage"
)

func newDoctorCommand() *cobra.Command {
	var (
		flags  deviceFlags
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "doctor [PEER]",
		Short: "Check what this host allows, and why a peer might not answer",
		Long: `Check what this host allows, and why a peer might not answer.

Each lack comes with its fix. Given a peer, doctor also asks its connection
manager for a port where nothing listens, and expects a refusal.

The exit status is 1 if a check fails; a warning does not count.`,
		Example: "  gorxe doctor\n  gorxe doctor 192.0.2.2",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var peer netip.Addr
			if len(args) > 0 {
				if peer, err = netip.ParseAddr(args[0]); err != nil {
					return usageErrorf("%q is not an IP address; give the one in the peer's GID", args[0])
				}
			}
			findings, err := examineDevice(cmd, &flags, peer.Unmap())
			if err != nil {
				return err
			}
			findings = append(doctor.Run(os.DirFS("/")), findings...)
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), struct {
					Checks []doctor.Finding `json:"checks"`
				}{findings})
			} else {
				printFindings(cmd.OutOrStdout(), findings)
			}
			if err == nil && slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Status == doctor.Fail }) {
				return &exitError{status: exitFailed}
			}
			return err
		},
	}
	flags.register(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

// examineDevice makes the checks that depend on an address. Only bad usage is an error.
func examineDevice(cmd *cobra.Command, flags *deviceFlags, peer netip.Addr) (findings []doctor.Finding, err error) {
	d, err := flags.open(cmd, peer)
	if usage.Is(err) {
		return nil, err
	}
	if err != nil {
		addr := flags.addr
		if !addr.IsValid() && peer.IsValid() {
			addr, _ = link.SourceFor(peer)
		}
		return []doctor.Finding{doctor.KernelDevices(os.DirFS("/"), interfaceName(addr)), doctor.Failure(doctor.PortCheck, err)}, nil
	}
	defer d.Finish(&err)
	device := bridge.Engine(d.Device())
	findings = append(findings, doctor.KernelDevices(os.DirFS("/"), interfaceName(d.Device().Addr())))
	findings = append(findings, doctor.Link(device.Info(), device.ActiveMTU(), cmp.Or(int(flags.socketBuffer), link.DefaultBuffer))...)
	if peer.IsValid() {
		findings = append(findings, doctor.Peer(cmd.Context(), device, peer))
	}
	return findings, nil
}

// interfaceName names the interface that holds addr, or else the loopback one.
func interfaceName(addr netip.Addr) string {
	if iface, err := link.InterfaceOf(addr); err == nil {
		return iface.Name
	}
	return "lo"
}

func printFindings(w io.Writer, findings []doctor.Finding) {
	for _, f := range findings {
		fmt.Fprintf(w, "%-4s  %-14s  %s\n", f.Status, f.Check, f.Detail)
		if f.Fix != "" {
			fmt.Fprintf(w, "%20s  %s\n", "fix:", f.Fix)
		}
	}
}
