package tester

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/agent"
)

// A Host is the software that drives a device: an agent, or gorxe's own verbs.
// Each case gets a session of its own, whose end frees all that the case made.
type Host struct {
	agent.Device
	addr       netip.Addr
	newSession func(context.Context) (agent.Verbs, error)
	close      func() error
}

func openHost(ctx context.Context, config Config) (h *Host, err error) {
	if config.Agent != "" {
		h = agentHost(config)
	} else if h, err = gorxeHost(config); err != nil {
		return nil, err
	}
	session, err := h.newSession(ctx)
	if err == nil {
		h.Device, err = session.QueryDevice()
		err = errors.Join(err, session.Close())
	}
	if err == nil {
		h.addr, err = chooseAddr(h.Addrs, config)
	}
	if err != nil {
		return nil, errors.Join(err, h.close())
	}
	return h, nil
}

func agentHost(config Config) *Host {
	const timeout = 10 * time.Second
	return &Host{
		newSession: func(ctx context.Context) (agent.Verbs, error) {
			return agent.Dial(ctx, config.Agent, config.Token, max(timeout, config.Scaled(timeout)))
		},
		close: func() error { return nil },
	}
}

// chooseAddr prefers the address at which the agent was reached, and then IPv4.
func chooseAddr(addrs []netip.Addr, config Config) (netip.Addr, error) {
	if want := config.DeviceAddr; want.IsValid() {
		if !slices.Contains(addrs, want.WithZone("")) {
			return want, fmt.Errorf("%w: %v is not one of the device's RoCEv2 addresses, which are %v", ErrConfig, want, addrs)
		}
		return want, nil
	}
	usable := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool {
		return a.Is6() && a.IsLinkLocalUnicast() || config.Addr.IsValid() && a.Is4() != config.Addr.Is4()
	})
	if len(usable) == 0 {
		return netip.Addr{}, fmt.Errorf("none of the device's RoCEv2 addresses %v is routable and of the tester's family; give its interface one that is", addrs)
	}
	if reached, err := netip.ParseAddrPort(config.Agent); err == nil && slices.Contains(usable, reached.Addr()) {
		return reached.Addr(), nil
	}
	return usable[max(0, slices.IndexFunc(usable, netip.Addr.Is4))], nil
}

// NeedHost skips the case on a device that nothing drives.
func (t *T) NeedHost() *Host {
	if t.Host == nil {
		t.Skip("needs an agent on the device's host")
	}
	return t.Host
}

// Verbs returns the case's session on the device.
func (t *T) Verbs() agent.Verbs {
	if t.session == nil {
		session, err := t.NeedHost().newSession(t.Context)
		if err != nil {
			t.Stop(err)
		}
		t.session = session
		t.PD = t.AllocPD()
	}
	return t.session
}

// AllocPD makes another protection domain.
func (t *T) AllocPD() agent.PD {
	pd, err := t.Verbs().AllocPD()
	t.Must(err)
	return pd
}

// NewID returns an ID for a work request.
func (t *T) NewID() uint64 {
	t.lastID++
	return t.lastID
}
