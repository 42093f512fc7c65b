// Package trace names every decision that a device makes about a packet or a
// queue pair. A device counts each Kind, and reports it to its Tracer, if it has
// one. Logs, captures, diagrams and lessons all read this one stream.
package trace

import (
	"fmt"
	"time"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
)

// A Tracer is told of each event, one at a time. It runs on the packet path, so
// it should be quick, and it must not call the device.
type Tracer func(Event)

// An Event is one decision.
type Event struct {
	Time time.Time
	Kind Kind
	QPN  packet.QPN // the local queue pair concerned, or 0
	PSN  packet.PSN // the packet concerned, where there is one
	// Value is a number whose meaning is given with the Kind.
	Value int
	// Detail is a few words for a person: a reason, a state or a status.
	Detail string

	// For RequestCompleted, these are what the request was and how it ended.
	Op     qp.Op
	Status qp.Status

	// For the kinds that concern a whole packet (PacketSent, PacketReceived and
	// the receive filter's drops), these are its headers and its bytes from BTH
	// to ICRC. Packet is valid only until the Tracer returns.
	Envelope packet.Envelope
	Packet   []byte
}

// String describes the event in one line, without its time.
func (e Event) String() string {
	if e.Packet != nil {
		what := fmt.Sprintf("%d undecodable bytes", len(e.Packet))
		if p := new(packet.Packet); p.Decode(e.Packet) == nil {
			what = p.String()
		}
		return fmt.Sprintf("%v %v > %v %s", e.Kind, e.Envelope.Src, e.Envelope.Dst, what)
	}
	s := e.Kind.String()
	if e.QPN != 0 {
		s += fmt.Sprintf(" qp=%v psn=%d", e.QPN, e.PSN)
	}
	if unit := e.Kind.info().value; unit != "" {
		s += fmt.Sprintf(" %s=%d", unit, e.Value)
	}
	if e.Detail != "" {
		s += ": " + e.Detail
	}
	return s
}
