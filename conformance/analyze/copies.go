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
	count         int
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
	// Linux's first cooked header does not name the interface. A frame passes
	// from one interface to the next far sooner than any sender repeats it.
	cookedCopyWindow = 50 * time.Microsecond
)

var copySeed = maphash.MakeSeed()

func (c *copyFilter) isCopy(e *packet.Envelope, roce []byte, vantage uint64, link capture.LinkType, now time.Duration) bool {
	identity := struct {
		src, dst netip.Addr
		id, port uint16
		headers  [packet.BTHLen + 16]byte
	}{src: e.Src, dst: e.Dst, id: e.ID, port: e.SrcPort}
	copy(identity.headers[:], roce)
	identity.headers[packet.ICRCMaskedByte] = 0
	key := maphash.Comparable(copySeed, identity)

	first, found := c.recent[key]
	if !found {
		first, found = c.older[key]
	}
	if age := now - first.time; found && age < copyWindow &&
		(vantage != first.vantage || e.ID >= countedID || link == capture.LinkCooked && age < cookedCopyWindow) {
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
	return false
}
