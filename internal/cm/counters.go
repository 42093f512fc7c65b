package cm

import (
	"net/netip"

	"github.com/gorxe/gorxe/packet/mad"
)

// A Fate is what happened to a message. Linux has a group of counters for each.
type Fate uint8

// The fates. A message that is Resent is also Sent, and a Duplicate is also Received.
const (
	Sent Fate = iota
	Resent
	Received
	Duplicate // a REQ, REP, DREQ or SIDR_REQ that had come before
)

// A Counter counts one kind of message on one device.
type Counter struct {
	GUID    uint64
	Fate    Fate
	Message mad.Attribute
}

// Count reads a counter.
func (m *Machine) Count(c Counter) uint64 { return m.counts[c] }

func (m *Machine) count(fate Fate, local netip.Addr, message mad.MAD) {
	if message.Message != nil {
		m.counts[Counter{m.deviceAt(local).GUID, fate, message.Message.Attribute()}]++
	}
}
