package learn

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/internal/draw/ladder"
)

// Page returns the run as a page that stands alone.
func (r *Run) Page() *ladder.Page {
	l := r.lesson
	page := &ladder.Page{Title: l.Title, Above: []ladder.Block{{Paragraphs: l.intro}}, Ladder: r.ladder, Glossary: glossary(), StateKey: stateKey}
	if l.picture != nil {
		page.Above[0].Figure = l.picture.svg
	}
	if len(l.terms) > 0 {
		page.Above = append(page.Above, ladder.Block{ID: "words", Title: "New words", Terms: l.terms})
	}
	if r.changed() {
		page.Above = append(page.Above, ladder.Block{
			ID: "changed", Boxed: true, Tone: ladder.Warning, Title: "A changed run",
			Paragraphs: append([]string{r.changes() + " " + r.account()}, r.notices...),
		})
	} else if len(r.notices) > 0 {
		page.Above = append(page.Above, ladder.Block{ID: "notices", Boxed: true, Tone: ladder.Warning, Paragraphs: r.notices})
	}
	for _, f := range r.findings {
		block := ladder.Block{Title: f.title, Paragraphs: []string{f.text}}
		if f.plot != nil {
			block.Figure = f.plot.SVG()
		}
		page.Below = append(append(page.Below, block), f.more...)
	}
	if !r.changed() {
		page.Below = append(page.Below, ladder.Block{ID: "moral", Boxed: true, Paragraphs: []string{l.moral}})
	}
	return page
}

// changes says in a sentence what the run's settings are.
func (r *Run) changes() string {
	var items []string
	for _, k := range r.lesson.knobs {
		i := slices.IndexFunc(k.choices, func(c ladder.Choice) bool { return c.Value == k.get(r.settings) })
		items = append(items, k.label+": "+k.choices[i].Text)
	}
	if !r.lesson.sealed {
		items = append(items, "Faults: "+r.faultList())
	}
	return strings.Join(items, ". ") + "."
}

func (r *Run) faultList() string {
	var items []string
	for _, number := range r.settings.Faults.numbers() {
		items = append(items, r.faultName(number))
	}
	if len(items) == 0 {
		return "none"
	}
	return strings.Join(items, ", ")
}

func (r *Run) faultName(number int) string {
	name, _, _ := strings.Cut(r.packets[number-1].label, "  ")
	return fmt.Sprintf("%s #%d (%s)", harmOf(r.settings.Faults[number]).name, number, name)
}

// page is Run.Page with the links and controls that need the engine.
func (s Site) page(r *Run) *ladder.Page {
	l := r.lesson
	page := r.Page()
	if r.changed() || r.settings.Answer != 0 {
		page.Address = s.Address(l.Name, l.query(r.settings))
	} else {
		page.Address = s.Address(l.Name, "")
	}
	s.addActions(r)
	challenge := r.challengeBlock()
	form := s.form(r)
	if slices.Contains(l.knobs, answerKnob) {
		form.Confirm = "Check"
		challenge.Form = form
	} else {
		page.Above = append(page.Above, ladder.Block{Form: form})
	}
	onward := s.onward(r)
	if l.challenge.met(r) {
		page.Above = append(page.Above, ladder.Block{
			ID: "solved", Boxed: true, Tone: ladder.Quiet, Title: "✓ Challenge solved",
			Links: []ladder.Link{{Text: "Go on →", URL: onward[0].URL}},
		})
	}
	if len(l.tries) > 0 {
		page.Below = append(page.Below, ladder.Block{Title: "Things to try", Items: l.tries})
	}
	page.Below = append(page.Below, challenge, ladder.Block{ID: "onward", Links: onward})
	return page
}

func (r *Run) challengeBlock() ladder.Block {
	c := r.lesson.challenge
	block := ladder.Block{ID: "challenge", Boxed: true, Title: "Challenge", Paragraphs: []string{c.task}, Hint: c.hint}
	switch {
	case c.met(r):
		block.Title = "Challenge: solved"
		block.Tone = ladder.Quiet
		block.Hint = ""
	case r.settings.Answer != 0:
		block.Title = fmt.Sprintf("Challenge: not yet. It is not frame %d", r.settings.Answer)
	case r.changed():
		block.Title = "Challenge: not yet"
	}
	return block
}

func (s Site) onward(r *Run) []ladder.Link {
	l := r.lesson
	links := []ladder.Link{{Text: "Next: " + labTitle + " →", URL: s.Address(labName, "")}}
	if next := l.Number + 1; next < len(Lessons) {
		links[0] = ladder.Link{Text: "Next: " + Lessons[next].Title + " →", URL: s.Address(Lessons[next].Name, "")}
	}
	if r.changed() {
		links = append(links, ladder.Link{Text: "Undo all changes", URL: s.Address(l.Name, "")})
	}
	save := s.Address(l.Name, l.query(r.settings)) + "&" + saveParameter
	return append(links, ladder.Link{Text: "Save this run", URL: save + "=html"}, ladder.Link{Text: "Save its packets", URL: save + "=pcap"})
}

func (s Site) form(r *Run) *ladder.Form {
	l := r.lesson
	form := &ladder.Form{}
	for _, k := range l.knobs {
		form.Controls = append(form.Controls, ladder.Control{Name: k.name, Label: k.label, Choices: k.choices, Value: k.get(r.settings)})
	}
	if s == Static {
		form.Kept = append(form.Kept, ladder.Choice{Text: lessonParameter, Value: l.Name})
	}
	if l.sealed {
		return form
	}
	faults := r.settings.Faults
	form.Kept = append(form.Kept, ladder.Choice{Text: faultsParameter, Value: faults.String()}, ladder.Choice{Text: fromParameter, Value: l.query(r.settings)})
	for _, number := range faults.numbers() {
		form.Changes = append(form.Changes, ladder.Link{Text: r.faultName(number), URL: s.withFaults(r, faults.toggled(number, faults[number]))})
	}
	return form
}

// addActions lets each packet be harmed, or spared.
func (s Site) addActions(r *Run) {
	if r.lesson.sealed {
		return
	}
	for i, p := range r.packets {
		detail := r.ladder.Steps[p.step].Detail
		for _, h := range harms {
			link := ladder.Link{Text: h.label, Key: h.key, URL: s.withFaults(r, r.settings.Faults.toggled(i+1, h.action)), Current: r.settings.Faults[i+1] == h.action}
			if link.Current {
				link.Text = "Undo " + h.name
			}
			detail.Actions = append(detail.Actions, link)
		}
	}
}

// withFaults returns the address of a run like r, with other faults on r's packets.
func (s Site) withFaults(r *Run, faults Faults) string {
	settings := r.settings
	settings.Faults = faults
	return s.Address(r.lesson.Name, r.lesson.query(settings)+"&"+fromParameter+"="+url.QueryEscape(r.lesson.query(r.settings)))
}
