package analyze

import "slices"

// holdBack is the most packets that wait before OnPacket sees them. By then a filter
// usually knows the QP at the other end, which no packet names, and a resend has its cause.
const holdBack = 1024

type heldPacket struct {
	Packet
	flow         *flow
	episode      *episode
	opensEpisode bool
}

func (a *analysis) hold(p *seen) {
	if a.options.OnPacket == nil {
		return
	}
	shown := p.shown
	shown.Frame = p.frame
	shown.Time = p.time
	shown.Envelope = p.envelope
	shown.Bytes = slices.Clone(p.bytes)
	shown.Length = p.length
	shown.Missing = p.missing
	shown.Original = p.original
	shown.flow = p.flow.number
	a.held = append(a.held, heldPacket{shown, p.flow, p.episode, p.opensEpisode})
	for len(a.held) > holdBack || len(a.held) > 0 && len(a.options.QPNs) == 0 && a.held[0].episode.settled() {
		a.release()
	}
}

// release hands over the oldest packet.
func (a *analysis) release() {
	p := a.held[0]
	a.held = a.held[1:]
	if !a.wants(p.flow) {
		return
	}
	if e := p.episode; e != nil {
		p.addNote(Info, e.note(p.opensEpisode))
		if story := e.explanation(); !e.tentative {
			p.Cause = story.cause
			if p.opensEpisode {
				p.Evidence = story.evidence
			}
		}
	}
	a.options.OnPacket(p.Packet)
}
