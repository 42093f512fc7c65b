package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Limits on the findings that a report lists. The rest are counted.
const (
	maxFindings         = 1000 // of each severity
	maxFindingsPerTopic = 50   // in each direction of a connection
)

// A topic groups findings, so that a flood of one cannot crowd out the others.
type topic uint8

const (
	topicICRC topic = iota
	topicFormat
	topicMessage
	topicResend
	topicGap
	topicNAK
	topicCM
	topicSummary
	// Each of the following is said once.
	topicOpcode
	topicMayFragment
	topicPKey
	topicMTU
	topicData
	topicFirstPSN
	topicUncaptured
	topicCount
)

func (t topic) saidOnce() bool { return t >= topicOpcode }

var severities = []Severity{Info, Warning, Violation}

func (s Severity) rank() int { return slices.Index(severities, s) }

type findings struct {
	listed []*flowFinding
	turns  [3][topicCount]int // how many of each severity and topic have been listed
}

type flowFinding struct {
	Finding
	flow  *flow
	about topic
}

// A draft is a finding before it is put in words.
type draft struct {
	severity Severity
	flow     *flow
	at       moment
	about    topic
	evidence int
	lost     time.Duration
}

// remark makes a finding about the current packet, and notes it on the packet.
// It returns nil if the finding is only counted.
func (a *analysis) remark(severity Severity, p *seen, about topic, format string, args ...any) *flowFinding {
	if about.saidOnce() && p.flow.said[about] > 0 {
		return nil
	}
	a.annotate(severity, p, format, args...)
	return a.record(draft{severity, p.flow, p.moment, about, p.original, 0}, format, args...)
}

// annotate adds to the current packet's note, if anyone will read it.
func (a *analysis) annotate(severity Severity, p *seen, format string, args ...any) {
	if a.options.OnPacket != nil {
		p.shown.addNote(severity, fmt.Sprintf(format, args...))
	}
}

func (p *Packet) addNote(severity Severity, note string) {
	if p.Note != "" {
		p.Note += "; "
	}
	p.Note += note
	if severity.rank() > p.Severity.rank() {
		p.Severity = severity
	}
}

func (a *analysis) find(severity Severity, f *flow, at moment, about topic, format string, args ...any) {
	a.record(draft{severity: severity, flow: f, at: at, about: about}, format, args...)
}

func (a *analysis) record(d draft, format string, args ...any) *flowFinding {
	f := d.flow
	switch d.severity {
	case Violation:
		f.violations++
	case Warning:
		f.warnings++
	}
	if f.peer != nil && !a.wants(f) {
		return nil
	}
	turn := &a.findings.turns[d.severity.rank()][d.about]
	said := f.said[d.about]
	f.said[d.about] = min(said+1, maxFindingsPerTopic)
	// Only the time that it cost can put a finding ahead of earlier ones of its kind.
	if d.lost == 0 && (said == maxFindingsPerTopic || *turn >= maxFindings) {
		f.omitted++
		return nil
	}
	*turn++
	found := &flowFinding{flow: f, about: d.about, Finding: Finding{
		Severity: d.severity, Frame: d.at.frame, Time: d.at.time, Message: fmt.Sprintf(format, args...),
		Evidence: d.evidence, TimeLost: d.lost, turn: *turn,
	}}
	a.findings.listed = append(a.findings.listed, found)
	if len(a.findings.listed) >= 2*len(severities)*maxFindings {
		a.findings.keepWorst()
	}
	return found
}

// WorstFirst orders findings by severity, and then by the time lost. Among the rest,
// the first of each kind comes before the second of any. It is for [slices.SortFunc].
func WorstFirst(x, y Finding) int {
	return cmp.Or(cmp.Compare(y.Severity.rank(), x.Severity.rank()), cmp.Compare(y.TimeLost, x.TimeLost),
		cmp.Compare(x.turn, y.turn), cmp.Compare(x.Frame, y.Frame))
}

// keepWorst applies the limits.
func (all *findings) keepWorst() {
	type kind struct {
		flow  *flow
		about topic
	}
	slices.SortStableFunc(all.listed, func(x, y *flowFinding) int { return WorstFirst(x.Finding, y.Finding) })
	ofKind, ofSeverity := map[kind]int{}, map[Severity]int{}
	kept := all.listed[:0]
	for _, f := range all.listed {
		k := kind{f.flow, f.about}
		// The first of its topic is always kept, or a flood of resends would hide it.
		if ofKind[k] == maxFindingsPerTopic || ofSeverity[f.Severity] >= maxFindings && f.turn > 1 {
			f.flow.omitted++
			continue
		}
		ofKind[k]++
		ofSeverity[f.Severity]++
		kept = append(kept, f)
	}
	clear(all.listed[len(kept):])
	all.listed = kept
}
