package analyze

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/link/capture"
)

const maxPauseSources = 1000

// Pauses counts the Ethernet flow control frames that stop a sender.
type Pauses struct {
	PFC  [8]int `json:"pfc"`  // by priority
	Link int    `json:"link"` // for all priorities at once
}

// A PauseSource is a port that sent pause frames.
type PauseSource struct {
	MAC    string        `json:"mac"`           // empty if the capture has no link headers
	Addr   netip.Addr    `json:"addr,omitzero"` // if just one host sends RoCEv2 from that MAC
	Frames int           `json:"frames"`
	Frame  int           `json:"frame"` // the first of them
	First  time.Duration `json:"first_ns"`
	Last   time.Duration `json:"last_ns"`
	Pauses
}

// Name gives the source's MAC, with its IP address if that is known.
func (s PauseSource) Name() string {
	if s.Addr.IsValid() {
		return fmt.Sprintf("%s (%v)", s.MAC, s.Addr)
	}
	return cmp.Or(s.MAC, "an unknown port")
}

// add reports whether a MAC control frame is a pause. A time of zero lets the sender go on, so it is none.
func (p *Pauses) add(control []byte) (paused bool) {
	const linkPause, priorityPause = 0x0001, 0x0101
	before := *p
	switch {
	case len(control) >= 4 && be.Uint16(control) == linkPause && be.Uint16(control[2:]) != 0:
		p.Link++
	case len(control) >= 20 && be.Uint16(control) == priorityPause:
		for priority := range p.PFC {
			if control[3]>>priority&1 != 0 && be.Uint16(control[4+2*priority:]) != 0 {
				p.PFC[priority]++
			}
		}
	}
	return *p != before
}

func (a *analysis) pause(contents capture.Contents) {
	if !a.pauses.add(contents.Data) {
		return
	}
	a.timeline.add(a.moment(), Activity{Pauses: 1})
	source := a.pausers[contents.Source]
	if source == nil {
		if len(a.pausers) == maxPauseSources {
			return
		}
		source = &PauseSource{Frame: a.frames, First: a.now}
		a.pausers[contents.Source] = source
	}
	source.add(contents.Data)
	source.Frames++
	source.Last = a.now
}

// pauseSources names the sources, with the busiest first.
func (a *analysis) pauseSources() []PauseSource {
	owners := map[capture.MAC]netip.Addr{}
	for _, f := range a.flows.all {
		if f.packets == 0 {
			continue
		}
		if owner, taken := owners[f.mac]; !taken {
			owners[f.mac] = f.src
		} else if owner != f.src {
			owners[f.mac] = netip.Addr{} // a router
		}
	}
	sources := []PauseSource{}
	for mac, source := range a.pausers {
		if mac != (capture.MAC{}) {
			source.MAC = net.HardwareAddr(mac[:]).String()
			source.Addr = owners[mac]
		}
		sources = append(sources, *source)
	}
	slices.SortFunc(sources, func(x, y PauseSource) int {
		return cmp.Or(cmp.Compare(y.Frames, x.Frames), cmp.Compare(x.Frame, y.Frame))
	})
	return sources
}
