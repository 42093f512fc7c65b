package cluster

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/provider"
	"github.com/gorxe/gorxe/internal/provider/callfault"
	"github.com/gorxe/gorxe/internal/tool/usage"
	"github.com/gorxe/gorxe/rxe"
)

var firstLoopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Check checks the options, and opens nothing.
func (o *Options) Check() error {
	_, _, err := o.plan()
	return err
}

// plan returns each device's configuration, and the calls that are to fail.
func (o *Options) plan() ([]rxe.Config, []callfault.Fault, error) {
	addrs, err := o.PlanAddrs()
	if err != nil {
		return nil, nil, err
	}
	out, calls, err := mergeFaults("--faults", o.Faults, len(addrs), o.ServesCalls, fault.Spec.Check)
	if err != nil {
		return nil, nil, err
	}
	in, _, err := mergeFaults("--faults-in", o.FaultsIn, len(addrs), false, fault.Spec.CheckPackets)
	if err != nil {
		return nil, nil, err
	}
	configs := slices.Repeat([]rxe.Config{o.Config}, len(addrs))
	for i := range configs {
		configs[i].Addr = addrs[i]
		configs[i].Faults = out[i]
		configs[i].FaultsIn = in[i]
	}
	return configs, calls, nil
}

// PlanAddrs returns each device's address. One that is not valid is left for the device to choose.
func (o *Options) PlanAddrs() ([]netip.Addr, error) {
	addrs, server := slices.Clone(o.Addrs), o.Server.Unmap()
	count := cmp.Or(o.Devices, len(addrs), 1)
	switch {
	case count > provider.MaxDevices:
		return nil, usage.Errorf("a run cannot have %d devices; --devices must be from 1 to %d", count, provider.MaxDevices)
	case len(addrs) > 1 && len(addrs) != count:
		return nil, usage.Errorf("--addr has %d addresses, but --devices is %d; give one for each device, or only the first", len(addrs), count)
	case o.Private && o.Config.Link != rxe.LinkUDP:
		return nil, usage.Errorf("a private network has a link of its own; leave out --link")
	case count > 1 && o.OnStream():
		return nil, usage.Errorf("a stream link carries one device, not %d; leave out --devices", count)
	case len(addrs) > 0:
	case o.Private:
		addrs = append(addrs, firstLoopback)
	case o.OnStream():
		addrs = append(addrs, stream.DefaultAddr(server))
	case server.IsValid() && (!server.IsLoopback() || server.Is6()):
		addr, err := link.SourceFor(server)
		return []netip.Addr{addr}, err
	default:
		return make([]netip.Addr, count), nil
	}
	for len(addrs) < count {
		next := addrs[len(addrs)-1].Next()
		if !next.IsValid() {
			return nil, usage.Errorf("too few addresses follow %v for %d devices; give --addr a lower one", addrs[0], count)
		}
		addrs = append(addrs, next)
	}
	for i, addr := range addrs {
		if slices.Contains(addrs[:i], addr) {
			return nil, usage.Errorf("--addr has %v twice; each device needs its own", addr)
		}
	}
	return addrs, nil
}
