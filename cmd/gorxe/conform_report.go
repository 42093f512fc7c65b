package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/tool/conform"
)

func writeSummary(w io.Writer, r *conform.Report) {
	fmt.Fprintln(w)
	if r.Random != nil && len(r.Random.Coverage) > 0 {
		fmt.Fprintln(w, conform.Align(r.Random.Coverage.Table()))
	}
	for _, c := range r.Cases {
		if c.Outcome == conformance.Fail {
			fmt.Fprintf(w, "FAIL  %s\n", visible(c.Name))
		}
	}
	fmt.Fprintln(w, r.Totals())
}

func listCases(w io.Writer, cases []conformance.Case, asJSON bool) error {
	if asJSON {
		return printJSON(w, map[string][]conformance.Case{"cases": cases})
	}
	var text strings.Builder
	for _, c := range cases {
		fmt.Fprintf(&text, "%-40s %s [%s]\n", c.Name, c.Rule, c.Source)
	}
	_, err := io.WriteString(w, visible(text.String()))
	return err
}

func showCase(w io.Writer, name string) error {
	if text := conformance.ScriptOf(name); text != "" {
		_, err := io.WriteString(w, text)
		return err
	}
	cases := conformance.Cases()
	if !slices.ContainsFunc(cases, func(c conformance.Case) bool { return c.Name == name }) {
		return usageErrorf("--show: there is no case %.80q; --list shows their names", name)
	}
	family, _, _ := strings.Cut(name, "/")
	var texts []string
	for _, c := range cases {
		if strings.HasPrefix(c.Name, family+"/") && conformance.ScriptOf(c.Name) != "" {
			texts = append(texts, c.Name)
		}
	}
	return usageErrorf("--show: %s is written in Go; of its family, these are text:\n  %s", name, strings.Join(texts, "\n  "))
}
