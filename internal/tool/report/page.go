package report

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

// MaxPagePackets is how many packets a page draws, so that a browser can open it.
const MaxPagePackets = 2000

// A Page gathers packets for an HTML page.
type Page struct {
	rails   Rails
	steps   []ladder.Step
	packets int
	frames  []int // that are drawn, in order
}

// Add draws the next packet, after a mark for any that are missing before it.
func (p *Page) Add(next analyze.Packet) {
	p.packets++
	if p.packets > MaxPagePackets {
		return
	}
	steps := p.rails.Steps(next)
	arrow := steps[len(steps)-1]
	p.steps = append(p.steps, steps[:len(steps)-1]...)
	for _, gap := range next.Missing {
		from := arrow.From
		if gap.Requester != next.Envelope.Src {
			from = from.Other()
		}
		p.steps = append(p.steps, missingStep(next.Time, from, gap))
	}

	arrow.Detail = &ladder.Detail{Headers: anatomy.Dissect(next.Envelope, next.Bytes, next.Length)}
	arrow.Detail.Related = slices.DeleteFunc(p.linked(next.Note), func(l ladder.Link) bool { return l.URL == "" })
	if !p.draws(next.Frame) { // several packets may share one
		arrow.ID, p.frames = frameID(next.Frame), append(p.frames, next.Frame)
	}
	p.steps = append(p.steps, arrow)
}

func missingStep(at time.Duration, from ladder.Side, gap analyze.Gap) ladder.Step {
	label := fmt.Sprintf("psn %d", gap.First)
	if gap.Count > 1 {
		label += fmt.Sprintf(" to %d", gap.First.Add(gap.Count-1))
	}
	if gap.Resend {
		label = "resend of " + label
	}
	return ladder.Step{Kind: ladder.Missing, Time: at, From: from, Label: label, Note: "due here, but lost, overtaken or missed by the capture"}
}

func (p *Page) draws(frame int) bool {
	_, found := slices.BinarySearch(p.frames, frame)
	return found
}

func frameID(frame int) string { return fmt.Sprint("frame", frame) }

// A summary may break its line between the word and the number.
var frameMention = regexp.MustCompile(`\bframe\s+(\d+)`)

// linked cuts text into parts, so that each mention of a frame that is drawn leads to it.
func (p *Page) linked(text string) (parts []ladder.Link) {
	done := 0
	for _, at := range frameMention.FindAllStringSubmatchIndex(text, -1) {
		if frame, err := strconv.Atoi(text[at[2]:at[3]]); err == nil && p.draws(frame) {
			parts = append(parts, ladder.Link{Text: text[done:at[0]]}, ladder.Link{Text: text[at[0]:at[1]], URL: "#" + frameID(frame)})
			done = at[1]
		}
	}
	return append(parts, ladder.Link{Text: text[done:]})
}

// Ladder returns the packets so far.
func (p *Page) Ladder() ladder.Ladder { return ladder.Ladder{Steps: p.steps} }

// Summary returns the report's summary, with links to the ladder.
func (p *Page) Summary(r *analyze.Report) []ladder.Link { return p.linked(Summary(r, MaxPagePackets)) }

// Finish returns the page, with the report's summary on top.
func (p *Page) Finish(title string, r *analyze.Report) *ladder.Page {
	top := ladder.Block{Listing: p.Summary(r)}
	if p.packets > MaxPagePackets {
		top.Paragraphs = []string{fmt.Sprintf("The ladder shows the first %d of %d packets; --qpn and --addr narrow it. The summary covers them all.", MaxPagePackets, p.packets)}
	}
	return &ladder.Page{Title: title, Above: []ladder.Block{top}, Ladder: p.Ladder()}
}
