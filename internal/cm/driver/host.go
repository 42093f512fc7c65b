package driver

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/qp"
)

// Share starts one connection manager for the devices of a host, none of which may have one yet.
// It ends when any of them is closed.
func Share(devices []*engine.Device) (*Service, error) {
	h := newHost(devices)
	for _, g := range h {
		if _, err := g.device.Service("cm", func() (engine.Service, error) { return g, g.start() }); err != nil {
			return nil, err
		}
	}
	return h[0].service, nil
}

// A host is the QP1 of each device, as the Device of their Service.
type host []*gsi

func newHost(devices []*engine.Device) (h host) {
	first := devices[0]
	config := cm.Config{
		GUID: first.GUID(), PKey: first.PKey(), MTU: first.ActiveMTU(), MaxDepth: qp.MaxReadDepth, Rand: rand.New(first),
		TrafficClass: first.TrafficClass(), Others: map[netip.Addr]cm.Device{},
	}
	for _, device := range devices {
		h = append(h, newGSI(device))
		config.Addrs = append(config.Addrs, device.Addrs()...)
	}
	for _, other := range devices[1:] {
		for _, addr := range other.Addrs() {
			config.Others[addr.WithZone("")] = cm.Device{GUID: other.GUID(), MTU: other.ActiveMTU()}
		}
	}
	service := NewService(config, h)
	for _, g := range h {
		g.service = service
	}
	return h
}

// Now implements Device.
func (h host) Now() time.Duration { return time.Duration(h[0].device.Clock().Now()) }

// AfterFunc implements Device.
func (h host) AfterFunc(d time.Duration, f func()) func() { return h[0].device.Clock().AfterFunc(d, f) }

// Send implements Device.
func (h host) Send(d cm.Datagram) {
	owner := slices.IndexFunc(h, func(g *gsi) bool { return DevicePath(g.device, cm.Path{Local: d.Local}).SourceIndex >= 0 })
	h[max(owner, 0)].send(d)
}
