package timeline

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/check/stack"
	"github.com/gorxe/gorxe/packet"
)

// snapLen is how much of a packet is kept. A CM message fits.
const snapLen = 320

// A Step is one thing that happened.
type Step struct {
	Label string
	Tag   string // a few words after the label
	Tone  ladder.Tone
	At    time.Time // now, if it is zero

	// The rails are read when the page is written, since who a packet is for may be known only later.
	From, To *Rail        // To is nil for all but packets
	Stack    *stack.Stack // nil for all but calls
	Lasting  bool         // it is a control verb that a finding may name long afterwards

	number  int   // from 1, in the order of adding
	first   *Step // of its work request: the post, or else itself
	kept    bool
	heading bool
	finding findingID

	envelope packet.Envelope
	packet   []byte
	length   int
	fate     Fate
}

// A Fate is what became of a packet that did not simply arrive.
type Fate struct {
	Lost bool
	Why  string
}

// Packet returns the step for a packet. It keeps no reference to p or roce. If the envelope is not known, the step shows no headers.
func Packet(from, to *Rail, e packet.Envelope, p *packet.Packet, roce []byte) Step {
	arrow := ladder.Packet(0, ladder.Left, p)
	return Step{Label: arrow.Label, Tone: arrow.Tone, From: from, To: to, envelope: e, packet: slices.Clone(snap(roce)), length: len(roce)}
}

func snap(roce []byte) []byte { return roce[:min(len(roce), snapLen)] }

// Befall gives a fate to the latest packet with these bytes that a device of the run has sent, and reports whether there is one.
func (t *Timeline) Befall(roce []byte, fate Fate) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	body := snap(roce[:max(0, len(roce)-packet.ICRCLen)]) // the ICRC changes if the link seals the packet again
	for s := range t.latest.backward() {
		if s.length == len(roce) && !s.fate.Lost && s.To != nil && !s.From.Outside && bytes.HasPrefix(s.packet, body) {
			s.fate = Fate{fate.Lost, cmp.Or(s.fate.Why, fate.Why)}
			return true
		}
	}
	return false
}

// With returns the step for a packet whose fate is known already.
func (s Step) With(fate Fate) Step {
	s.fate = fate
	return s
}

// A findingID is what a finding shares with the log's copies of it, and with no other.
type findingID struct {
	rule       finding.Rule
	severity   finding.Severity
	sort, what string
	origin     *stack.Stack
}

func identify(f *finding.Finding) findingID {
	return findingID{f.Rule, f.Severity, f.Sort, f.What, finding.Origin(f.Places)}
}
