package icrc

import (
	"math/bits"
	"sync"

	"github.com/gorxe/gorxe/packet"
)

// A History is the IPv4 IDs that one sender has used lately. Recover accepts a packet if any ID
// makes its ICRC right, so damage passes whenever it has the effect of another ID. A few
// changes of one byte always have. A History refuses those, by knowing what ID to expect.
type History struct {
	last     header
	repeats  int  // how often in a row it has come again
	counting bool // it was just after the one before

	// A sender with a constant ID keeps within maxSegments of base.
	constant  bool
	base      header
	surprised bool // the last packet did not, and was refused
	disowned  bool // its IDs have shown that it is no gorxe
}

// A header is the IPv4 ID and flags, as they differ from ID 0 with DF set.
type header uint32

const (
	oneID        header = 1 << 16
	dontFragment header = 0x4000
	// maxSegments bounds the IDs of a GSO send, which count up from those of single packets.
	maxSegments = 64
	// maxStep is how far a counting ID may move and still be taken to count, since packets get lost.
	maxStep = 16
)

// IsSegmentID reports whether gorxe's udp link could have sent a packet with e's ID and flags.
func IsSegmentID(e *packet.Envelope) bool { return e.ID < maxSegments && !e.MayFragment }

// Admit reports whether to believe the ID that Recover has found for a packet of the given length.
// A sender that is marked as gorxe has a constant ID from its first packet on.
func (h *History) Admit(e *packet.Envelope, length int, marked bool) bool {
	got := header(e.ID) * oneID
	if e.MayFragment {
		got |= dontFragment
	}
	if marked && !h.disowned {
		h.constant = true
		h.base = 0
	}
	switch {
	case h.expects(got), h.follows(got):
	case h.isOneByteFromExpected(got, length):
		if h.counting {
			h.last += oneID
		}
		return false
	case h.constant && !h.surprised:
		h.surprised = true // a second surprise in a row is a change of sender
		return false
	}
	h.remember(got, marked)
	return true
}

func (h *History) expects(got header) bool {
	return h.nearBase(got) || h.counting && got == h.last+oneID || h.repeats > 0 && got == h.last
}

func (h *History) nearBase(got header) bool {
	differs := got ^ h.base
	return h.constant && differs < maxSegments*oneID && differs%oneID == 0
}

// follows reports whether got is a short step after the last. No change of one byte moves an ID so little.
func (h *History) follows(got header) bool {
	step := got - h.last
	return step > 0 && step <= maxStep*oneID && step%oneID == 0
}

func (h *History) isOneByteFromExpected(got header, length int) bool {
	if !h.constant && !h.counting && h.repeats == 0 {
		return false
	}
	for _, alias := range aliases() {
		if alias.offset < length && h.expects(got^alias.effect) {
			return true
		}
	}
	return false
}

func (h *History) remember(got header, marked bool) {
	const proof = 3 // repeats
	if h.constant && !h.nearBase(got) {
		h.constant = false
		h.disowned = marked
	}
	h.surprised = false
	h.counting = h.follows(got)
	if got == h.last {
		h.repeats = min(h.repeats+1, proof)
	} else {
		h.repeats = 0
	}
	h.last = got
	if h.repeats == proof && !h.constant {
		h.constant = true
		h.base = got
	}
}

// An alias is a change of one byte that Recover takes for a change of the ID or of DF.
type alias struct {
	offset int // of the byte, from the BTH
	effect header
}

// aliases lists them all, for the longest packet that a device accepts: a few dozen.
var aliases = sync.OnceValue(func() (all []alias) {
	for offset := range packet.MaxLen {
		// The effect of a byte is the sum of those of its bits. A Gray code visits every byte, one bit at a time.
		var ofBit [8]header
		for bit := range ofBit {
			ofBit[bit] = header(bits.ReverseBytes32(multiply(1<<bit, divisors()[idToBTH+offset])))
		}
		var effect header
		for step := uint(1); step < 256; step++ {
			effect ^= ofBit[bits.TrailingZeros(step)]
			if effect%oneID&^dontFragment == 0 {
				all = append(all, alias{offset, effect})
			}
		}
	}
	return all
})
