package main

import (
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/provider"
)

// clusterFlags are the device flags of a command that opens several devices, perhaps on a network of their own.
type clusterFlags struct {
	deviceFlags
	privateNet bool
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	f.deviceFlags.register(flags)
	addr := flags.Lookup("addr")
	addr.Value = (*addrList)(&f.Addrs)
	addr.Usage = "the device's own `IP` address, or one for each device, with commas (default: the first free 127.0.0.x, which reaches only this host)"
	flags.Lookup("faults").Usage += "; fail=ibv_reg_mr:40 fails a call; for one device, start with its name, as in rxe1:fatal=3s"
	flags.IntVar(&f.Devices, "devices", 1, "give the program `N` devices: rxe0, rxe1 and so on")
	flags.BoolVar(&f.Private, "private", false, "put the devices on a network of their own, which nothing outside can reach")
	flags.BoolVar(&f.privateNet, "private-net", false, "as --private, and in a network namespace, so that TCP ports are private too")
}

// An addrList is a flag's IP addresses, separated by commas.
type addrList []netip.Addr

func (l *addrList) Set(text string) error {
	*l = nil
	if text == "" {
		return nil
	}
	for word := range strings.SplitSeq(text, ",") {
		addr, err := netip.ParseAddr(strings.TrimSpace(word))
		if err != nil {
			return err
		}
		*l = append(*l, addr.Unmap())
	}
	return nil
}

func (l *addrList) String() string {
	var words []string
	for _, addr := range *l {
		words = append(words, addr.String())
	}
	return strings.Join(words, ",")
}

func (*addrList) Type() string { return "IP" }

// settle completes the options, and checks them.
func (f *clusterFlags) settle(cmd *cobra.Command) error {
	f.ServesCalls = true
	f.Private = f.Private || f.privateNet
	if !cmd.Flags().Changed("devices") {
		f.Devices = 0
	} else if f.Devices < 1 {
		return usageErrorf("--devices must be from 1 to %d, not %d", provider.MaxDevices, f.Devices)
	}
	if spec, err := stream.Parse(string(f.Config.Link)); err == nil && spec.Clock { // nothing would let the testbench run
		return usageErrorf("a program keeps the host's time, so it cannot run on the testbench's; leave out the link's option clock")
	}
	return f.Check()
}
