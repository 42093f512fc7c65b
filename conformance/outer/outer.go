// Package outer judges the IP and UDP headers of a device's packets, for the tester and for `gorxe peer`.
package outer

import (
	"fmt"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// A Fault is a rule of Annex A17 that a flow breaks.
type Fault struct{ Expected, Actual string }

// A Check looks at the packets of one ordered flow: a QP's requests, or its responses. It returns nil if they are right.
type Check func(flow []packet.Envelope) *Fault

// Checks lists them all.
var Checks = []Check{NotAllMarked, OneDSCP, OneSourcePort}

// MinFlow is how many packets it takes to tell a device's marks from a switch's.
const MinFlow = 8

// NotAllMarked holds that Congestion Experienced is for switches to set.
func NotAllMarked(flow []packet.Envelope) *Fault {
	unmarked := func(e packet.Envelope) bool { return e.TrafficClass&packet.ECNMask != packet.ECNCongestion }
	if len(flow) < MinFlow || slices.ContainsFunc(flow, unmarked) {
		return nil
	}
	return &Fault{"ECN bits of 00, or ECN-capable", fmt.Sprintf("all %d packets marked Congestion Experienced", len(flow))}
}

// OneDSCP holds that the DSCP comes from the QP's traffic class.
func OneDSCP(flow []packet.Envelope) *Fault {
	return steady(flow, "DSCP", func(e packet.Envelope) int { return int(e.TrafficClass >> 2) })
}

// OneSourcePort holds that the packets take one path, and so stay in order.
func OneSourcePort(flow []packet.Envelope) *Fault {
	return steady(flow, "UDP source port", func(e packet.Envelope) int { return int(e.SrcPort) })
}

func steady(flow []packet.Envelope, name string, field func(packet.Envelope) int) *Fault {
	for _, e := range flow {
		if first := field(flow[0]); field(e) != first {
			return &Fault{"one " + name + " on all packets", fmt.Sprintf("%s %d, and then %d", name, first, field(e))}
		}
	}
	return nil
}
