package analyze

import (
	"fmt"
	"slices"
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
	// Each of the following is said once.
	topicOpcode
	topicMayFragment
	topicPKey
	topicMTU
	topicData
	topicFirstPSN
	topicSummary
	topicCount
)

func (t topic) limit() int {
	if t >= topicOpcode && t != topicSummary {
		return 1
	}
	return maxFindingsPerTopic
}

var severities = []Severity{Info, Warning, Violation}

func (s Severity) rank() int { return slices.Index(severities, s) }

type findings struct {
	listed     []flowFinding
	bySeverity [3]int
}

type flowFinding struct {
	Finding
	flow *flow
}

// remark makes a finding about the current packet, and notes it on the packet.
func (a *analysis) remark(severity Severity, p *seen, about topic, format string, args ...any) {
	if about.limit() == 1 && p.flow.said[about] > 0 {
		return
	}
	a.annotate(severity, p, format, args...)
	a.find(severity, p.flow, p.frame, about, format, args...)
}

// annotate adds to the current packet's note, if anyone will read it.
func (a *analysis) annotate(severity Severity, p *seen, format string, args ...any) {
	if a.options.OnPacket == nil {
		return
	}
	if p.note != "" {
		p.note += "; "
	}
	p.note += fmt.Sprintf(format, args...)
	if severity.rank() > p.severity.rank() {
		p.severity = severity
	}
}

func (a *analysis) find(severity Severity, f *flow, frame int, about topic, format string, args ...any) {
	if severity == Violation {
		f.violations++
	}
	total := &a.findings.bySeverity[severity.rank()]
	switch {
	case f.peer != nil && !a.wants(f):
	case int(f.said[about]) >= about.limit() || *total >= maxFindings:
		if about.limit() > 1 {
			f.omitted++
		}
	default:
		f.said[about]++
		*total++
		a.findings.listed = append(a.findings.listed, flowFinding{Finding{severity, frame, fmt.Sprintf(format, args...)}, f})
	}
}
