//go:build linux && (amd64 || arm64)

package provider

import "net/netip"

// privateAddrs returns the address of each device, if they are on a private network.
func (c *Config) privateAddrs() (addrs []netip.Addr) {
	if !c.Private {
		return nil
	}
	for _, device := range c.Devices {
		addrs = append(addrs, device.Addrs()[0])
	}
	return addrs
}
