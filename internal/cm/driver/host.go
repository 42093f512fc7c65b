package driver

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/qp"
)

// Of returns the connection manager of a device, and starts it on first use. From then on the device answers
// CM messages. Several devices given in the first call share one manager, which ends when any of them is closed.
func Of(devices ...*engine.Device) (*Service, error) {
	create := sync.OnceValue(func() host { return newHost(devices) })
	var service *Service
	for i, device := range devices {
		running, err := device.Service("cm", func() (engine.Service, error) { return create()[i], create()[i].start() })
		if err != nil {
			return nil, err
		}
		service = running.(*gsi).service
	}
	return service, nil
}

// A host is the QP1 of each device that shares a Service.
type host []*gsi

func newHost(devices []*engine.Device) (h host) {
	first := devices[0]
	config := cm.Config{PKey: first.PKey(), MaxDepth: qp.MaxReadDepth, Rand: rand.New(first), TrafficClass: first.TrafficClass()}
	for _, device := range devices {
		h = append(h, newGSI(device))
		for _, addr := range device.Addrs() {
			config.Addrs = append(config.Addrs, cm.LocalAddr{Addr: addr, GUID: device.GUID(), MTU: device.ActiveMTU()})
		}
	}
	service := NewService(config, first.Clock(), h.send)
	for _, g := range h {
		g.service = service
	}
	return h
}

// send sends a datagram from the device that has its source address.
func (h host) send(d cm.Datagram) {
	owner := slices.IndexFunc(h, func(g *gsi) bool { return DevicePath(g.device, cm.Path{Local: d.Local}).SourceIndex >= 0 })
	h[max(owner, 0)].send(d)
}
