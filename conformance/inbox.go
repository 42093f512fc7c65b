package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// maxInbox bounds what a device that floods the tester can make it hold.
const maxInbox = 1 << 14

// admit files a packet that has come from the device.
func (t *T) admit(f *frame) {
	if !f.runt && f.DestQP >= t.tester.firstQPN && f.DestQP < t.firstQPN {
		return
	}
	if t.witness != nil && !f.runt && f.DestQP == t.witness.tester {
		t.witnessed++
		return
	}
	t.tester.wire.judgeICRC(f)
	f.afterLoss = t.lost() > 0
	t.record(entry{frame: f, fromDevice: true})
	switch {
	case len(t.inbox)+len(t.cnps) >= maxInbox:
		t.tester.wire.overflowed++
	case f.Opcode == packet.CongestionNotification:
		t.cnps = append(t.cnps, f)
	default:
		t.inbox = append(t.inbox, f)
	}
}

// lost counts the packets that the tester has had no room for since the case began.
// A socket tells of its losses only with its next packet.
func (t *T) lost() int { return t.tester.wire.overflowed - t.lostBefore }

// take returns the first packet that is wanted and drops those before it, or nil after limit.
func (t *T) take(limit time.Duration, wanted func(*frame) bool) (found *frame) {
	t.await(limit, func(wait time.Duration) bool {
		if len(t.inbox) == 0 {
			t.collect(wait)
		}
		for found == nil && len(t.inbox) > 0 {
			if f := t.inbox[0]; wanted(f) {
				found = f
			}
			t.inbox = t.inbox[1:]
		}
		return found != nil
	})
	return found
}

// peek is take, but leaves the packet to be taken again.
func (t *T) peek(limit time.Duration, wanted func(*frame) bool) *frame {
	found := t.take(limit, wanted)
	if found != nil {
		t.inbox = slices.Insert(t.inbox, 0, found)
	}
	return found
}

// knock repeats a packet, for a device that may still be starting, until an answer is wanted.
func (t *T) knock(p *packet.Packet, wanted func(*frame) bool) (answer *frame) {
	const tries = 10
	var sent time.Time
	interval := max(t.patience()/tries, 2*t.tester.roundTrips.slowest())
	for waited := time.Duration(0); waited < t.patience() && answer == nil; waited += interval {
		sent = t.now()
		t.send(nil, p.Append(nil))
		answer = t.take(interval, wanted)
	}
	if answer != nil {
		t.tester.roundTrips.add(answer.at.Sub(sent))
	}
	return answer
}

// checkIntact fails the case on a packet that no receiver would accept.
func (t *T) checkIntact(f *frame) {
	switch {
	case f.runt:
		t.failOn(f, "a whole packet")
	case len(f.bytes)%4 != 0:
		t.Fail("a packet padded to a multiple of 4 bytes", fmt.Sprintf("%d bytes: %s", len(f.bytes), f.describe()))
	case f.badICRC && !t.ignoreICRC:
		t.Saw("--icrc off admits a wrong ICRC in the cases that are not about it")
		expected := fmt.Sprintf("ICRC %#08x", f.envelope.ICRC(f.bytes))
		if f.envelope.Dst.Is4() && !t.tester.wire.seesHeader() {
			expected += " if the IPv4 ID is 0; no other ID explains it either"
		}
		t.Fail(expected, fmt.Sprintf("ICRC %#08x on %s", f.ICRC, f.describe()))
	}
}
