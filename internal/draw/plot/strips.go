package plot

import (
	"fmt"
	"html"
	"html/template"
	"slices"
	"strings"
)

// Strips are bar charts, one above the other, that share an axis of time. Their
// text is HTML and only their bars are stretched, so they can be read at any width.
type Strips struct {
	Caption string
	Strips  []Strip
	Columns []Column
	Ticks   []string // spread evenly from the start of the axis to its end
}

// A Strip is one chart, with a value for each column.
type Strip struct {
	Name   string
	Peak   string // its largest value, in words
	Class  string // a tone of the page
	Values []float64
}

// A Column is one step of time, across all the strips.
type Column struct {
	Text string // shown under the pointer
	URL  string // where a click leads
}

// HTML draws the strips. All of their text is escaped.
func (p *Strips) HTML() template.HTML {
	const height = 100
	var s strings.Builder
	fmt.Fprintf(&s, `<figcaption>%s</figcaption><div class="strips">`, html.EscapeString(p.Caption))
	for _, strip := range p.Strips {
		fmt.Fprintf(&s, `<p class="%s"><b>%s</b> %s</p><svg class="%[1]s" viewBox="0 0 %[4]d %d" preserveAspectRatio="none" aria-hidden="true"><path d="`,
			html.EscapeString(strip.Class), html.EscapeString(strip.Name), html.EscapeString(strip.Peak), len(strip.Values), height)
		most := slices.Max(strip.Values)
		for i, v := range strip.Values {
			if v > 0 {
				const visible = 6
				fmt.Fprintf(&s, "M%d %dv-%.0fh1V%[2]dz", i, height, max(visible, v/most*height))
			}
		}
		s.WriteString(`"/></svg>`)
	}
	s.WriteString(`<div class="columns">`)
	for _, c := range p.Columns {
		fmt.Fprintf(&s, `<a href="%s" title="%s" tabindex="-1"></a>`, html.EscapeString(c.URL), html.EscapeString(c.Text))
	}
	s.WriteString(`</div></div><p class="ticks">`)
	for _, tick := range p.Ticks {
		fmt.Fprintf(&s, `<span>%s</span>`, html.EscapeString(tick))
	}
	return template.HTML(s.String() + "</p>")
}
