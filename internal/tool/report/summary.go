// Package report shows an analysis of a capture to people: as a summary, a
// ladder or a page.
package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/spelling"
)

// Short is how many connections, CM events and findings a summary lists by default.
const Short = 12

const textWidth = 100

// Summary describes a report, listing at most limit of each kind of thing.
func Summary(r *analyze.Report, limit int) string {
	var s summary
	for _, line := range verdict(r) {
		s.wrap("", line)
	}
	s.line("\n%s", strings.Join(totals(r), "\n"))
	for _, i := range ranked(r, limit) {
		s.connection(r.Connections[i])
	}
	s.more(len(r.Connections)-limit, "connection")
	list(&s, "Connection manager", r.CMEvents, limit, "CM message", func(e analyze.CMEvent) { s.item(e.Frame, e.Type, e.Time, e.Message) })
	list(&s, "Findings, worst first", worstFindings(r), limit, "finding", func(f analyze.Finding) { s.item(f.Frame, string(f.Severity), f.Time, f.Message) })
	if r.Omitted > 0 {
		s.line("  %d more findings and CM messages of the same kinds were only counted", r.Omitted)
	}
	return s.String()
}

type summary struct{ strings.Builder }

func (s *summary) line(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

func (s *summary) wrap(lead, text string) {
	for _, line := range ladder.Wrap(text, textWidth-len(lead)) {
		s.line("%s%s", lead, line)
		lead = strings.Repeat(" ", len(lead))
	}
}

func (s *summary) more(n int, noun string) {
	if n > 0 {
		s.line("  and %s; --all lists them", spelling.Count(n, "more "+noun))
	}
}

func list[T any](s *summary, heading string, items []T, limit int, noun string, show func(T)) {
	if len(items) > 0 {
		s.line("\n%s", heading)
	}
	for _, item := range items[:min(len(items), limit)] {
		show(item)
	}
	s.more(len(items)-limit, noun)
}

func (s *summary) item(frame int, kind string, at time.Duration, message string) {
	s.wrap(fmt.Sprintf("  frame %-5d %-9s ", frame, kind), fmt.Sprintf("at %s, %s", seconds(at), message))
}

var (
	pairings = map[analyze.Pairing]string{
		analyze.PairedByCM: "set up by CM", analyze.PairedByGuess: "paired by a guess", analyze.Unpaired: "one direction seen",
	}
	causes = map[analyze.Cause]string{
		analyze.CauseSequenceNAK: "after a sequence NAK", analyze.CauseRNR: "after an RNR NAK", analyze.CauseImpliedNAK: "after an implied NAK",
		analyze.CauseProbe:   "as or after a probe",
		analyze.CauseTimeout: "after a timeout", analyze.CauseUnknown: "for no cause that the capture shows",
	}
)

func connectionName(c analyze.Connection) string {
	name := func(e analyze.End) string {
		if e.QPN == 0 {
			return e.Addr.String() + " QP ?"
		}
		return fmt.Sprintf("%v QP %v", e.Addr, e.QPN)
	}
	return name(c.Ends[0]) + " <-> " + name(c.Ends[1])
}

func connectionFacts(c analyze.Connection) (facts phrases) {
	facts.add(c.TimeLost > 0, "%s", lost(c.TimeLost))
	facts.add(pairings[c.Pairing] != "", "%s", pairings[c.Pairing])
	return facts
}

func (s *summary) connection(c analyze.Connection) {
	heading := c.Transport + "  " + connectionName(c)
	if facts := connectionFacts(c); len(facts) > 0 {
		heading += fmt.Sprintf("  (%v)", facts)
	}
	s.line("\n%s", heading)
	for _, end := range c.Ends {
		lead := fmt.Sprintf("  from %v: ", end.Addr)
		for _, line := range describe(end) {
			if len(line) > 0 && end.Packets > 0 {
				s.line("%s%v", lead, line)
				lead = strings.Repeat(" ", len(lead))
			}
		}
	}
}

func describe(e analyze.End) []phrases {
	var traffic, wire, resent, waits phrases
	for _, op := range slices.Sorted(maps.Keys(e.Operations)) {
		traffic.add(true, "%d %s", e.Operations[op], op)
	}
	traffic.add(e.Bytes > 0, "%s", scaled(float64(e.Bytes), "B"))
	traffic.add(e.BitsPerSecond > 0, "%s", scaled(e.BitsPerSecond, "bit/s"))
	delay := e.AckDelay
	traffic.add(delay.Max > 0, "ACK delay %v (%v to %v)", ladder.Round(delay.Mean), ladder.Round(delay.Min), ladder.Round(delay.Max))

	wire.count(e.Packets, "packet")
	wire.add(e.MTU > 0, "MTU %d", e.MTU)
	wire.add(len(e.DSCP) > 0, "DSCP %s", strings.ReplaceAll(strings.Trim(fmt.Sprint(e.DSCP), "[]"), " ", "/"))
	wire.count(e.SequenceNAKs, "sequence NAK")
	wire.count(e.RNRNAKs, "RNR NAK")
	wire.count(e.FatalNAKs, "fatal NAK")
	wire.count(e.ECNMarks, "ECN mark")
	wire.count(e.CNPs, "CNP")
	wire.add(e.Missing > 0, "%s not in the capture", spelling.Count(e.Missing, "PSN"))

	for _, cause := range slices.Sorted(maps.Keys(e.Causes)) {
		resent.add(true, "%d resent %s", e.Causes[cause], causes[cause])
	}
	waits.add(e.TimeoutWait > 0, "%v lost to timeouts", ladder.Round(e.TimeoutWait))
	waits.add(e.RNRWait > 0, "%v lost to RNR", ladder.Round(e.RNRWait))
	return []phrases{traffic, wire, resent, waits}
}

// phrases are the parts of a line that have something to say.
type phrases []string

func (p phrases) String() string { return strings.Join(p, ", ") }

func (p *phrases) add(wanted bool, format string, args ...any) {
	if wanted {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

func (p *phrases) count(n int, noun string) { p.add(n > 0, "%s", spelling.Count(n, noun)) }

func scaled(value float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for value >= 999.5 && len(prefixes) > 1 {
		value = value / 1000
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.3g %s%s", value, prefixes[0], unit)
}
