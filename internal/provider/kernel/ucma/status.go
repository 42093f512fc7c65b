//go:build linux && (amd64 || arm64)

package ucma

import (
	"maps"
	"slices"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/status"
)

// Status adds the listeners and connections of all processes to a report.
func (d *Device) Status(r *status.Report) {
	d.Service.Run(func() {
		unread := map[*id]int{}
		for _, c := range d.channels {
			for _, e := range c.events {
				unread[e.owner]++
			}
		}
		for _, handle := range slices.Sorted(maps.Keys(d.ids)) {
			i := d.ids[handle]
			s := status.ID{Local: i.shownLocal(), QPN: i.QPN(), UnreadEvents: unread[i]}
			s.State, s.InHandshake = i.Phase()
			if i.state == abi.CMListening {
				p := r.Process(i.pid)
				p.Listeners = append(p.Listeners, s)
			} else if peer := i.shownRemote(); peer.IsValid() {
				s.Peer = peer
				p := r.Process(i.pid)
				p.Connections = append(p.Connections, s)
			}
		}
	})
}
