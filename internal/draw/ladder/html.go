package ladder

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
)

// A Page is a ladder as one HTML file that needs nothing else.
type Page struct {
	Title    string
	Intro    []string // paragraphs above the ladder
	Summary  string   // preformatted text above the ladder
	Menu     []Link
	Controls []Control
	Kept     []Choice // query parameters that survive a change of a control
	Changes  []Link   // what the reader has changed; following one undoes it
	Ladder   Ladder
	Outro    []string // paragraphs below the ladder
}

// A Link leads to another page of the same server.
type Link struct {
	Text, URL string
	Key       string // a letter that follows it
	Current   bool
}

// A Control is a list to choose from. Choosing reloads the page with Name in its query.
type Control struct {
	Name, Label string
	Choices     []Choice
	Value       string
}

// A Choice is one value of a control, or a query parameter and its value.
type Choice struct{ Text, Value string }

// Detail is what lies behind a step.
type Detail struct {
	Actions []Link
	State   []StateRow
	Headers []anatomy.Header // outermost first
}

// A StateRow is one variable, at each end.
type StateRow struct {
	Name    string
	Values  [2]string // by Side
	Changed [2]bool   // since the step before
}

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
	"words":   words,
	"legends": legends,
	"kind":    func(k Kind) string { return [...]string{"arrow", "lost", "local", "heading", "renaming"}[k] },
	"tone":    func(t Tone) string { return [...]string{"plain", "quiet", "warning", "fault"}[t] },
	"side":    func(s Side) string { return [...]string{"left", "right"}[s] },
}).Parse(pageHTML))

// WriteHTML writes the page. All of its text is escaped.
func (p *Page) WriteHTML(w io.Writer) error { return pageTemplate.Execute(w, p) }

// policy lets the browser run the page's own script and style, and fetch nothing.
func policy() string {
	digest := func(s string) string {
		sum := sha256.Sum256([]byte(s))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	return fmt.Sprintf("default-src 'none'; img-src data:; style-src 'sha256-%s'; script-src 'sha256-%s'; form-action 'self'; base-uri 'none'",
		digest(pageCSS), digest(pageJS))
}

// words lays a header out in rows of 32 bits, as the specification draws it.
func words(h anatomy.Header) (rows [][]anatomy.Field) {
	const wordBits = 32
	used := wordBits
	for _, f := range h.Fields {
		for bits := range slices.Chunk([]rune(f.Bits), wordBits) {
			if used == wordBits {
				rows, used = append(rows, nil), 0
			}
			f.Bits = string(bits)
			rows[len(rows)-1] = append(rows[len(rows)-1], f)
			used += len(bits)
			f.Name, f.Value = "", ""
		}
	}
	return rows
}

// legends returns one of each kind of header, so that a page explains its fields only once.
func legends(l Ladder) map[string]anatomy.Header {
	kinds := map[string]anatomy.Header{}
	for _, step := range l.Steps {
		if step.Detail != nil {
			for _, h := range step.Detail.Headers {
				kinds[h.Name] = h
			}
		}
	}
	return kinds
}
