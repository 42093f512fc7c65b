package tester

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// maxInbox bounds what a device that floods the tester can make it hold.
const maxInbox = 1 << 14

// admit files a packet that has come from the device.
func (t *T) admit(f *Frame) {
	if !f.runt && f.DestQP >= t.Tester.firstQPN && f.DestQP < t.firstQPN {
		return
	}
	if t.barrier != nil && !f.runt && f.DestQP == t.barrier.TesterQPN {
		t.barrierAnswers++
		return
	}
	t.Tester.wire.judgeICRC(f)
	f.afterLoss = t.Lost() > 0
	t.arrivals++
	f.nth = t.arrivals
	t.record(entry{frame: f, fromDevice: true})
	switch {
	case len(t.Inbox)+len(t.CNPs) >= maxInbox:
		t.Tester.wire.overflowed++
	case f.Opcode == packet.CongestionNotification:
		t.CNPs = append(t.CNPs, f)
	default:
		t.Inbox = append(t.Inbox, f)
	}
}

// Lost counts the packets that the tester has had no room for since the case began.
// A socket tells of its losses only with its next packet.
func (t *T) Lost() int { return t.Tester.wire.overflowed - t.lostBefore }

// Take returns the first packet that is wanted and drops those before it, or nil after limit.
func (t *T) Take(limit time.Duration, wanted func(*Frame) bool) (found *Frame) {
	t.Await(limit, func(wait time.Duration) bool {
		if len(t.Inbox) == 0 {
			t.Collect(wait)
		}
		for found == nil && len(t.Inbox) > 0 {
			if f := t.Inbox[0]; wanted(f) {
				found = f
				t.taken = f.nth
			}
			t.Inbox = t.Inbox[1:]
		}
		return found != nil
	})
	return found
}

// Peek is Take, but leaves the packet to be taken again.
func (t *T) Peek(limit time.Duration, wanted func(*Frame) bool) *Frame {
	found := t.Take(limit, wanted)
	if found != nil {
		t.Inbox = slices.Insert(t.Inbox, 0, found)
	}
	return found
}

// SendUntil repeats a packet until a wanted answer comes, since the device may still be starting.
func (t *T) SendUntil(p *packet.Packet, wanted func(*Frame) bool) (answer *Frame) {
	const tries = 10
	var sent time.Time
	interval := max(t.Patience()/tries, 2*t.RoundTrips.Slowest())
	for waited := time.Duration(0); waited < t.Patience() && answer == nil; waited += interval {
		sent = t.Now()
		t.Transmit(nil, p.Append(nil))
		answer = t.Take(interval, wanted)
	}
	if answer != nil {
		t.RoundTrips.add(answer.At.Sub(sent))
	}
	return answer
}

// CheckIntact fails the case on a packet that no receiver would accept.
func (t *T) CheckIntact(f *Frame) {
	switch {
	case f.runt:
		t.FailOn(f, "a whole packet")
	case len(f.bytes)%4 != 0:
		t.Fail("a packet padded to a multiple of 4 bytes", fmt.Sprintf("%d bytes: %s", len(f.bytes), f.Describe()))
	case f.BadICRC && !t.IgnoreICRC:
		t.Saw("--icrc off admits a wrong ICRC in the cases that are not about it")
		expected := fmt.Sprintf("ICRC %#08x", f.Envelope.ICRC(f.bytes))
		if f.Envelope.Dst.Is4() && !t.SeesHeader {
			expected += " if the IPv4 ID is 0; no other ID explains it either"
		}
		t.Fail(expected, fmt.Sprintf("ICRC %#08x on %s", f.ICRC, f.Describe()))
	}
}

// AwaitCNP reports whether a CNP has come, or comes soon.
func (t *T) AwaitCNP(limit time.Duration) bool {
	return t.Await(limit, func(wait time.Duration) bool {
		if len(t.CNPs) == 0 {
			t.Collect(wait)
		}
		return len(t.CNPs) > 0
	})
}

// ExpectNoCNP fails the case on a CNP that has come since the last packet that it took.
func (t *T) ExpectNoCNP() {
	for _, f := range t.CNPs {
		if f.nth > t.taken {
			t.FailOn(f, "silence")
		}
	}
}
