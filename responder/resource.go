package responder

import (
	"encoding/binary"
	"math/bits"

	"github.com/gorxe/gorxe/internal/transport/memory"
	"github.com/gorxe/gorxe/internal/transport/turn"
	"github.com/gorxe/gorxe/internal/transport/work"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// A resource (in full, a responder resource) records a request that needs more than an ACK:
// a READ, an atomic or a FLUSH. It is kept after its response has been sent, in case a duplicate comes.
type resource struct {
	op       packet.Operation
	msn      packet.MSN
	key      packet.Key
	asked    stretch    // by the first request
	last     packet.PSN // of its last packet
	original uint64     // what an atomic found: replaying this is what makes it run exactly once

	owed     bool
	sending  stretch // what the latest request asked for
	sent     int     // packets of that which have gone
	served   bool    // the response has been sent to its end at least once
	replayed bool    // a duplicate has asked for it again
}

// A stretch is the memory that a READ asks for, and the PSN of its first response.
type stretch struct {
	addr   uint64
	length uint32
	psn    packet.PSN
}

// resources is a ring of the latest resources, a few more than the peer may have outstanding.
type resources struct {
	ring  []resource
	count int // ever saved; resource i is at ring[i%len(ring)]
	next  int // no resource before this one is owed
	open  int // READs and atomics that have never been served to the end
}

func (rs *resources) at(i int) *resource { return &rs.ring[i%len(rs.ring)] }

func (rs *resources) oldest() int { return max(0, rs.count-len(rs.ring)) }

// firstOwed returns the oldest resource whose response is waiting to be sent, or nil.
func (rs *resources) firstOwed() *resource {
	rs.next = max(rs.next, rs.oldest())
	for ; rs.next < rs.count; rs.next++ {
		if res := rs.at(rs.next); res.owed {
			return res
		}
	}
	return nil
}

// servedBefore reports whether the responses of the first count resources have all been sent.
func (rs *resources) servedBefore(count int) bool { return rs.firstOwed() == nil || rs.next >= count }

// anyAfter reports whether the newest resource covers psn or lies after it. Both lie before expected.
func (rs *resources) anyAfter(psn, expected packet.PSN) bool {
	if rs.count == 0 {
		return false
	}
	return distance(rs.at(rs.count-1).last, expected) <= distance(psn, expected)
}

// distance returns how many PSNs it takes to get from one forward to another.
func distance(from, to packet.PSN) int { return int((to - from) & packet.MaxPSN) }

// spareForFlush is extra room for FLUSHes, because Linux's rxe does not count them against the READ depth.
const spareForFlush = 8

// hasRoom reports whether a new request is within the READ depth,
// and can be saved without overwriting a resource whose response has never been sent.
func (rs *resources) hasRoom(op packet.Operation, depth uint8) bool {
	// rxe rounds its own depth up to a power of two, and may use all of that.
	limit := 1 << bits.Len8(max(depth, 1)-1)
	if op != packet.OpFlush && (depth == 0 || rs.open >= limit) {
		return false
	}
	if size := limit + spareForFlush; size > len(rs.ring) {
		ring := make([]resource, size)
		for i := rs.oldest(); i < rs.count; i++ {
			ring[i%size] = *rs.at(i)
		}
		rs.ring = ring
	}
	overwritten := rs.at(rs.count)
	return overwritten.served || overwritten.op == packet.OpUnknown
}

func (rs *resources) save(res resource) {
	*rs.at(rs.count) = res
	if res.op != packet.OpFlush {
		rs.open++
	}
	rs.count++
}

func (rs *resources) finish(res *resource) {
	if !res.served && res.op != packet.OpFlush {
		rs.open--
	}
	res.owed = false
	res.served = true
}

// executeReadOrAtomic carries out a request that needs a resource.
func (r *Responder) executeReadOrAtomic(t *turn.Turn, p *packet.Packet) *refusal {
	op := p.Opcode.Operation()
	if !r.resources.hasRoom(op, r.qp.Attr.ResponderDepth) {
		return refuseDepth
	}
	res := resource{op: op, msn: r.msn.Next(), asked: stretch{psn: p.PSN}, owed: true}
	var refused *refusal
	bytes := work.WordLen
	switch op {
	case packet.OpRead:
		res.key = p.RETH.RKey
		res.asked = stretch{p.RETH.Addr, p.RETH.Length, p.PSN}
		bytes = int(p.RETH.Length)
		refused = r.checkRead(t, p)
	case packet.OpFlush:
		bytes = 0
		refused = r.checkFlush(t, p)
	default:
		res.original, refused = r.executeAtomic(t, p)
	}
	if refused != nil {
		return refused
	}
	r.note(t, trace.Executed, p.PSN, bytes, op.String())

	r.msn = res.msn // a READ counts as one message, however long (C9-148)
	res.sending = res.asked
	res.last = p.PSN.Add(packet.Count(res.asked.length, r.qp.Attr.PathMTU) - 1)
	r.qp.Attr.RecvPSN = res.last.Add(1)
	r.resources.save(res)
	r.sendResponses(t)
	return nil
}

func (r *Responder) checkRead(t *turn.Turn, p *packet.Packet) *refusal {
	if p.RETH.Length > qp.MaxMessageLen {
		return refuseReadLength
	}
	return r.checkRange(t, p)
}

// checkRange checks the key and the range in a RETH. An empty range needs no key (C9-88).
func (r *Responder) checkRange(t *turn.Turn, p *packet.Packet) *refusal {
	if p.RETH.Length == 0 {
		return nil
	}
	_, denied := t.Keys.Remote(r.qp, p.RETH.RKey, p.RETH.Addr, p.RETH.Length, rightFor(p))
	return checkAccess(denied)
}

// checkFlush is all there is to a FLUSH: earlier WRITEs are in memory already,
// and no region is ever granted FlushPersistent.
func (r *Responder) checkFlush(t *turn.Turn, p *packet.Packet) *refusal {
	switch placement := p.FETH.Placement; {
	case placement == 0, placement&^(packet.FlushGlobal|packet.FlushPersistent) != 0, p.FETH.Selectivity > packet.FlushRegion:
		return refuseFlushType
	case p.FETH.Selectivity == packet.FlushRange:
		return r.checkRange(t, p)
	}
	_, denied := t.Keys.RemoteKey(r.qp, p.RETH.RKey, rightFor(p))
	return checkAccess(denied)
}

func (r *Responder) executeAtomic(t *turn.Turn, p *packet.Packet) (original uint64, refused *refusal) {
	addr, key := p.AtomicETH.Addr, p.AtomicETH.RKey
	op := memory.Atomic{Kind: memory.FetchAdd, Operand: p.AtomicETH.SwapAdd, Compare: p.AtomicETH.Compare}
	switch p.Opcode {
	case packet.RCCompareSwap:
		op.Kind = memory.CompareSwap
	case packet.RCAtomicWrite:
		if len(p.Payload) != work.WordLen || p.RETH.Length != work.WordLen {
			return 0, refuseWriteLength
		}
		addr = p.RETH.Addr
		key = p.RETH.RKey
		op = memory.Atomic{Kind: memory.Store, Operand: binary.NativeEndian.Uint64(p.Payload)}
	}
	place, denied := t.Keys.Remote(r.qp, key, addr, work.WordLen, rightFor(p))
	switch {
	case addr%work.WordLen != 0:
		return 0, refuseMisaligned
	case denied != "":
		return 0, checkAccess(denied)
	}
	original, ok := place.Space.Update(place.Addr, op)
	if !ok {
		return 0, copyFailed(place.Space.Gone(), refuseUnmapped)
	}
	return original, nil
}

// replay responds to a duplicate from its resource. An atomic gets its saved
// result. A READ reads memory again, and may resume part-way.
func (r *Responder) replay(t *turn.Turn, p *packet.Packet) {
	if !r.Settle(t) {
		return
	}
	r.sendAcks(t) // those of earlier duplicates go ahead of it
	for i := r.resources.count - 1; i >= r.resources.oldest(); i-- {
		res := r.resources.at(i)
		if res.op != p.Opcode.Operation() || distance(res.asked.psn, p.PSN) > distance(res.asked.psn, res.last) {
			continue
		}
		again, how := stretch{psn: p.PSN}, "answered again with the saved result"
		if res.op == packet.OpRead {
			again.addr = p.RETH.Addr
			again.length = p.RETH.Length
			how = "answered by reading the memory again"
			if p.RETH.RKey != res.key || !res.covers(again, r.qp.Attr.PathMTU) {
				break
			}
			if r.checkRange(t, p) != nil {
				r.dropReplay(t, p.PSN)
				return
			}
		}
		r.note(t, trace.DuplicateRequest, p.PSN, 0, how)
		r.peer.Proof.Withdraw() // GSO may be what lost the first response
		res.sending = again
		res.sent = 0
		res.owed = true
		res.replayed = true
		r.resources.next = min(r.resources.next, i)
		return
	}
	r.note(t, trace.DropForgotten, p.PSN, 0, "")
}

// dropReplay gives up on a duplicate READ whose memory is gone. The first response
// may well have arrived, and the application may then free the key, so a NAK would
// end a healthy connection. A requester that does still wait runs out of retries.
func (r *Responder) dropReplay(t *turn.Turn, psn packet.PSN) {
	r.note(t, trace.DropRevoked, psn, 0, "")
}

// covers reports whether s is part of what the READ first asked for, with the same bytes under the same PSNs.
func (res *resource) covers(s stretch, mtu int) bool {
	offset := uint64(distance(res.asked.psn, s.psn)) * uint64(mtu)
	return s.addr == res.asked.addr+offset && offset+uint64(s.length) <= uint64(res.asked.length)
}
