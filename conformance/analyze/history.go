package analyze

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// An RC request means the same however often it is sent, so each is compared by
// PSN, whatever the order of arrival:
//  1. with its own earlier sending, if the capture has one;
//  2. otherwise with the requests on either side, which must leave room for it.
//
// A QP that is connected anew may use the same PSNs for other requests, and no
// packet says so. A conflict is therefore a violation only if every go-back
// between the two packets was surely a retry.

// Limits on the requests remembered. A history that is full forgets its older half.
const (
	minHistory    = 16
	maxHistory    = 8192
	historyBudget = 1 << 18 // beyond minHistory, for all streams together
)

// A history is a stream's latest requests, in the order of their PSNs.
type history struct {
	records     []record
	trustedFrom int // a record from before this frame may be from an earlier life of the QP
}

// A record is what must not change when a request is sent again. That leaves
// out the IP and UDP headers and the BTH's flags, such as AckReq and FECN.
type record struct {
	frame      int
	sent       time.Duration // first
	psn        packet.PSN
	digest     uint32 // of the payload; 0 if the capture lacks some of it
	writeLeft  uint32 // bytes of its WRITE that come after it; 0 if unknown
	payload    uint16
	sized      bool // payload is known
	faulted    bool // it has drawn a finding
	opcode     packet.Opcode
	extensions [28]byte // the headers after the BTH; an AtomicETH is the longest
}

var digestSeed = maphash.MakeSeed()

func recordOf(p *seen) record {
	r := record{frame: p.frame, sent: p.time, psn: p.PSN, opcode: p.Opcode}
	copy(r.extensions[:], p.bytes[packet.BTHLen:p.Opcode.HeaderLen()])
	if p.icrc != icrcGood || p.payloadLen > maxMTU {
		return r
	}
	r.payload = uint16(p.payloadLen)
	r.sized = true
	r.digest = uint32(maphash.Bytes(digestSeed, p.Payload)) | 1
	if p.Opcode == packet.RCWriteFirst && slices.Contains(pathMTUs, p.payloadLen) && p.RETH.Length > uint32(r.payload) {
		r.writeLeft = p.RETH.Length - uint32(r.payload)
	}
	return r
}

// reth decodes the RETH of a READ.
func (r *record) reth() (addr uint64, key, length uint32) {
	return be.Uint64(r.extensions[:]), be.Uint32(r.extensions[8:]), be.Uint32(r.extensions[12:])
}

// surelyRetries reports whether p, which goes back, cannot be the start of a new
// connection. That would begin with a message, and may take up where a timeout left the old one.
func (f *flow) surelyRetries(p *seen) bool {
	s := &f.requests
	switch {
	case s.refused:
		return false
	case f.pairing == PairedByCM:
		return true
	case f.pairing != PairedByPSN, !s.answered, p.PSN.Sub(s.acked) < 0, p.time-s.lastRequest.time > time.Minute:
		return false
	}
	resumes := p.PSN == s.acked && s.acked != s.oldest
	justAsked := s.nak.happened() && p.time-s.nak.time <= s.reactionTime()
	return justAsked || resumes && (s.nak.asksFor(p.PSN) || !p.Opcode.StartsMessage())
}

// checkHistory compares p with the requests remembered, and adds it to them. If p is
// faulted already, it draws no second finding. It reports whether p may be another
// request than the one that had its PSN, and so cannot be called a resend.
func (a *analysis) checkHistory(f *flow, p *seen, faulted bool) (another bool) {
	h := &f.requests.history
	if p.Opcode.Transport() != packet.RC || p.icrc == icrcBad || p.headersCut || looksLikeEmptyProbe(p) {
		return false
	}
	r := recordOf(p)
	h.makeRoom(r.psn, &a.historySpent)
	at, again := h.search(r.psn)
	other, conflict := h.conflict(&r, at, again, f.surestMTU())
	p.unseen = !again && at > 0 && !r.resumes(&h.records[at-1])
	insideRead := !again && at > 0 && r.isInside(&h.records[at-1], f.likelyMTU())
	if insideRead && conflict == "" {
		other = h.records[at-1]
		conflict = misfitAfter(&other)
	}
	if conflict != "" {
		p.original = other.frame
		another = insideRead && (r.opcode != packet.RCReadRequest || !f.requests.prompts(r.psn)) || other.frame < h.trustedFrom
		r.faulted = true
	}
	switch {
	case faulted:
	case conflict != "" && other.frame >= h.trustedFrom:
		a.remark(Violation, p, topicMessage, "%v with PSN %d %s", p.Opcode, p.PSN, conflict)
	case conflict != "":
		a.remark(Warning, p, topicMessage, "%v with PSN %d %s; that breaks the protocol, unless the QP was connected anew in between", p.Opcode, p.PSN, conflict)
		h.records = slices.DeleteFunc(h.records, func(old record) bool { return old.frame < h.trustedFrom })
		at, again = h.search(r.psn)
	case again && other.frame >= h.trustedFrom && other.digest != 0 && r.digest != 0 && other.digest != r.digest:
		p.original = other.frame
		a.remark(Warning, p, topicData, "%v with PSN %d has other data than in frame %d; the program changed the buffer "+
			"before its request completed, or the device resent the wrong bytes", p.Opcode, p.PSN, other.frame)
	}
	if at > 0 && conflict == "" && h.records[at-1].frame >= h.trustedFrom {
		r.continueWrite(&h.records[at-1])
	}
	if again {
		r.sent = h.records[at].sent
		r.faulted = r.faulted || h.records[at].faulted
		h.records[at] = r
	} else {
		h.records = slices.Insert(h.records, at, r)
	}
	return another
}

// likelyMTU returns the MTU that the connection has shown, or 0.
func (f *flow) likelyMTU() int {
	if f.peer != nil && f.peer.mtu != 0 {
		return f.peer.mtu // its responses are what take a READ's PSNs
	}
	return cmp.Or(f.mtu, f.agreed.mtu)
}

// isInside reports whether r has taken a PSN that belongs to the responses of an earlier READ.
func (r *record) isInside(read *record, mtu int) bool {
	if read.opcode != packet.RCReadRequest || mtu == 0 {
		return false
	}
	_, _, length := read.reth()
	return r.psn.Sub(read.psn) < packet.Count(min(length, maxMessage), mtu) && !r.resumes(read)
}

func misfitAfter(before *record) string {
	return fmt.Sprintf("does not fit after the %v with PSN %d in frame %d%s", before.opcode, before.psn, before.frame, before.continuation())
}

// surestMTU returns an MTU that the QP's cannot be above. Earlier packets alone
// do not settle it, since the QP may have been connected anew.
func (f *flow) surestMTU() int {
	return max(cmp.Or(f.agreed.mtu, maxMTU), f.mtu)
}

func (h *history) search(psn packet.PSN) (at int, found bool) {
	if n := len(h.records); n == 0 || psn.Sub(h.records[n-1].psn) > 0 {
		return n, false
	}
	return slices.BinarySearchFunc(h.records, psn, func(r record, psn packet.PSN) int { return r.psn.Sub(psn) })
}

// makeRoom leaves space for one more record, and charges any growth to spent.
func (h *history) makeRoom(psn packet.PSN, spent *int) {
	stale := 0
	for stale < len(h.records) && psn.Sub(h.records[stale].psn) > longPast {
		stale++
	}
	if stale > 0 {
		h.records = slices.Delete(h.records, 0, max(stale, len(h.records)/2))
	}
	switch size := cap(h.records); {
	case len(h.records) < size:
	case size == 0:
		h.records = make([]record, 0, minHistory)
	case size < maxHistory && *spent+size <= historyBudget:
		*spent += size
		h.records = append(make([]record, 0, 2*size), h.records...)
	default:
		h.records = slices.Delete(h.records, 0, size/2)
	}
}

// conflict returns the record that r was last compared with, and how the two
// disagree, if they do.
func (h *history) conflict(r *record, at int, again bool, mtu int) (other record, how string) {
	if again {
		return h.records[at], r.differenceFrom(&h.records[at])
	}
	if at > 0 {
		other = h.records[at-1]
		if !r.fitsAfter(&other, mtu) {
			return other, misfitAfter(&other)
		}
	}
	if at < len(h.records) {
		other = h.records[at]
		if !other.fitsAfter(r, mtu) {
			return other, fmt.Sprintf("does not fit before the %v with PSN %d in frame %d", other.opcode, other.psn, other.frame)
		}
	}
	return other, ""
}

// differenceFrom describes how r fails to repeat the original, or returns "".
func (r *record) differenceFrom(original *record) string {
	const rule = "; a resend must match the original"
	switch {
	case r.opcode != original.opcode:
		return fmt.Sprintf("was %v in frame %d"+rule, original.opcode, original.frame)
	case r.sized && original.sized && r.payload != original.payload:
		return fmt.Sprintf("has %d bytes of payload, but had %d in frame %d"+rule, r.payload, original.payload, original.frame)
	case r.opcode == packet.RCReadRequest:
		if !r.resumes(original) {
			return fmt.Sprintf("has another address or rkey than in frame %d"+rule, original.frame)
		}
	case r.extensions != original.extensions:
		n := r.opcode.HeaderLen() - packet.BTHLen
		return fmt.Sprintf("has %x after its BTH, but had %x in frame %d"+rule, r.extensions[:n], original.extensions[:n], original.frame)
	}
	return ""
}

// resumes reports whether r asks for the data that its PSN stands for in read.
// Its length is free, since a requester may ask again in pieces.
func (r *record) resumes(read *record) bool {
	if r.opcode != packet.RCReadRequest || read.opcode != packet.RCReadRequest {
		return false
	}
	addr, key, length := r.reth()
	firstAddr, firstKey, firstLength := read.reth()
	if length == 0 && firstLength == 0 {
		return true // an empty READ names no memory
	}
	return key == firstKey && slices.ContainsFunc(pathMTUs, func(mtu int) bool {
		return addr == firstAddr+uint64(r.psn.Sub(read.psn))*uint64(mtu)
	})
}

// fitsAfter reports whether r can have its PSN, given a request with an earlier one.
func (r *record) fitsAfter(before *record, mtu int) bool {
	if before.opcode == packet.RCReadRequest {
		_, _, length := before.reth()
		taken := packet.Count(min(length, maxMessage), mtu)
		if distance := r.psn.Sub(before.psn); distance <= taken {
			return r.resumes(before) || distance == taken && r.opcode.StartsMessage()
		}
		return true
	}
	if due := before.writeDueAt(r.psn); due > 0 {
		ends := due <= int64(before.payload)
		return r.opcode.MayFollow(before.opcode) && r.opcode.EndsMessage() == ends && (!ends || !r.sized || int64(r.payload) == due)
	}
	return r.psn != before.psn.Add(1) || r.opcode.MayFollow(before.opcode)
}

// writeDueAt returns how many bytes of r's WRITE belong to a later PSN and
// those after it. It is 0 if the WRITE ends sooner, or its length is unknown.
func (r *record) writeDueAt(psn packet.PSN) int64 {
	return max(0, int64(r.writeLeft)-int64(psn.Sub(r.psn)-1)*int64(r.payload))
}

// continueWrite passes the length of a WRITE on from one of its packets to a later one.
func (r *record) continueWrite(before *record) {
	if r.opcode == packet.RCWriteMiddle && r.payload == before.payload {
		r.writeLeft = uint32(max(0, before.writeDueAt(r.psn)-int64(r.payload)))
	}
}

// continuation says what must come after r, as the end of a sentence.
func (r *record) continuation() string {
	switch {
	case r.writeLeft > 0:
		return fmt.Sprintf(", whose WRITE has %d bytes to come and ends at PSN %d", r.writeLeft, r.psn.Add(packet.Count(r.writeLeft, int(r.payload))))
	case r.opcode == packet.RCReadRequest:
		return ", which takes a PSN for each response; a READ that resumes it keeps the rkey, and advances the address by an MTU for each PSN"
	}
	return ""
}
