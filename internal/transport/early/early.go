// Package early buffers packets that arrive out of order, until the missing packet comes.
package early

import (
	"slices"

	"github.com/gorxe/gorxe/packet"
)

const (
	// poolSlots bounds what all of a task's queue pairs keep: about 4 MiB.
	poolSlots = 1024
	// reach is how far ahead of the awaited PSN a packet may be, so that one queue pair cannot take every slot.
	reach = 768
)

type slot struct {
	packet  packet.Packet
	payload [packet.MaxPayloadLen]byte
}

// A Pool is the memory that one task's Queues share. It grows as it is needed.
type Pool struct {
	free []*slot
	made int
}

func (p *Pool) get() *slot {
	if last := len(p.free) - 1; last >= 0 {
		s := p.free[last]
		p.free = p.free[:last]
		return s
	}
	if p.made == poolSlots {
		return nil
	}
	p.made++
	return new(slot)
}

// InUse returns how many packets are being kept. The Pool may be nil.
func (p *Pool) InUse() int {
	if p == nil {
		return 0
	}
	return p.made - len(p.free)
}

// A Queue is one queue pair's early packets, in PSN order. With no Pool it keeps nothing.
type Queue struct {
	Pool  *Pool
	slots []*slot
	taken []*slot
}

// Keep copies p, which came while awaited was expected. It reports whether it did:
// it does not if it has that PSN already, or no room.
func (q *Queue) Keep(p *packet.Packet, awaited packet.PSN) bool {
	ahead := p.PSN.Sub(awaited)
	inReach := ahead > 0 && ahead <= reach
	if q.Pool == nil || !inReach || len(p.Payload) > packet.MaxPayloadLen {
		return false
	}
	i, found := slices.BinarySearchFunc(q.slots, p.PSN, func(s *slot, psn packet.PSN) int { return s.packet.PSN.Sub(psn) })
	if found {
		return false
	}
	s := q.Pool.get()
	if s == nil {
		return false
	}
	s.packet = *p
	s.packet.Payload = append(s.payload[:0], p.Payload...)
	q.slots = slices.Insert(q.slots, i, s)
	return true
}

// Empty reports whether no packet is waiting.
func (q *Queue) Empty() bool { return len(q.slots) == 0 }

// First returns the lowest PSN in a queue that is not empty.
func (q *Queue) First() packet.PSN { return q.slots[0].packet.PSN }

// Take removes the packet with the lowest PSN. It stays intact until Release.
func (q *Queue) Take() *packet.Packet {
	s := q.slots[0]
	q.slots = slices.Delete(q.slots, 0, 1)
	q.taken = append(q.taken, s)
	return &s.packet
}

// Release gives the packets that were taken back to the pool.
func (q *Queue) Release() { q.taken = q.free(q.taken) }

// Discard drops the packets that are waiting.
func (q *Queue) Discard() { q.slots = q.free(q.slots) }

func (q *Queue) free(slots []*slot) []*slot {
	if len(slots) > 0 {
		q.Pool.free = append(q.Pool.free, slots...)
	}
	return slots[:0]
}
