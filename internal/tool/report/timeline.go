package report

import (
	"fmt"
	"html/template"
	"slices"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/draw/plot"
)

var counts = []struct {
	name, noun, class string
	of                func(analyze.Interval) int
}{
	{"Resends", "resend", "fault", func(i analyze.Interval) int { return i.Retransmits }},
	{"NAKs", "NAK", "warning", func(i analyze.Interval) int { return i.NAKs }},
	{"ECN marks", "ECN mark", "warning", func(i analyze.Interval) int { return i.ECNMarks }},
	{"CNPs", "CNP", "warning", func(i analyze.Interval) int { return i.CNPs }},
	{"Pauses", "pause", "warning", func(i analyze.Interval) int { return i.Pauses }},
}

// timeline plots goodput, and whatever else the capture has.
func (p *Page) timeline() template.HTML {
	intervals := p.report.Timeline
	if len(intervals) == 0 || len(p.drawn) == 0 {
		return ""
	}
	goodput := plot.Strip{Name: "Goodput", Class: "plain"}
	chart := plot.Strips{Caption: fmt.Sprintf("Each bar is %v. Click one to see packets from that time.", ladder.Round(intervals[0].Duration))}
	for _, interval := range intervals {
		goodput.Values = append(goodput.Values, interval.BitsPerSecond)
		facts := phrases{scaled(interval.BitsPerSecond, "bit/s")}
		for _, count := range counts {
			facts.count(count.of(interval), count.noun)
		}
		chart.Columns = append(chart.Columns, plot.Column{
			Text: fmt.Sprintf("%s: %v", seconds(interval.Time), facts), URL: p.urlAt(interval.Time, interval.Duration),
		})
	}
	goodput.Peak = "up to " + scaled(slices.Max(goodput.Values), "bit/s")
	chart.Strips = []plot.Strip{goodput}
	for _, count := range counts {
		strip := plot.Strip{Name: count.name, Class: count.class}
		for _, interval := range intervals {
			strip.Values = append(strip.Values, float64(count.of(interval)))
		}
		if most := slices.Max(strip.Values); most > 0 {
			strip.Peak = fmt.Sprintf("up to %.0f in a bar", most)
			chart.Strips = append(chart.Strips, strip)
		}
	}
	last := intervals[len(intervals)-1]
	end := last.Time + last.Duration
	chart.Ticks = []string{"0", ladder.Round(end / 4).String(), ladder.Round(end / 2).String(), ladder.Round(end / 4 * 3).String(), ladder.Round(end).String()}
	return chart.HTML()
}
