package report

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/spelling"
)

// named is how many slow hosts and pause sources a verdict names.
const named = 3

// verdict returns the sentences that open a report. The first says whether a rule was broken, and the rest who suffered.
func verdict(r *analyze.Report) []string {
	lines := []string{judgement(r) + "."}
	switch {
	case r.Packets == 0 && r.Warnings == 0 && len(r.Filter.Addrs)+len(r.Filter.QPNs) == 0:
		lines = append(lines, "An RDMA NIC hides its traffic from tcpdump on the Ethernet interface: "+
			"capture on the RDMA device itself, or on a mirror port of the switch.")
	case r.TimeLost > 0:
		lines = append(lines, whoLost(r)...)
	case r.Packets > 0 && r.Retransmits == 0:
		lines = append(lines, "The capture shows no time lost to resends.")
	}
	for _, h := range r.SlowHosts[:min(named, len(r.SlowHosts))] {
		lines = append(lines, fmt.Sprintf("%v is slow to acknowledge: it takes %v, where most hosts take %v.", h.Addr, ladder.Round(h.AckDelay), ladder.Round(h.Usual)))
	}
	for _, s := range r.PauseSources[:min(named, len(r.PauseSources))] {
		lines = append(lines, fmt.Sprintf("%s sent %v, from %s to %s.", s.Name(), pauses(s.Pauses), seconds(s.First), seconds(s.Last)))
	}
	return lines
}

func judgement(r *analyze.Report) string {
	switch {
	case r.Packets == 0:
		return fmt.Sprintf("No RoCEv2 packets (UDP port 4791) to show among %s", spelling.Count(r.Frames, "frame"))
	case r.Violations == 0:
		return "No violation found" + reservations(r)
	case r.Violations == r.ICRCBad:
		return spelling.Count(r.ICRCBad, "bad ICRC") + "; --frame N shows the working"
	}
	return spelling.Count(r.Violations, "violation")
}

// reservations keeps a clean verdict from claiming more than was shown.
func reservations(r *analyze.Report) string {
	var but phrases
	but.count(r.Warnings, "warning")
	but.count(r.ICRCUnchecked, "unchecked ICRC")
	if len(but) == 0 {
		return ""
	}
	return ", but note " + strings.Join(but, " and ")
}

func whoLost(r *analyze.Report) []string {
	sufferers := 0
	for _, c := range r.Connections {
		if c.TimeLost > 0 {
			sufferers++
		}
	}
	worst := r.Connections[ranked(r, 1)[0]]
	lines := []string{fmt.Sprintf("%s lost %v to resends.", connectionName(worst), ladder.Round(worst.TimeLost))}
	if sufferers > 1 {
		lines[0] = fmt.Sprintf("%d of %d connections lost %v in all to resends. The worst is %s, with %v.",
			sufferers, len(r.Connections), ladder.Round(r.TimeLost), connectionName(worst), ladder.Round(worst.TimeLost))
	}
	var longest analyze.Finding
	for _, f := range r.Findings {
		if f.Severity == analyze.Info && f.TimeLost > longest.TimeLost {
			longest = f
		}
	}
	if longest.TimeLost > 0 {
		lines = append(lines, fmt.Sprintf("The worst single stall cost %v, and its resend came at %s (frame %d).", ladder.Round(longest.TimeLost), seconds(longest.Time), longest.Frame))
	}
	return lines
}

// ranked returns the indexes of the connections that lost most time. If not all fit, the busiest of the rest follow.
func ranked(r *analyze.Report, limit int) []int {
	order := make([]int, len(r.Connections))
	for i := range order {
		order[i] = i
	}
	packets := func(c analyze.Connection) int { return c.Ends[0].Packets + c.Ends[1].Packets }
	delays := map[netip.Addr]time.Duration{}
	for _, h := range r.SlowHosts {
		delays[h.Addr] = h.AckDelay
	}
	slow := func(c analyze.Connection) time.Duration { return max(delays[c.Ends[0].Addr], delays[c.Ends[1].Addr]) }
	slices.SortStableFunc(order, func(i, j int) int {
		x, y := r.Connections[i], r.Connections[j]
		worse := cmp.Or(cmp.Compare(y.TimeLost, x.TimeLost), cmp.Compare(slow(y), slow(x)))
		if len(order) > limit {
			return cmp.Or(worse, cmp.Compare(packets(y), packets(x)))
		}
		return worse
	})
	return order[:min(limit, len(order))]
}

func worstFindings(r *analyze.Report) []analyze.Finding {
	return slices.SortedStableFunc(slices.Values(r.Findings), analyze.WorstFirst)
}

// totals returns the lines that describe the capture as a whole.
func totals(r *analyze.Report) (lines phrases) {
	if r.Packets > 0 {
		lines = phrases{
			fmt.Sprintf("%s in %s, over %v; %s", spelling.Count(r.Packets, "RoCEv2 packet"), spelling.Count(r.Frames, "frame"), ladder.Round(r.Duration), spelling.Count(len(r.Connections), "connection")),
			fmt.Sprintf("ICRC: %d good, %d bad, %d unchecked", r.Packets-r.ICRCBad-r.ICRCUnchecked, r.ICRCBad, r.ICRCUnchecked),
			fmt.Sprintf("Recovery: %s, %s, %s", spelling.Count(r.SequenceNAKs, "sequence NAK"), spelling.Count(r.RNRNAKs, "RNR NAK"), spelling.Count(r.Retransmits, "retransmission")),
		}
	}
	var congestion, filter phrases
	congestion.count(r.ECNMarks, "ECN mark")
	congestion.count(r.CNPs, "CNP")
	congestion = append(congestion, pauses(r.Pauses)...)
	lines.add(len(congestion) > 0, "Congestion: %v", congestion)
	lines.add(r.Copies > 0, "Left out: %s that the capture saw twice", spelling.Count(r.Copies, "packet"))
	lines.add(len(r.Connections) > 0, "Set-up: %s", setUp(r))
	for _, addr := range r.Filter.Addrs {
		filter.add(true, "--addr %v", addr)
	}
	for _, qp := range r.Filter.QPNs {
		filter.add(true, "--qpn %v", qp)
	}
	return append(lines, "Filter: "+cmp.Or(strings.Join(filter, " "), "none"))
}

func setUp(r *analyze.Report) string {
	captured := 0
	for _, c := range r.Connections {
		if c.Pairing == analyze.PairedByCM {
			captured++
		}
	}
	if captured == 0 {
		return "not captured, or not made by CM"
	}
	return fmt.Sprintf("captured for %d of %s", captured, spelling.Count(len(r.Connections), "connection"))
}

func pauses(p analyze.Pauses) (kinds phrases) {
	for priority, n := range p.PFC {
		kinds.add(n > 0, "%s on priority %d", spelling.Count(n, "PFC pause"), priority)
	}
	kinds.count(p.Link, "link pause")
	return kinds
}

// seconds gives a time in the capture as Wireshark does.
func seconds(t time.Duration) string { return fmt.Sprintf("%.6f s", t.Seconds()) }

func lost(t time.Duration) string { return fmt.Sprintf("%v lost", ladder.Round(t)) }
