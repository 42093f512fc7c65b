package analyze

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// maxGaps is how many gaps in a stream may wait to be filled.
const maxGaps = 32

// A gap is PSNs that the stream passed over: lost on the way to the capture
// point, overtaken, or missed by the capture.
type gap struct {
	from, to packet.PSN // to is the first PSN after it
	opened   moment
	hidden   bool // they may lie in the part of a frame that was cut off
}

func (a *analysis) openGap(f *flow, from, to packet.PSN, p *seen) {
	s := &f.requests
	if !s.blind {
		a.annotate(Info, p, "the capture has not shown %s", psnRange(from, to))
		p.missing = append(p.missing, Gap{f.src, from, to.Sub(from), false})
	}
	if n := len(s.gaps) - 1; n >= 0 && s.gaps[n].to == from && p.time-s.gaps[n].opened.time < aMoment {
		s.gaps[n].to = to // responses reveal it a PSN at a time
		return
	}
	s.gaps = append(s.gaps, gap{from, to, p.moment, s.blind})
	if len(s.gaps) > maxGaps {
		a.closeGap(f, s.gaps[0])
		s.gaps = slices.Delete(s.gaps, 0, 1)
	}
}

// fillGap returns when the PSNs from psn to end were first missed, or the zero moment if they were not.
func (s *stream) fillGap(psn, end packet.PSN) moment {
	i := slices.IndexFunc(s.gaps, func(g gap) bool { return psn.Sub(g.from) >= 0 && psn.Sub(g.to) < 0 })
	if i < 0 {
		return moment{}
	}
	g := s.gaps[i]
	var left []gap
	if psn != g.from && len(s.gaps) <= maxGaps {
		left = append(left, gap{g.from, psn, g.opened, g.hidden})
	}
	if end.Sub(g.to) < 0 {
		left = append(left, gap{end, g.to, g.opened, g.hidden})
	}
	s.gaps = slices.Replace(s.gaps, i, i+1, left...)
	return g.opened
}

// acknowledgesUnseen reports whether the responder has had a packet that the capture has not shown.
func (s *stream) acknowledgesUnseen() bool {
	return slices.ContainsFunc(s.gaps, func(g gap) bool { return !g.hidden && s.acknowledges(g.from) })
}

// closeGap accounts for a gap that was never filled.
func (a *analysis) closeGap(f *flow, g gap) {
	s := &f.requests
	if g.hidden {
		return
	}
	s.missed += g.to.Sub(g.from)
	if !s.acknowledges(g.to.Add(-1)) {
		a.find(Info, f, g.opened, topicGap, "%v: the capture lacks %s; it was lost on the way, or the capture missed it", f, psnRange(g.from, g.to))
		return
	}
	if s.uncaptured == 0 {
		s.firstUncaptured = g
	}
	s.uncaptured += g.to.Sub(g.from)
}

// reportUncaptured makes one finding of all the packets that only the capture missed.
// A busy mirror port misses thousands, and they say nothing about the network.
func (a *analysis) reportUncaptured(flows []*flow) {
	var first *flow
	total := 0
	for _, f := range flows {
		s := &f.requests
		total += s.uncaptured
		if s.uncaptured > 0 && (first == nil || s.firstUncaptured.opened.frame < first.requests.firstUncaptured.opened.frame) {
			first = f
		}
	}
	if first == nil {
		return
	}
	g, more := first.requests.firstUncaptured, ""
	if others := total - g.to.Sub(g.from); others > 0 {
		more = fmt.Sprintf("; the same goes for %s later in the capture", spelling.Count(others, "more PSN"))
	}
	a.find(Info, first, g.opened, topicUncaptured, "%v: the capture lacks %s; the responder acknowledged it, so the capture missed it and the devices did not%s",
		first, psnRange(g.from, g.to), more)
}
