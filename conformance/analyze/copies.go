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
	time    time.Duration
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
)

var copySeed = maphash.MakeSeed()

func (c *copyFilter) isCopy(e *packet.Envelope, roce []byte, icrc icrcResult, vantage uint64, link capture.LinkType, now time.Duration) bool {
	identity := struct {
		src, dst netip.Addr
		id, port uint16
		headers  [packet.BTHLen + 16]byte
		damaged  bool // a copy that was damaged between two vantages is news
	}{src: e.Src, dst: e.Dst, id: e.ID, port: e.SrcPort, damaged: icrc == icrcBad}
	copy(identity.headers[:], roce)
	identity.headers[packet.ICRCMaskedByte] = 0
	key := maphash.Comparable(copySeed, identity)

	first, found := c.recent[key]
	if !found {
		first, found = c.older[key]
	}
	if age := now - first.time; found && age < copyWindow &&
		(vantage != first.vantage || c.counts(e) || (link == capture.LinkCooked || e.ID >= countedID) && age < promptCopyWindow) {
		c.count++
		return true
	}
	if c.recent == nil {
		c.recent, c.older = map[uint64]sighting{}, map[uint64]sighting{}
	} else if len(c.recent) == copyMemory {
		clear(c.older)
		c.recent, c.older = c.older, c.recent
	}
	c.recent[key] = sighting{vantage, now}
	c.noteID(e)
	return false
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
