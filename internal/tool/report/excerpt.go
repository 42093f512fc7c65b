package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
)

// What a page holds, so that a browser can open it.
const (
	maxPagePackets = 2000
	maxPageItems   = 200 // findings, connections and CM messages, of each
	cmPackets      = 100
	perInterval    = 2 // packets from each step of the timeline, for a click on the plot to lead to
)

// An excerpt chooses the packets of a page as a capture is read for the second time.
// It takes those around each finding, a few from each interval, and then the earliest.
type excerpt struct {
	report *analyze.Report
	kept   []keptPacket

	ahead    []analyze.Finding // not yet reached, in order
	singles  map[int]bool      // frames that are wanted by themselves
	radius   int               // packets of a finding's connection, on each side of it
	spare    int               // room that is left for the earliest
	watched  map[int]*surroundings
	counts   map[int]int // packets so far, by connection
	count    int
	interval time.Duration // the start of the next
	samples  int           // still to take from this one
}

type keptPacket struct {
	analyze.Packet
	connection int
	order      int // among all packets
	place      int // among its connection's
}

type surroundings struct {
	before []keptPacket // the latest that were not kept
	after  int          // still to keep
}

func newExcerpt(r *analyze.Report, findings []analyze.Finding) *excerpt {
	x := &excerpt{
		report: r, singles: map[int]bool{}, watched: map[int]*surroundings{}, counts: map[int]int{},
		ahead: slices.SortedFunc(slices.Values(findings), func(x, y analyze.Finding) int { return cmp.Compare(x.Frame, y.Frame) }),
	}
	for _, f := range findings {
		x.watched[f.Connection] = new(surroundings)
		x.singles[f.Evidence] = true
	}
	for _, e := range r.CMEvents[:min(len(r.CMEvents), cmPackets)] {
		x.singles[e.Frame] = true
	}
	const widest = 25
	room := maxPagePackets - len(x.singles) - perInterval*len(r.Timeline) - len(findings)
	x.radius = min(widest, room/max(1, 2*len(findings)))
	x.spare = room - 2*x.radius*len(findings)
	if r.Packets <= maxPagePackets {
		x.spare = r.Packets
	}
	return x
}

func (x *excerpt) add(p analyze.Packet) {
	connection := x.report.ConnectionOf(p)
	next := keptPacket{p, connection, x.count, x.counts[connection]}
	x.count++
	x.counts[connection]++

	wanted := x.singles[p.Frame]
	delete(x.singles, p.Frame) // several packets may share a frame
	for ; len(x.ahead) > 0 && x.ahead[0].Frame <= p.Frame; x.ahead = x.ahead[1:] {
		around := x.watched[x.ahead[0].Connection]
		x.kept = append(x.kept, around.before...)
		*around = surroundings{after: x.radius + 1}
		wanted = true
	}
	if timeline := x.report.Timeline; len(timeline) > 0 && p.Time >= x.interval {
		x.interval = p.Time.Truncate(timeline[0].Duration) + timeline[0].Duration
		x.samples = perInterval
	}
	around := cmp.Or(x.watched[connection], new(surroundings))
	if !wanted && around.after <= 0 && x.samples <= 0 && x.count > x.spare {
		around.before = append(around.before[max(0, len(around.before)+1-x.radius):], next)
		return
	}
	x.kept = append(x.kept, next)
	around.after--
	x.samples--
}

func (x *excerpt) packets() []keptPacket {
	slices.SortFunc(x.kept, func(x, y keptPacket) int { return cmp.Compare(x.order, y.order) })
	return x.kept
}
