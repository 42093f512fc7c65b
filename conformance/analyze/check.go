package analyze

import (
	"slices"

	"github.com/gorxe/gorxe/packet"
)

const (
	maxMTU     = 4096
	maxPacket  = maxMTU + 64 // with room for any headers
	maxMessage = 1 << 31
	atomicLen  = 8
)

var pathMTUs = []int{256, 512, 1024, 2048, maxMTU}

// checkPacket applies the rules that one packet can break alone.
func (a *analysis) checkPacket(p *seen) {
	violate := func(format string, args ...any) {
		a.remark(Violation, p, topicFormat, "%v with PSN %d "+format, append([]any{p.Opcode, p.PSN}, args...)...)
	}
	if p.envelope.MayFragment {
		a.remark(Warning, p, topicMayFragment, "%v sends without the IPv4 DF flag; RoCEv2 packets must not be fragmented, and some receivers insist on it", p.envelope.Src)
	}
	switch {
	case p.Version != 0:
		violate("has transport version %d; only 0 exists", p.Version)
	case p.DestQP == 0:
		violate("goes to QP 0, which RoCE does not have")
	case p.length%4 != 0:
		violate("is %d bytes long; the payload must be padded to a multiple of 4", p.length)
	case p.Opcode.Operation() == packet.OpUnknown:
		a.remark(Warning, p, topicOpcode, "%v sends %v, which is reserved or belongs to a transport (%v) that is not analysed",
			p.envelope.Src, p.Opcode, p.Opcode.Transport())
	case p.headersCut:
	case p.Opcode.Has(packet.HasAETH) && !knownSyndrome(p.AETH.Syndrome):
		violate("has the %v", p.AETH.Syndrome)
	case p.Opcode.Has(packet.HasAETH) && p.Opcode != packet.RCAck && !p.AETH.Syndrome.IsAck():
		violate("carries a NAK, which only an Acknowledge packet may")
	case p.Opcode.Has(packet.HasRETH) && p.Opcode != packet.RCFlush && p.RETH.Length > maxMessage:
		violate("is for %d bytes; a message has 2 GiB at most", p.RETH.Length)
	case p.Opcode.Has(packet.HasAtomicETH) && p.AtomicETH.Addr%atomicLen != 0:
		a.remark(Warning, p, topicFormat, "%v with PSN %d is for address %#x, which is not a multiple of 8", p.Opcode, p.PSN, p.AtomicETH.Addr)
	case p.icrc == icrcUnchecked:
		// With its end cut off, a GSO send looks like one packet of the wrong length.
	case p.payloadLen > 0 && !p.Opcode.Has(packet.HasPayload):
		violate("has %d bytes of payload; it should have none", p.payloadLen)
	case p.payloadLen > maxMTU:
		violate("has %d bytes of payload; the largest MTU is %d", p.payloadLen, maxMTU)
	case !p.Opcode.EndsMessage() && !slices.Contains(pathMTUs, p.payloadLen):
		violate("has %d bytes of payload; every packet but the last carries one MTU (256, 512, 1024, 2048 or 4096)", p.payloadLen)
	case p.Opcode.Position() == packet.Last && p.payloadLen == 0:
		violate("is empty; a Last packet carries at least one byte")
	case p.Opcode == packet.RCAtomicWrite && p.payloadLen != atomicLen:
		violate("has %d bytes of payload instead of 8", p.payloadLen)
	}
	a.checkMTU(p)
	if peer := p.flow.peer; peer != nil && peer.pkey != 0 && p.flow.pairing != PairedByGuess && !p.flow.pkey.Admits(peer.pkey) &&
		p.flow.pkey != 0 && peer.said[topicPKey] == 0 {
		a.remark(Warning, p, topicPKey, "%v uses P_Key %#04x and %v uses %#04x; each drops the other's packets", p.flow.src, p.flow.pkey, peer.src, peer.pkey)
	}
}

func knownSyndrome(s packet.Syndrome) bool {
	return s < 0x80 && (s.IsAck() || s.IsRNR() || s.IsNAK() && s <= packet.NAKRemoteOperation)
}

// single reports whether p looks like one packet, and not a GSO send cut short.
// Only an ICRC proves it, since a send's length can happen to equal a larger MTU.
func (p *seen) single() bool {
	switch {
	case p.icrc != icrcUnchecked:
		return true
	case !p.Opcode.Has(packet.HasPayload):
		return p.payloadLen == 0
	case !p.Opcode.EndsMessage():
		return slices.Contains(pathMTUs, p.payloadLen)
	}
	return false
}

func (a *analysis) checkMTU(p *seen) {
	f := p.flow
	if !p.Opcode.Has(packet.HasPayload) || p.Opcode.Transport() == packet.UD || !p.single() {
		return
	}
	f.largest = max(f.largest, p.payloadLen)
	full := !p.Opcode.EndsMessage() && slices.Contains(pathMTUs, p.payloadLen)
	if f.mtu != 0 && (full && p.payloadLen != f.mtu || p.payloadLen > f.mtu) && p.payloadLen <= maxMTU {
		severity := Warning // between messages, the QP may have been set up anew
		if s := &f.requests; p.Opcode.IsRequest() && !p.Opcode.StartsMessage() && s.started && p.PSN == s.cursor &&
			p.icrc == icrcGood && f.mtuProven {
			severity = Violation
		}
		a.remark(severity, p, topicMessage, "%v with PSN %d has %d bytes of payload, though this QP's earlier packets show an MTU of %d",
			p.Opcode, p.PSN, p.payloadLen, f.mtu)
	}
	if full {
		f.mtu = p.payloadLen
		f.mtuProven = p.icrc == icrcGood
	}
	if agreed := f.agreed.mtu; agreed != 0 && (f.mtu != 0 && f.mtu != agreed || f.largest > agreed) {
		a.remark(Warning, p, topicMTU, "unequal MTUs: %v sends packets of %d bytes, though CM agreed on %d", f.src, f.largest, agreed)
	} else if peer := f.peer; peer != nil && peer.said[topicMTU] == 0 {
		for _, ends := range [2][2]*flow{{f, peer}, {peer, f}} {
			if large, small := ends[0], ends[1]; small.mtu != 0 && large.largest > small.mtu {
				a.remark(Warning, p, topicMTU, "unequal MTUs: %v sends packets of %d bytes and %v uses an MTU of %d; give both QPs the same path MTU",
					large.src, large.largest, small.src, small.mtu)
			}
		}
	}
}

// checkMessage applies the rules that tie a packet to the one just before it,
// and reports whether it breaks one.
func (a *analysis) checkMessage(s *stream, p *seen, adjacent bool) (faulted bool) {
	sound := p.icrc != icrcBad && !p.headersCut
	// An empty probe takes the PSN of a packet that the capture may have missed.
	if adjacent && sound && s.previousSound && !p.Opcode.MayFollow(s.previous) && !looksLikeEmptyProbe(p) {
		a.remark(Violation, p, topicMessage, "%v with PSN %d cannot follow %v", p.Opcode, p.PSN, s.previous)
		adjacent = false
		faulted = true
	}
	s.previous = p.Opcode
	s.previousSound = sound

	if p.Opcode.StartsMessage() {
		s.write = write{announced: int64(p.RETH.Length), whole: true}
	} else if !adjacent {
		s.write.whole = false
	}
	s.write.carried += int64(p.payloadLen)
	w := &s.write
	w.whole = w.whole && p.icrc == icrcGood && p.Opcode.Operation() == packet.OpWrite
	if !w.whole {
		return faulted
	}
	if p.Opcode.EndsMessage() && w.carried != w.announced || !p.Opcode.EndsMessage() && w.carried >= w.announced {
		a.remark(Violation, p, topicMessage, "%v with PSN %d brings the WRITE to %d bytes, but its RETH announced %d", p.Opcode, p.PSN, w.carried, w.announced)
		w.whole = false
		faulted = true
	}
	return faulted
}

// A write is the WRITE message in progress.
type write struct {
	announced, carried int64
	whole              bool // every packet so far was seen, in order
}
