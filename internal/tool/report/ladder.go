package report

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
)

// Rails turns the packets of a capture into steps. The host that spoke first
// stays on the left, and the rails are renamed when the hosts change.
type Rails struct{ first, left, right netip.Addr }

// Steps returns the steps for the next packet. Its arrow is the last of them.
func (r *Rails) Steps(p analyze.Packet) (steps []ladder.Step) {
	now := Rails{cmp.Or(r.first, p.Envelope.Src), p.Envelope.Src, p.Envelope.Dst}
	from := ladder.Left
	if now.left != now.first && (now.right == now.first || now.right.Less(now.left)) {
		now.left, now.right = now.right, now.left
		from = ladder.Right
	}
	if *r != now {
		*r = now
		steps = append(steps, ladder.Rename(now.left.String(), now.right.String()))
	}
	step := ladder.Step{Time: p.Time, From: from, Label: fmt.Sprintf("%d B, headers incomplete", p.Length)}
	var decoded packet.Packet
	if decoded.Decode(p.Bytes) == nil && len(p.Bytes) == p.Length {
		step = ladder.Packet(p.Time, from, &decoded)
	} else if decoded.DecodeHeaders(p.Bytes) == nil {
		step = ladder.Packet(p.Time, from, &decoded)
		step.Label = ladder.Label(&decoded, max(0, p.Length-decoded.Opcode.HeaderLen()-int(decoded.PadCount)-packet.ICRCLen))
	}
	step.Number = p.Frame
	step.Note = p.Note
	switch p.Severity {
	case analyze.Violation:
		step.Tone = ladder.Fault
	case analyze.Warning, analyze.Info:
		step.Tone = ladder.Warning
	}
	return append(steps, step)
}

// Explain lists a packet's fields and shows the working of its ICRC.
func Explain(p analyze.Packet) string {
	text := fmt.Sprintf("Frame %d\n", p.Frame)
	if p.Note != "" {
		text = fmt.Sprintf("Frame %d: %s\n", p.Frame, p.Note)
	}
	text += "\n" + anatomy.Text(anatomy.Dissect(p.Envelope, p.Bytes, p.Length)) + "\n"
	if len(p.Bytes) < p.Length {
		return text + fmt.Sprintf("The capture holds %d of its %d bytes, so the ICRC is unchecked.\n", len(p.Bytes), p.Length)
	}
	return text + anatomy.ExplainICRC(p.Envelope, p.Bytes)
}
