//go:build linux && (amd64 || arm64)

package uverbs

import (
	"cmp"
	"slices"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// An Origin numbers a context or an object, and says which process made it.
type Origin struct {
	Number uint32
	PID    int
}

func (h *Host) newOrigin(pid int) Origin { return Origin{h.serials.Add(1), pid} }

// A Resource describes a context or an object, for `rdma resource`. Each kind sets the fields that it has.
type Resource struct {
	Origin
	Context, PD, SRQ uint32 // their numbers
	Users            uint64 // of a PD or a CQ
	Size             uint64 // of a region or a CQ

	QPN  packet.QPN
	Type qp.Type
	Attr qp.Attr
}

// Resources is what programs hold on a device, oldest first.
type Resources struct{ Contexts, PDs, CQs, QPs, MRs, SRQs []Resource }

// Resources lists what programs hold on the device.
func (d *Device) Resources() (all Resources) {
	for _, c := range d.ownContexts() {
		c.describe(&all)
	}
	for _, list := range [][]Resource{all.Contexts, all.PDs, all.CQs, all.QPs, all.MRs, all.SRQs} {
		slices.SortFunc(list, func(a, b Resource) int { return cmp.Compare(a.Number, b.Number) })
	}
	return all
}

func (c *Context) describe(all *Resources) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all.Contexts = append(all.Contexts, Resource{Origin: c.origin})
	users := c.countUsers()
	for o, origin := range c.origins {
		r := Resource{Origin: origin, Context: c.origin.Number, Users: users[o]}
		switch o := o.(type) {
		case *domain:
			all.PDs = append(all.PDs, r)
		case *completionQueue:
			r.Size = uint64(o.ring.Depth())
			all.CQs = append(all.CQs, r)
		case *region:
			r.PD = c.origins[o.pd].Number
			r.Size = o.given.Length
			all.MRs = append(all.MRs, r)
		case *sharedQueue:
			r.PD = c.origins[o.pd].Number
			all.SRQs = append(all.SRQs, r)
		case *queuePair:
			r.PD = c.origins[o.pd].Number
			r.SRQ = c.origins[o.srq].Number
			r.QPN = o.Number()
			r.Type = o.qpType
			r.Attr, _ = o.Query() // it fails only on a closed device
			all.QPs = append(all.QPs, r)
		}
	}
}

func (c *Context) countUsers() map[object]uint64 {
	users := map[object]uint64{}
	for _, o := range c.objects {
		switch o := o.(type) {
		case *region:
			users[o.pd]++
		case *window:
			users[o.pd]++
		case *addressHandle:
			users[o.pd]++
		case *sharedQueue:
			users[o.pd]++
		case *queuePair:
			users[o.pd]++
			users[o.cqs[0]]++
			users[o.cqs[1]]++
		}
	}
	return users
}
