package ladder

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"style":   func() template.CSS { return template.CSS(pageCSS) },
	"script":  func() template.JS { return template.JS(pageJS) },
	"policy":  policy,
	"time":    formatTime,
	"parts":   func(label string) []string { return strings.Split(label, "  ") },
	"catalog": func() *catalog { return new(catalog) },
	"headers": (*catalog).add,
	"next":    func(i int) int { return i + 1 },
	"id":      stepID,
	"kind": func(k Kind) string {
		return [...]string{"arrow", "lost", "missing", "local", "heading", "skipped", "renaming"}[k]
	},
	"tone": func(t Tone) string { return [...]string{"plain", "quiet", "warning", "fault"}[t] },
	"side": Ladder.sideOf,
}).Parse(pageHTML))

// WriteHTML writes the page. All but its figures is escaped.
func (p *Page) WriteHTML(w io.Writer) error { return pageTemplate.Execute(w, p) }

// stepID names a step in the page's addresses.
func stepID(index int, s Step) string { return cmp.Or(s.ID, fmt.Sprint("step", index)) }

// sideOf returns the side from which a step's words and its arrow start.
func (l Ladder) sideOf(s Step) string {
	right := s.From != Left
	switch {
	case l.Rails == nil:
	case s.Kind == Local || s.From == s.To:
		right = 2*int(s.From) >= len(l.Rails)
	default:
		right = s.To < s.From
	}
	if right {
		return "right"
	}
	return "left"
}

// policy lets the browser run the page's own script and style. It may fetch
// nothing, unless it has further scripts, and then only from its own site.
func policy(p *Page) string {
	digest := func(s string) string {
		sum := sha256.Sum256([]byte(s))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	rules := fmt.Sprintf("default-src 'none'; img-src data:; form-action 'self'; base-uri 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'",
		digest(pageCSS), digest(pageJS))
	if len(p.Scripts) > 0 {
		rules += " 'self' 'wasm-unsafe-eval'; connect-src 'self'"
	}
	return rules
}
