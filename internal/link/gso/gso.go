// Package gso finds the packets in a datagram whose segment length is not known.
package gso

import (
	"iter"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// Segments yields the packets in a datagram. There are several when it was
// seen before the kernel split it (GSO) or after it joined them (GRO). They
// have one length but for the last, and their IPv4 IDs count up or stay the same.
func Segments(e packet.Envelope, datagram []byte) iter.Seq2[packet.Envelope, []byte] {
	return func(yield func(packet.Envelope, []byte) bool) {
		size := segmentSize(e, datagram)
		if size == 0 {
			yield(e, datagram)
			return
		}
		index := 0
		for segment := range slices.Chunk(datagram, size) {
			if !yield(segmentEnvelope(e, index, segment), segment) {
				return
			}
			index++
		}
	}
}

func segmentEnvelope(first packet.Envelope, index int, segment []byte) packet.Envelope {
	e := first
	e.ID += uint16(index)
	if !e.Dst.Is4() || !e.Verify(segment) && first.Verify(segment) {
		return first
	}
	return e
}

// segmentSize returns the length at which a second BTH starts and an ICRC
// proves the split, or 0 if there is none.
func segmentSize(e packet.Envelope, datagram []byte) int {
	const smallest = packet.BTHLen + packet.ICRCLen
	tries := 8 // a payload can imitate any number of headers
	for size := smallest; size <= min(len(datagram)-smallest, packet.MaxLen) && tries > 0; size += 4 {
		next := datagram[size:]
		if next[2] != datagram[2] || next[3] != datagram[3] {
			continue // not the same P_Key
		}
		versionIsZero := next[1]&0x0f == 0
		sameReservedBits := next[4]&0x3f == datagram[4]&0x3f
		if !versionIsZero || !sameReservedBits || packet.Opcode(next[0]).Operation() == packet.OpUnknown {
			continue
		}
		tries--
		next = next[:min(size, len(next))]
		if second := segmentEnvelope(e, 1, next); e.Verify(datagram[:size]) || second.Verify(next) {
			return size
		}
	}
	return 0
}
