package analyze

import (
	"hash/maphash"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
)

// A copyFilter tells a packet that was captured twice, on a bond, a bridge or
// both sides of a switch, from one that was sent twice.
type copyFilter struct {
	recent, older map[uint64]sighting
	senders       map[netip.Addr]senderIDs
	count         int
}

type senderIDs struct {
	first  uint16
	varies bool
}

type sighting struct {
	vantage uint64
	moment
	repeats bool // it had a twin of its own
	copied  bool // a copy of it has been left out
}

const (
	copyMemory = 1 << 15 // packets; each of the two maps holds this many
	copyWindow = time.Second
	// An ID this high is not an index into a GSO send, so it comes from a
	// counter, and a packet sent again would have another.
	countedID = 128
	// Linux's first cooked header does not name the interface, and one ID does not
	// show a counter. A frame passes from one interface to the next far sooner
	// than any sender repeats it.
	promptCopyWindow = 50 * time.Microsecond
	// A mirror that takes a frame as it enters and as it leaves a switch puts the time in its queue between the two.
	mirrorWindow = time.Millisecond
)

var copySeed = maphash.MakeSeed()

// isCopy reports whether p was captured before. If an identical packet was only sent before, it notes that as p's twin.
func (c *copyFilter) isCopy(p *seen, vantage uint64, link capture.LinkType) bool {
	e := &p.envelope
	identity := struct {
		src, dst [16]byte
		id, port uint16
		headers  [packet.BTHLen + 16]byte
		damaged  bool // a copy that was damaged between two vantages is news
	}{src: e.Src.As16(), dst: e.Dst.As16(), id: e.ID, port: e.SrcPort, damaged: p.icrc == icrcBad}
	copy(identity.headers[:], p.bytes)
	identity.headers[packet.ICRCMaskedByte] = 0
	key := maphash.Comparable(copySeed, identity)

	first, found := c.recent[key]
	if !found {
		first, found = c.older[key]
	}
	if c.recent == nil {
		c.recent = map[uint64]sighting{}
		c.older = map[uint64]sighting{}
	} else if len(c.recent) == copyMemory {
		clear(c.older)
		c.recent, c.older = c.older, c.recent
	}
	if age := p.time - first.time; found && age < copyWindow {
		p.twin = first.moment
		prompt := age < promptCopyWindow && (link == capture.LinkCooked || e.ID >= countedID)
		if vantage != first.vantage || c.counts(e) || prompt || p.known != nil && p.known.doubles(p, first) {
			c.count++
			first.copied = true
			c.recent[key] = first
			return true
		}
	}
	c.recent[key] = sighting{vantage: vantage, moment: p.moment, repeats: p.twin.happened()}
	c.noteID(e)
	return false
}

// doubles judges a packet that is identical with its twin in every way, as all are from a
// sender whose IPv4 ID is 0. It is a copy if nearly all of the flow's packets come twice,
// or if it is a request that came at once with nothing to prompt it.
func (f *flow) doubles(p *seen, twin sighting) bool {
	age := p.time - p.twin.time
	unprompted := !f.requests.expects(p)
	second := age < mirrorWindow && !twin.copied
	if second && !twin.repeats && (unprompted || f.comesTwice()) {
		f.twins++
	}
	// A responder that gets a request twice answers twice, so a few responses prove nothing.
	credible := p.Opcode.IsRequest() || f.peer != nil && f.peer.twins > 0 && f.peer.comesTwice() || f.twins > 16
	return second && credible && f.comesTwice() || unprompted && p.Opcode.IsRequest() && p.icrc != icrcBad && age < f.requests.tooSoon()
}

// tooSoon is how long after a request no response can have prompted its resend, even one that the capture missed.
func (s *stream) tooSoon() time.Duration {
	if s.ackDelay.samples == 0 {
		return promptCopyWindow
	}
	return min(max(s.ackDelay.least, anInstant), promptCopyWindow)
}

func (f *flow) comesTwice() bool { return 4*f.twins >= 3*f.singles }

// expects reports whether the requester has a reason to send p again, so soon after its twin.
func (s *stream) expects(p *seen) bool {
	if !p.Opcode.IsRequest() {
		return false
	}
	e := s.episode
	goesOn := e.active() && p.PSN.Sub(s.cursor) >= 0 && p.twin.frame < e.start.frame && !e.echoes
	if withinInstant(p.twin.time, p.time) {
		return goesOn && p.PSN == s.cursor && !e.tentative && p.time-s.lastRequest.time < anInstant/10
	}
	answered := s.lastResponse.frame > p.twin.frame || s.unmatched.frame > p.twin.frame
	overdue := p.time-p.twin.time > max(promptCopyWindow/5, s.ackDelay.least*3/2)
	return goesOn || s.prompts(p.PSN) || answered && (s.nak.happened() || s.passedOver(p) || s.probeAnswered(p)) ||
		s.probes && overdue && asksForAck(p)
}

// counts reports whether a packet's IPv4 ID comes from a counter. Some hardware
// puts one constant in every packet.
func (c *copyFilter) counts(e *packet.Envelope) bool {
	return e.ID >= countedID && c.senders[e.Src].varies
}

func (c *copyFilter) noteID(e *packet.Envelope) {
	if e.ID < countedID {
		return
	}
	if c.senders == nil || len(c.senders) == copyMemory {
		c.senders = map[netip.Addr]senderIDs{}
	}
	if ids, known := c.senders[e.Src]; !known {
		c.senders[e.Src] = senderIDs{first: e.ID}
	} else if !ids.varies && e.ID != ids.first {
		c.senders[e.Src] = senderIDs{varies: true}
	}
}
