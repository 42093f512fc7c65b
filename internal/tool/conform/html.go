package conform

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/spelling"
)

// outcomes are the columns of a tally.
var outcomes = []conformance.Outcome{conformance.Pass, conformance.Fail, conformance.Known, conformance.Unchecked, conformance.Skip}

// clause finds a compliance statement in a case's source, such as C9-88, oA19-14 or CA17-20.
var clause = regexp.MustCompile(`\b[Co]A?\d+-\d+(\.\d+)*\b`)

// WriteHTML writes the report as one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	page := ladder.Page{Title: "Conformance report"}
	add := func(b ladder.Block) { page.Above = append(page.Above, b) }
	summary := ladder.Block{Boxed: true, Paragraphs: []string{"Tested " + cmp.Or(r.Device, "no device") + ".", r.Totals() + "."}}
	if r.Error != "" {
		summary.Paragraphs = append(summary.Paragraphs, "The run stopped early: "+r.Error)
	}
	var failures []ladder.Block
	for i, c := range r.Cases {
		if c.Outcome == conformance.Fail || c.Outcome == conformance.Known {
			failures = append(failures, failureBlock(fmt.Sprint("case", i+1), c))
			summary.Links = append(summary.Links, ladder.Link{Text: c.Name, URL: "#" + failures[len(failures)-1].ID})
		}
	}
	if r.Fail > 0 || r.Error != "" {
		summary.Tone = ladder.Fault
	}
	add(summary)
	add(r.tally("By family", "family", func(c conformance.Result) []string { return []string{family(c.Name)} }))
	add(r.tally("By clause", "clause", func(c conformance.Result) []string { return clause.FindAllString(c.Source, -1) }))
	page.Above = append(page.Above, failures...)
	if r.Random != nil {
		about := fmt.Sprintf("%s passed, with seed %d. The table counts the messages in those that passed.", spelling.Count(r.Random.Passed, "sequence"), r.Random.Seed)
		add(ladder.Block{Title: "Coverage of the random run", Paragraphs: []string{about}, Table: r.Random.Coverage.Table()})
	}
	add(r.remarks("The device's choices", func(c conformance.Result) string {
		if c.Outcome != conformance.Pass {
			return ""
		}
		return strings.Join(c.Seen, "; ")
	}))
	add(r.remarks("Unchecked", reasonFor(conformance.Unchecked)))
	add(r.remarks("Skipped", reasonFor(conformance.Skip)))
	page.Above = slices.DeleteFunc(page.Above, func(b ladder.Block) bool { return b.Paragraphs == nil && b.Table == nil && b.Items == nil })
	return page.WriteHTML(w)
}

func reasonFor(outcome conformance.Outcome) func(conformance.Result) string {
	return func(c conformance.Result) string {
		if c.Outcome != outcome {
			return ""
		}
		return c.Reason
	}
}

// family returns a name's first two parts, or only the first if it has no third.
func family(name string) string {
	parts := strings.SplitN(name, "/", 3)
	if parts[0] == "random" {
		return parts[0]
	}
	return strings.Join(parts[:max(1, len(parts)-1)], "/")
}

// tally counts the outcomes of the cases in each group.
func (r *Report) tally(title, heading string, groups func(conformance.Result) []string) ladder.Block {
	counts := map[string]map[conformance.Outcome]int{}
	for _, c := range r.Cases {
		for _, group := range groups(c) {
			if counts[group] == nil {
				counts[group] = map[conformance.Outcome]int{}
			}
			counts[group][c.Outcome]++
		}
	}
	if len(counts) == 0 {
		return ladder.Block{}
	}
	table := [][]string{{heading}}
	for _, outcome := range outcomes {
		table[0] = append(table[0], string(outcome))
	}
	for _, group := range slices.SortedFunc(maps.Keys(counts), byNumber) {
		row := []string{group}
		for _, outcome := range outcomes {
			row = append(row, strconv.Itoa(counts[group][outcome]))
		}
		table = append(table, row)
	}
	return ladder.Block{Title: title, Table: table}
}

// byNumber puts CA17-9 before CA17-10.
func byNumber(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// remarks lists each remark once, with the cases that made it.
func (r *Report) remarks(title string, remark func(conformance.Result) string) ladder.Block {
	cases := map[string][]string{}
	for _, c := range r.Cases {
		if text := remark(c); text != "" {
			cases[text] = append(cases[text], c.Name)
		}
	}
	block := ladder.Block{Title: title}
	for _, text := range slices.Sorted(maps.Keys(cases)) {
		block.Items = append(block.Items, fmt.Sprintf("%s (%s)", text, strings.Join(cases[text], ", ")))
	}
	return block
}

func failureBlock(id string, c conformance.Result) ladder.Block {
	b := ladder.Block{ID: id, Boxed: true, Tone: ladder.Fault, Title: "Failed: " + c.Name, Paragraphs: []string{c.Rule}}
	if c.Outcome == conformance.Known {
		b.Tone = ladder.Plain
		b.Title = "Known to fail: " + c.Name
	}
	for _, fact := range [][2]string{
		{"Source", c.Source}, {"Known because", c.Reason}, {"Line", c.Line}, {"Expected", c.Expected}, {"Actual", c.Actual},
		{"Seen", strings.Join(c.Seen, "; ")}, {"Capture", c.Capture},
	} {
		if fact[1] != "" {
			b.Items = append(b.Items, fact[0]+": "+fact[1])
		}
	}
	b.Listing = strings.TrimLeft(c.Script+"\n"+c.Ladder, "\n")
	return b
}
