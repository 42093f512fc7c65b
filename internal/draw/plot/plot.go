// Package plot draws curves as SVG, for a figure in a ladder's page.
package plot

import (
	"fmt"
	"html"
	"html/template"
	"math"
	"strings"
)

// A Plot is one or two curves on axes that start at 0.
type Plot struct {
	X, Y   string // what the axes measure
	Curves []Curve
}

// A Curve is a line through points.
type Curve struct {
	Name   string
	Points []Point
}

// A Point is a place on a curve.
type Point struct{ X, Y float64 }

// The picture is small, so that its text can be read on a phone.
const (
	width, height = 400, 230
	left, right   = 38, width - 12
	top, bottom   = 40, height - 36
)

// Each curve differs from the other by more than its colour.
var styles = [...]string{"plain", "warning dashed"}

// SVG draws the plot. All of its text is escaped.
func (p *Plot) SVG() template.HTML {
	var most Point
	for _, c := range p.Curves {
		for _, point := range c.Points {
			most = Point{max(most.X, point.X), max(most.Y, point.Y)}
		}
	}
	xs, ys := ticks(most.X), ticks(most.Y)
	x := func(v float64) float64 { return left + v/xs[len(xs)-1]*(right-left) }
	y := func(v float64) float64 { return bottom - v/ys[len(ys)-1]*(bottom-top) }

	var s strings.Builder
	text := func(x, y float64, class, words string) {
		fmt.Fprintf(&s, `<text x="%.1f" y="%.1f" class="%s">%s</text>`, x, y, class, html.EscapeString(words))
	}
	fmt.Fprintf(&s, `<svg viewBox="0 0 %d %d" role="img" aria-label="%s">`, width, height, html.EscapeString(p.Y+" against "+p.X))
	for _, v := range ys {
		fmt.Fprintf(&s, `<path d="M%d %.1fH%d"/>`, left, y(v), right)
		text(left-5, y(v)+4, "soft end", fmt.Sprintf("%.4g", v))
	}
	for _, v := range xs {
		text(x(v), bottom+15, "soft middle", fmt.Sprintf("%.4g", v))
	}
	text(0, top-10, "soft", p.Y)
	text((left+right)/2, height-4, "soft middle", p.X)
	for i, c := range p.Curves {
		legend := float64(left + i*(right-left)/len(styles))
		fmt.Fprintf(&s, `<path class="curve %s" d="M%.1f 8h22`, styles[i], legend)
		command := 'M'
		for _, point := range c.Points {
			fmt.Fprintf(&s, "%c%.1f %.1f", command, x(point.X), y(point.Y))
			command = 'L'
		}
		s.WriteString(`"/>`)
		text(legend+27, 12, styles[i], c.Name)
	}
	return template.HTML(s.String() + "</svg>")
}

// ticks returns a few round values, from 0 to the first that is not below most.
func ticks(most float64) []float64 {
	if most <= 0 {
		return []float64{0, 1}
	}
	const intervals = 6
	step := math.Pow(10, math.Floor(math.Log10(most/intervals)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step*factor*intervals >= most {
			step *= factor
			break
		}
	}
	values := []float64{0}
	for values[len(values)-1] < most {
		values = append(values, step*float64(len(values)))
	}
	return values
}
