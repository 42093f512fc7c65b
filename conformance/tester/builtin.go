package tester

import (
	"context"
	"net/netip"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/rxe"
)

// gorxeHost opens gorxe as the device under test. This file is the only place
// where the package touches the engine.
func gorxeHost(config Config) (*Host, error) {
	open := func(addr netip.Addr) (*rxe.Device, error) {
		return rxe.Open(rxe.Config{Addr: addr, Link: rxe.Link(config.linkKind()), Recovery: config.recovery()})
	}
	var device *rxe.Device
	var err error
	if config.DeviceAddr.IsValid() {
		device, err = open(config.DeviceAddr)
	} else {
		device, err = onFreeLoopback(config.Addr, open)
	}
	if err != nil {
		return nil, err
	}
	return &Host{
		newSession: func(context.Context) (agent.Verbs, error) { return native.Open(device), nil },
		close:      device.Close,
	}, nil
}

func (c *Config) recovery() rxe.Recovery {
	if c.FastRecovery {
		return rxe.RecoveryFast
	}
	return rxe.RecoveryClassic
}
