// Package ladder draws a conversation between two ends as a ladder diagram:
// a rail for each end, and an arrow for each packet, with time running down.
package ladder

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// A Ladder is a whole conversation.
type Ladder struct {
	Left, Right string // the names over the rails
	Steps       []Step

	// Only HTML has these.
	Groups []Group
	Chosen string // the ID of the step that is chosen at first, if it is not the first packet
	// Rails, if set, replaces Left and Right with up to MostRails names. A Side is then an index, and an arrow needs its To.
	Rails []string
}

// MostRails is as many as leave room for labels.
const MostRails = 6

// A Group is steps that the reader may choose to see alone.
type Group struct{ Name, Left, Right string }

// GroupURL returns the address of a Link that shows one group alone.
func GroupURL(number int) string { return fmt.Sprint("#group", number) }

// A Side is one of the two rails.
type Side uint8

// The sides.
const (
	Left Side = iota
	Right
)

// Other returns the opposite side.
func (s Side) Other() Side { return s ^ 1 }

// A Kind says how a step is drawn.
type Kind uint8

// The kinds of step.
const (
	Arrow    Kind = iota // a packet that crosses to the other side
	Lost                 // a packet that leaves and never arrives
	Missing              // a packet that should be here, though nobody saw it leave or vanish
	Local                // something that happens at one end
	Heading              // a line of text between parts of the conversation; it has no time or side
	Skipped              // a line in place of steps that are left out; it has no time or side
	renaming             // new names for the rails: see Rename
)

// A Tone says how much attention a step deserves. Only HTML shows it.
type Tone uint8

// The tones.
const (
	Plain   Tone = iota
	Quiet        // routine, such as an ACK
	Warning      // recovery: a NAK, a timeout, a packet sent again
	Fault        // a loss, an error or a violation
)

// A Step is one row of a ladder.
type Step struct {
	Kind  Kind
	Time  time.Duration // since the conversation began
	From  Side
	Label string // a few words, drawn on the arrow
	Note  string // a sentence or two of explanation, drawn under it
	Code  string // a line of a program, drawn under it
	Tone  Tone

	Number int // of a packet, drawn before the label unless it is 0

	// Only HTML has these.
	To     Side    // where an arrow ends, if the ladder has Rails
	Tag    string  // a few words after the label
	Group  int     // which of the Groups it is in, from 1; 0 for none
	ID     string  // lets a Link to "#ID" choose the step; unique in the page
	Detail *Detail // shown when the step is chosen; may be nil
}

// Rename returns a step that gives the rails new names, for a ladder that moves
// from one pair of hosts to another.
func Rename(left, right string) Step { return Step{Kind: renaming, Label: left, Note: right} }

// Packet returns the arrow for a packet. It keeps no reference to p.
func Packet(at time.Duration, from Side, p *packet.Packet) Step {
	step := Step{Time: at, From: from, Label: Label(p, len(p.Payload))}
	if p.Opcode == packet.RCAck {
		step.Tone = Warning
		if p.AETH.Syndrome.IsAck() {
			step.Tone = Quiet
		}
	}
	return step
}

// Label describes a packet in few enough words to fit on an arrow. The length
// of the payload is given apart because a capture may hold only part of it.
func Label(p *packet.Packet, payloadLen int) string {
	name := strings.TrimPrefix(p.Opcode.String(), "RC ")
	if p.Opcode == packet.RCAck {
		name = p.AETH.Syndrome.String()
	}
	if p.Opcode == packet.UDSendOnly && p.DestQP == packet.GSIQPN {
		if m, err := mad.Parse(p.Payload); err == nil {
			return "CM " + m.Message.Attribute().String()
		}
	}
	label := fmt.Sprintf("%s  psn %d", name, p.PSN)
	switch {
	case p.Opcode == packet.CongestionNotification:
		return name
	case p.Opcode == packet.RCReadRequest:
		return fmt.Sprintf("%s  for %d B", label, p.RETH.Length)
	case p.Opcode == packet.RCFetchAdd:
		return fmt.Sprintf("%s  add %d", label, p.AtomicETH.SwapAdd)
	case p.Opcode == packet.RCCompareSwap:
		return fmt.Sprintf("%s  if %d set %d", label, p.AtomicETH.Compare, p.AtomicETH.SwapAdd)
	case p.Opcode == packet.RCAtomicAck:
		return fmt.Sprintf("%s  was %d", label, p.AtomicAckETH.Original)
	case p.Opcode.Has(packet.HasPayload):
		return fmt.Sprintf("%s  %d B", label, payloadLen)
	}
	return label
}

// formatTime gives milliseconds with the same number of decimals on every row,
// so that a column of times can be compared by eye.
func formatTime(t time.Duration) string {
	return fmt.Sprintf("%.3f ms", float64(t)/float64(time.Millisecond))
}

// Round keeps three digits of a duration, which is as many as a sentence needs.
func Round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
