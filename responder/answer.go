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

// An answer is the response to a request for which an ACK will not do: a READ,
// an atomic or a FLUSH. It is kept after it is sent, in case it is asked for again.
type answer struct {
	op       packet.Operation
	msn      packet.MSN
	key      packet.Key
	asked    stretch    // by the first request
	last     packet.PSN // of its last packet
	original uint64     // what an atomic found: replaying this is what makes it run exactly once

	owed     bool
	sending  stretch // what the latest request asked for
	sent     int     // packets of that which have gone
	answered bool    // it has been sent to its end at least once
}

// A stretch is the memory that a READ asks for, and the PSN of its first response.
type stretch struct {
	addr   uint64
	length uint32
	psn    packet.PSN
}

// answers is a ring of the latest answers, a few more than the peer may have outstanding.
type answers struct {
	ring  []answer
	count int // ever saved; answer i is at ring[i%len(ring)]
	next  int // no answer before this one is owed
	open  int // READs and atomics that have never been answered to the end
}

func (as *answers) at(i int) *answer { return &as.ring[i%len(as.ring)] }

func (as *answers) oldest() int { return max(0, as.count-len(as.ring)) }

// firstOwed returns the oldest answer that is waiting to be sent, or nil.
func (as *answers) firstOwed() *answer {
	for as.next = max(as.next, as.oldest()); as.next < as.count; as.next++ {
		if a := as.at(as.next); a.owed {
			return a
		}
	}
	return nil
}

// anyAfter reports whether the newest answer covers psn or lies after it. Both lie before expected.
func (as *answers) anyAfter(psn, expected packet.PSN) bool {
	if as.count == 0 {
		return false
	}
	return distance(as.at(as.count-1).last, expected) <= distance(psn, expected)
}

// distance returns how many PSNs it takes to get from one forward to another.
func distance(from, to packet.PSN) int { return int((to - from) & packet.MaxPSN) }

// spareForFlush is the room for FLUSHes beside the depth, against which rxe does not count them.
const spareForFlush = 8

// hasRoom reports whether a new answer is within the depth, and can be saved without losing one that has never been sent.
func (as *answers) hasRoom(op packet.Operation, depth uint8) bool {
	// rxe rounds its own depth up to a power of two, and may use all of that.
	limit := 1 << bits.Len8(max(depth, 1)-1)
	if op != packet.OpFlush && (depth == 0 || as.open >= limit) {
		return false
	}
	if size := limit + spareForFlush; size > len(as.ring) {
		ring := make([]answer, size)
		for i := as.oldest(); i < as.count; i++ {
			ring[i%size] = *as.at(i)
		}
		as.ring = ring
	}
	overwritten := as.at(as.count)
	return overwritten.answered || overwritten.op == packet.OpUnknown
}

func (as *answers) save(a answer) {
	if *as.at(as.count) = a; a.op != packet.OpFlush {
		as.open++
	}
	as.count++
}

func (as *answers) finish(a *answer) {
	if !a.answered && a.op != packet.OpFlush {
		as.open--
	}
	a.owed, a.answered = false, true
}

// executeQuestion carries out a request that needs an answer.
func (r *Responder) executeQuestion(t *turn.Turn, p *packet.Packet) *fault {
	op := p.Opcode.Operation()
	if !r.answers.hasRoom(op, r.qp.Attr.ResponderDepth) {
		return faultDepth
	}
	a := answer{op: op, msn: r.msn.Next(), asked: stretch{psn: p.PSN}, owed: true}
	var f *fault
	bytes := work.WordLen
	switch op {
	case packet.OpRead:
		a.key, a.asked = p.RETH.RKey, stretch{p.RETH.Addr, p.RETH.Length, p.PSN}
		bytes, f = int(p.RETH.Length), r.checkRead(t, p)
	case packet.OpFlush:
		bytes, f = 0, r.checkFlush(t, p)
	default:
		a.original, f = r.executeAtomic(t, p)
	}
	if f != nil {
		return f
	}
	r.note(t, trace.Executed, p.PSN, bytes, op.String())

	// An ACK that is still owed concerns earlier packets, so it goes first. If it
	// has to wait, it need not go at all: this answer implies it.
	r.sendVerdict(t)
	r.verdict.owed = false
	r.msn, a.sending = a.msn, a.asked
	a.last = p.PSN.Add(packet.Count(a.asked.length, r.qp.Attr.PathMTU) - 1)
	r.qp.Attr.RecvPSN = a.last.Add(1)
	r.answers.save(a)
	r.sendAnswers(t)
	return nil
}

func (r *Responder) checkRead(t *turn.Turn, p *packet.Packet) *fault {
	if p.RETH.Length > qp.MaxMessageLen {
		return faultReadLength
	}
	return r.checkRange(t, p)
}

// checkRange checks the key and the range in a RETH. An empty range needs no key.
func (r *Responder) checkRange(t *turn.Turn, p *packet.Packet) *fault {
	if p.RETH.Length == 0 {
		return nil
	}
	_, refusal := t.Keys.Remote(r.qp, p.RETH.RKey, p.RETH.Addr, p.RETH.Length, rightFor(p))
	return accessFault(refusal)
}

// checkFlush is all there is to a FLUSH: earlier WRITEs are in memory already,
// and no region is ever granted FlushPersistent.
func (r *Responder) checkFlush(t *turn.Turn, p *packet.Packet) *fault {
	switch placement := p.FETH.Placement; {
	case placement == 0, placement&^(packet.FlushGlobal|packet.FlushPersistent) != 0, p.FETH.Selectivity > packet.FlushRegion:
		return faultFlushType
	case p.FETH.Selectivity == packet.FlushRange:
		return r.checkRange(t, p)
	}
	_, refusal := t.Keys.RemoteKey(r.qp, p.RETH.RKey, rightFor(p))
	return accessFault(refusal)
}

func (r *Responder) executeAtomic(t *turn.Turn, p *packet.Packet) (original uint64, f *fault) {
	addr, key := p.AtomicETH.Addr, p.AtomicETH.RKey
	op := memory.Atomic{Kind: memory.FetchAdd, Operand: p.AtomicETH.SwapAdd, Compare: p.AtomicETH.Compare}
	switch p.Opcode {
	case packet.RCCompareSwap:
		op.Kind = memory.CompareSwap
	case packet.RCAtomicWrite:
		if len(p.Payload) != work.WordLen || p.RETH.Length != work.WordLen {
			return 0, faultWriteLength
		}
		addr, key = p.RETH.Addr, p.RETH.RKey
		op = memory.Atomic{Kind: memory.Store, Operand: binary.NativeEndian.Uint64(p.Payload)}
	}
	place, refusal := t.Keys.Remote(r.qp, key, addr, work.WordLen, rightFor(p))
	switch {
	case addr%work.WordLen != 0:
		return 0, faultMisaligned
	case refusal != "":
		return 0, accessFault(refusal)
	}
	original, ok := place.Space.Update(place.Addr, op)
	if !ok {
		return 0, faultUnmapped
	}
	return original, nil
}

// replay answers a duplicate from the saved answers. An atomic gets its saved
// result. A READ reads memory again, and may resume part-way.
func (r *Responder) replay(t *turn.Turn, p *packet.Packet) {
	for i := r.answers.count - 1; i >= r.answers.oldest(); i-- {
		a := r.answers.at(i)
		if a.op != p.Opcode.Operation() || distance(a.asked.psn, p.PSN) > distance(a.asked.psn, a.last) {
			continue
		}
		again, how := stretch{psn: p.PSN}, "answered again with the saved result"
		if a.op == packet.OpRead {
			again.addr, again.length, how = p.RETH.Addr, p.RETH.Length, "answered by reading the memory again"
			if p.RETH.RKey != a.key || !a.covers(again, r.qp.Attr.PathMTU) {
				break
			}
		}
		r.note(t, trace.DuplicateRequest, p.PSN, 0, how)
		a.sending, a.sent, a.owed = again, 0, true
		r.answers.next = min(r.answers.next, i)
		return
	}
	r.note(t, trace.DropForgotten, p.PSN, 0, "")
}

// covers reports whether s is part of what the READ first asked for, with the same bytes under the same PSNs.
func (a *answer) covers(s stretch, mtu int) bool {
	offset := uint64(distance(a.asked.psn, s.psn)) * uint64(mtu)
	return s.addr == a.asked.addr+offset && offset+uint64(s.length) <= uint64(a.asked.length)
}
