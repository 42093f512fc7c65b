package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/spelling"
)

// ReadPage makes the page of a report. Only the whole report shows which packets matter,
// so it needs the same capture again, from its start.
func ReadPage(title string, r *analyze.Report, capture io.Reader) (*ladder.Page, error) {
	p := NewPage(r)
	if _, err := analyze.Read(capture, analyze.Options{Addrs: r.Filter.Addrs, QPNs: r.Filter.QPNs, OnPacket: p.Add}); err != nil {
		return nil, err
	}
	drawing := p.Ladder()
	return &ladder.Page{Title: title, Above: slices.Concat(p.Summary(), p.aboutLadder()), Ladder: drawing}, nil
}

// A Page gathers the packets that go with a report. Add them all, and then call Ladder and Summary in that order.
type Page struct {
	report   *analyze.Report
	findings []analyze.Finding // the worst, first
	excerpt  *excerpt
	drawn    []keptPacket
	groups   map[int]int // the ladder's, by connection
}

// NewPage returns a page with no packets yet.
func NewPage(r *analyze.Report) *Page {
	findings := worstFindings(r)
	findings = findings[:min(len(findings), maxPageItems)]
	return &Page{report: r, findings: findings, excerpt: newExcerpt(r, findings), groups: map[int]int{}}
}

// Add takes the capture's next packet.
func (p *Page) Add(next analyze.Packet) { p.excerpt.add(next) }

// Ladder draws the packets that were kept, each after a mark for any that are missing before it.
func (p *Page) Ladder() (l ladder.Ladder) {
	p.drawn = p.excerpt.packets()
	var rails Rails
	shown := map[int]int{} // the place after the last one drawn, by connection
	for i, next := range p.drawn {
		steps := rails.Steps(next.Packet)
		arrow := steps[len(steps)-1]
		l.Steps = append(l.Steps, steps[:len(steps)-1]...)
		if _, known := p.groups[next.connection]; !known && next.connection >= 0 && len(p.report.Connections) > 1 {
			name := connectionName(p.report.Connections[next.connection])
			l.Groups = append(l.Groups, ladder.Group{Name: name, Left: rails.left.String(), Right: rails.right.String()})
			p.groups[next.connection] = len(l.Groups)
		}
		arrow.Group = p.groups[next.connection]
		if skipped := next.place - shown[next.connection]; skipped > 0 {
			l.Steps = append(l.Steps, ladder.Step{Kind: ladder.Skipped, Group: arrow.Group, Label: spelling.Count(skipped, "packet") + " of this connection left out"})
		}
		shown[next.connection] = next.place + 1
		for _, gap := range next.Missing {
			l.Steps = append(l.Steps, missingStep(arrow, gap, gap.Requester != next.Envelope.Src))
		}
		if qp, ok := destination(next.Packet); ok {
			arrow.Tag = fmt.Sprintf("to QP %v", qp)
		}
		arrow.Detail = p.detail(next.Packet)
		if i == 0 || p.drawn[i-1].Frame != next.Frame { // several packets may share one
			arrow.ID = frameID(next.Frame)
		}
		l.Steps = append(l.Steps, arrow)
	}
	return l
}

func missingStep(before ladder.Step, gap analyze.Gap, opposite bool) ladder.Step {
	step := ladder.Step{Kind: ladder.Missing, Time: before.Time, From: before.From, Group: before.Group, Label: fmt.Sprintf("psn %d", gap.First)}
	if opposite {
		step.From = step.From.Other()
	}
	if gap.Count > 1 {
		step.Label += fmt.Sprintf(" to %d", gap.First.Add(gap.Count-1))
	}
	if gap.Resend {
		step.Label = "resend of " + step.Label
	}
	step.Note = "due here, but lost, overtaken or missed by the capture"
	return step
}

func (p *Page) detail(next analyze.Packet) *ladder.Detail {
	d := &ladder.Detail{Headers: anatomy.Dissect(next.Envelope, next.Bytes, next.Length), Related: p.linksTo(next.Original, next.Evidence)}
	listed := func(f analyze.Finding) bool { return f.Frame == next.Frame }
	if original, drawn := p.find(next.Original); drawn && slices.ContainsFunc(p.findings, listed) {
		d.Columns = []string{"What differs", fmt.Sprint("frame ", next.Original), "this frame"}
		d.State = compare(p.drawn[original].Packet, next)
	}
	return d
}

func (p *Page) find(frame int) (index int, drawn bool) {
	return slices.BinarySearchFunc(p.drawn, frame, func(k keptPacket, frame int) int { return cmp.Compare(k.Frame, frame) })
}

func frameID(frame int) string { return fmt.Sprint("frame", frame) }

// linkTo names a frame, and leads to it if it is drawn.
func (p *Page) linkTo(frame int) ladder.Link {
	link := ladder.Link{Text: fmt.Sprint("frame ", frame)}
	if _, drawn := p.find(frame); drawn {
		link.URL = "#" + frameID(frame)
	}
	return link
}

// linksTo leads to those of the frames that are drawn.
func (p *Page) linksTo(frames ...int) (links []ladder.Link) {
	for _, frame := range slices.Compact(frames) {
		if link := p.linkTo(frame); link.URL != "" {
			links = append(links, link)
		}
	}
	return links
}

// Summary returns the report as blocks, with links to the ladder.
func (p *Page) Summary() []ladder.Block {
	r := p.report
	lines := verdict(r)
	top := ladder.Block{ID: "verdict", Boxed: true, Tone: ladder.Quiet, Title: lines[0], Paragraphs: lines[1:]}
	if r.Violations > 0 {
		top.Tone = ladder.Fault
	} else if r.Warnings > 0 || r.TimeLost > 0 || r.Packets == 0 {
		top.Tone = ladder.Warning
	}
	blocks := []ladder.Block{top, {ID: "totals", Items: totals(r)}}
	if figure := p.timeline(); figure != "" {
		blocks = append(blocks, ladder.Block{ID: "timeline", Figure: figure})
	}
	add := func(id, title string, entries []ladder.Entry, all int) {
		block := ladder.Block{ID: id, Title: title, Entries: entries, Unfolded: 8}
		if all > len(entries) {
			block.Paragraphs = []string{fmt.Sprintf("These are %d of %d; --qpn and --addr narrow the page.", len(entries), all)}
		}
		if len(entries) > 0 {
			blocks = append(blocks, block)
		}
	}
	add("findings", "Findings, worst first", p.findingEntries(), len(r.Findings)+r.Omitted)
	add("connections", "Connections, by time lost", p.connections(), len(r.Connections))
	var events []ladder.Entry
	for _, e := range r.CMEvents[:min(len(r.CMEvents), maxPageItems)] {
		events = append(events, ladder.Entry{Title: e.Type, Facts: []ladder.Link{p.linkTo(e.Frame), {Text: seconds(e.Time)}}, Lines: []string{e.Message}})
	}
	add("cm", "Connection manager", events, len(r.CMEvents))
	return blocks
}

func (p *Page) connections() (entries []ladder.Entry) {
	for _, i := range ranked(p.report, maxPageItems) {
		c := p.report.Connections[i]
		entry := ladder.Entry{Title: c.Transport + " " + connectionName(c)}
		if c.TimeLost > 0 {
			entry.Tone = ladder.Warning
		}
		for _, fact := range connectionFacts(c) {
			entry.Facts = append(entry.Facts, ladder.Link{Text: fact})
		}
		if group := p.groups[i]; group != 0 {
			entry.Facts = append(entry.Facts, ladder.Link{Text: "show alone", URL: ladder.GroupURL(group)})
		}
		for _, end := range c.Ends {
			if end.Packets > 0 {
				entry.Lines = append(entry.Lines, fmt.Sprintf("From %v: %v", end.Addr, slices.Concat(describe(end)...)))
			}
		}
		entries = append(entries, entry)
	}
	return entries
}

func (p *Page) findingEntries() (entries []ladder.Entry) {
	for _, f := range p.findings {
		facts := []ladder.Link{p.linkTo(f.Frame), {Text: seconds(f.Time)}}
		if f.TimeLost > 0 {
			facts = append(facts, ladder.Link{Text: lost(f.TimeLost)})
		}
		if facts[0].URL == "" && len(p.drawn) > 0 {
			facts = append(facts, ladder.Link{Text: "see the next packet", URL: p.urlAt(f.Time, 0)})
		}
		for _, link := range p.linksTo(f.Evidence) {
			facts = append(facts, ladder.Link{Text: "see " + link.Text, URL: link.URL})
		}
		entries = append(entries, ladder.Entry{Tone: tones[f.Severity], Title: string(f.Severity), Facts: facts, Lines: []string{f.Message}})
	}
	return entries
}

var tones = map[analyze.Severity]ladder.Tone{analyze.Violation: ladder.Fault, analyze.Warning: ladder.Warning}

func (p *Page) aboutLadder() []ladder.Block {
	block := ladder.Block{ID: "packets", Title: "Packets"}
	switch {
	case len(p.drawn) == 0:
		return nil
	case len(p.drawn) < p.report.Packets:
		block.Paragraphs = []string{fmt.Sprintf("These are %d of the %d packets: those around each finding above, a few from each bar of the timeline, and the earliest.",
			len(p.drawn), p.report.Packets)}
	}
	return []ladder.Block{block}
}

// urlAt leads to the worst finding in a span of time, or else to the first packet from its start on.
func (p *Page) urlAt(start, duration time.Duration) string {
	for _, f := range p.findings {
		if url := p.linkTo(f.Frame).URL; url != "" && f.Time >= start && f.Time < start+duration {
			return url
		}
	}
	i, _ := slices.BinarySearchFunc(p.drawn, start, func(k keptPacket, t time.Duration) int { return cmp.Compare(k.Time, t) })
	return "#" + frameID(p.drawn[min(i, len(p.drawn)-1)].Frame)
}
