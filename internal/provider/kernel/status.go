//go:build linux && (amd64 || arm64)

package kernel

import (
	"fmt"

	"github.com/gorxe/gorxe/internal/provider/process"
	"github.com/gorxe/gorxe/internal/provider/status"
	"github.com/gorxe/gorxe/trace"
)

// Dir returns the run's own folder, which Close removes.
func (k *Kernel) Dir() string { return k.dir }

// Status describes what the programs hold, and if asked, what those that have only just ended held.
func (k *Kernel) Status(withEnded bool) *status.Report {
	r := &status.Report{Processes: []*status.Process{}}
	for i, e := range k.engines {
		d := status.Device{Name: fmt.Sprintf("rxe%d", i), Addr: e.Addrs()[0], State: status.Active, Packets: e.Counter(trace.PacketSent) + e.Counter(trace.PacketReceived)}
		if e.CheckPresent() != nil {
			d.State = status.Removed
		} else if !e.PortActive() {
			d.State = status.Down
		}
		r.Devices = append(r.Devices, d)
	}
	k.verbs.Status(r, withEnded)
	k.cm.Status(r)
	for _, p := range r.Processes {
		p.Name = process.Thread(p.PID).Name()
	}
	return r
}

// Settle returns once the programs can see the removal of each device that has been removed.
func (k *Kernel) Settle() {
	for i, e := range k.engines {
		if e.CheckPresent() != nil {
			k.removals[i]()
		}
	}
}
