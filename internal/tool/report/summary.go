// Package report shows an analysis of a capture to people: as a summary, a
// ladder or a page.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
)

// Short is how many connections, CM events and findings a summary lists by default.
const Short = 12

// Summary describes a report, listing at most limit of each kind of thing.
func Summary(r *analyze.Report, limit int) string {
	var s summary
	s.totals(r)
	busiest := slices.Clone(r.Connections)
	if len(busiest) > limit {
		packets := func(c analyze.Connection) int { return c.Ends[0].Packets + c.Ends[1].Packets }
		slices.SortStableFunc(busiest, func(a, b analyze.Connection) int { return cmp.Compare(packets(b), packets(a)) })
	}
	list(&s, "", busiest, limit, "quieter connections", s.connection)
	list(&s, "Connection manager", r.CMEvents, limit, "CM messages", func(e analyze.CMEvent) { s.item(e.Frame, e.Type, e.Message) })

	gravity := map[analyze.Severity]int{analyze.Violation: 2, analyze.Warning: 1}
	gravest := slices.Clone(r.Findings)
	slices.SortStableFunc(gravest, func(a, b analyze.Finding) int { return cmp.Compare(gravity[b.Severity], gravity[a.Severity]) })
	list(&s, "Findings", gravest, limit, "findings", func(f analyze.Finding) { s.item(f.Frame, string(f.Severity), f.Message) })
	if r.Omitted > 0 {
		s.line("  %d more findings and CM messages of the same kinds were only counted", r.Omitted)
	}
	if r.Packets > 0 {
		s.line("\n%s.", verdict(r))
	}
	return s.String()
}

type summary struct{ strings.Builder }

func (s *summary) line(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

func list[T any](s *summary, heading string, items []T, limit int, what string, show func(T)) {
	if len(items) > 0 && heading != "" {
		s.line("\n%s", heading)
	}
	for _, item := range items[:min(len(items), limit)] {
		show(item)
	}
	if len(items) > limit {
		s.line("  and %d more %s; --all lists them", len(items)-limit, what)
	}
}

func (s *summary) item(frame int, kind, message string) {
	lead := fmt.Sprintf("  frame %-5d %-9s ", frame, kind)
	for _, line := range ladder.Wrap(message, 100-len(lead)) {
		s.line("%s%s", lead, line)
		lead = strings.Repeat(" ", len(lead))
	}
}

func (s *summary) totals(r *analyze.Report) {
	if r.Packets == 0 {
		s.line("No RoCEv2 packets (UDP port 4791) to show among %s.", plural(r.Frames, "frame"))
		s.line("Check any filter. An RDMA NIC hides its traffic from tcpdump on the Ethernet interface:")
		s.line("capture on the RDMA device itself, or on a mirror port of the switch.")
	} else {
		s.line("%s in %s, over %v; %s", plural(r.Packets, "RoCEv2 packet"), plural(r.Frames, "frame"), ladder.Round(r.Duration), plural(len(r.Connections), "connection"))
		s.line("ICRC: %d good, %d bad, %d unchecked", r.Packets-r.ICRCBad-r.ICRCUnchecked, r.ICRCBad, r.ICRCUnchecked)
		s.line("Recovery: %s, %s, %s", plural(r.SequenceNAKs, "sequence NAK"), plural(r.RNRNAKs, "RNR NAK"), plural(r.Retransmits, "retransmission"))
	}
	var congestion phrases
	congestion.count(r.ECNMarks, "ECN mark")
	congestion.count(r.CNPs, "CNP")
	for priority, n := range r.Pauses.PFC {
		congestion.add(n > 0, "%s on priority %d", plural(n, "PFC pause"), priority)
	}
	congestion.count(r.Pauses.Link, "link pause")
	if len(congestion) > 0 {
		s.line("Congestion: %v", congestion)
	}
	if r.Copies > 0 {
		s.line("Left out: %s that the capture saw twice", plural(r.Copies, "packet"))
	}
}

var (
	pairings = map[analyze.Pairing]string{
		analyze.PairedByCM: "  (set up by CM)", analyze.PairedByGuess: "  (paired by a guess)", analyze.Unpaired: "  (one direction seen)",
	}
	causes = map[analyze.Cause]string{
		analyze.CauseSequenceNAK: "after a sequence NAK", analyze.CauseRNR: "after an RNR NAK", analyze.CauseImpliedNAK: "after an implied NAK",
		analyze.CauseProbe:   "as or after a probe",
		analyze.CauseTimeout: "after a timeout", analyze.CauseUnknown: "for no cause in the capture",
	}
)

func (s *summary) connection(c analyze.Connection) {
	name := func(e analyze.End) string {
		if e.QPN == 0 {
			return e.Addr.String() + " QP ?"
		}
		return fmt.Sprintf("%v QP %v", e.Addr, e.QPN)
	}
	s.line("\n%s  %s <-> %s%s", c.Transport, name(c.Ends[0]), name(c.Ends[1]), pairings[c.Pairing])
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
	var traffic, wire, resent, lost phrases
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
	wire.add(e.Missing > 0, "%s not in the capture", plural(e.Missing, "PSN"))

	for _, cause := range slices.Sorted(maps.Keys(e.Causes)) {
		resent.add(true, "%d resent %s", e.Causes[cause], causes[cause])
	}
	lost.add(e.TimeoutWait > 0, "%v lost to timeouts", ladder.Round(e.TimeoutWait))
	lost.add(e.RNRWait > 0, "%v lost to RNR", ladder.Round(e.RNRWait))
	return []phrases{traffic, wire, resent, lost}
}

func verdict(r *analyze.Report) string {
	switch r.Violations {
	case 0:
		return "No violation found" + reservations(r)
	case r.ICRCBad:
		return plural(r.ICRCBad, "bad ICRC") + "; --frame N shows the working"
	}
	return plural(r.Violations, "violation")
}

// reservations keeps a clean verdict from claiming more than was shown.
func reservations(r *analyze.Report) string {
	warnings := 0
	for _, f := range r.Findings {
		if f.Severity == analyze.Warning {
			warnings++
		}
	}
	var but phrases
	but.count(warnings, "warning")
	but.count(r.ICRCUnchecked, "unchecked ICRC")
	if len(but) == 0 {
		return ""
	}
	return ", but note " + strings.Join(but, " and ")
}

// phrases are the parts of a line that have something to say.
type phrases []string

func (p phrases) String() string { return strings.Join(p, ", ") }

func (p *phrases) add(wanted bool, format string, args ...any) {
	if wanted {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

func (p *phrases) count(n int, noun string) { p.add(n > 0, "%s", plural(n, noun)) }

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func scaled(value float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T"}
	for value >= 999.5 && len(prefixes) > 1 {
		value, prefixes = value/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g %s%s", value, prefixes[0], unit)
}
