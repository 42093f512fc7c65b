package packet

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/google/gopacket"
)

// A Packet is every layer that a RoCEv2 packet can have, side by side. Only the
// headers that its Opcode carries mean anything; decoding leaves the rest as
// they were. It is a gopacket.DecodingLayer, so one Packet can be reused for a
// whole stream, alone or in a DecodingLayerParser.
type Packet struct {
	BTH
	DETH         DETH
	FETH         FETH
	RETH         RETH
	AtomicETH    AtomicETH
	AETH         AETH
	AtomicAckETH AtomicAckETH
	ImmDt        ImmDt
	IETH         IETH
	CNP          CNP

	// Payload excludes the padding. After decoding, it points into the decoded bytes.
	Payload []byte
}

// extension returns the header for the first of parts.
func (p *Packet) extension(parts Parts) extension {
	switch parts & -parts {
	case HasDETH:
		return &p.DETH
	case HasFETH:
		return &p.FETH
	case HasRETH:
		return &p.RETH
	case HasAtomicETH:
		return &p.AtomicETH
	case HasAETH:
		return &p.AETH
	case HasAtomicAckETH:
		return &p.AtomicAckETH
	case HasImmDt:
		return &p.ImmDt
	case HasIETH:
		return &p.IETH
	default:
		return &p.CNP
	}
}

// Decode decodes a UDP payload, from BTH to ICRC. It does not check the ICRC.
// All that follows the BTH of an unknown opcode counts as payload.
func (p *Packet) Decode(b []byte) error { return p.DecodeFromBytes(b, gopacket.NilDecodeFeedback) }

// DecodeFromBytes is Decode for gopacket.
func (p *Packet) DecodeFromBytes(b []byte, df gopacket.DecodeFeedback) error {
	if err := p.BTH.DecodeFromBytes(b, df); err != nil {
		return err
	}
	return p.decodeExtensions(p.BTH.LayerPayload(), df)
}

// DecodeHeaders decodes the start of a packet whose end is missing, as in a
// capture with a short snapshot length. Payload is whatever follows the headers.
func (p *Packet) DecodeHeaders(b []byte) error {
	if len(b) < BTHLen {
		return ErrTruncated
	}
	p.decode(b)
	p.split(b, BTHLen)
	p.ICRC = 0
	p.pad = [3]byte{}
	return p.decodeExtensions(b[BTHLen:], gopacket.NilDecodeFeedback)
}

func (p *Packet) decodeExtensions(b []byte, df gopacket.DecodeFeedback) error {
	for parts := p.Opcode.extensions(); parts != 0; parts &= parts - 1 {
		h := p.extension(parts)
		if err := h.DecodeFromBytes(b, df); err != nil {
			return err
		}
		b = h.LayerPayload()
	}
	p.Payload = b
	return nil
}

// CanDecode returns LayerTypeBTH.
func (p *Packet) CanDecode() gopacket.LayerClass { return LayerTypeBTH }

// NextLayerType returns gopacket.LayerTypePayload.
func (p *Packet) NextLayerType() gopacket.LayerType { return gopacket.LayerTypePayload }

// LayerPayload returns Payload.
func (p *Packet) LayerPayload() []byte { return p.Payload }

// SerializeTo wraps what is in b, the payload, with all of p's headers and its trailer.
func (p *Packet) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	headers, err := b.PrependBytes(p.Opcode.HeaderLen() - BTHLen)
	if err != nil {
		return err
	}
	p.encodeExtensions(headers)
	return p.BTH.SerializeTo(b, opts)
}

// PutHeaders writes the BTH and the extension headers to the first
// Opcode.HeaderLen bytes of b.
func (p *Packet) PutHeaders(b []byte) {
	p.encode(b)
	p.encodeExtensions(b[BTHLen:])
}

func (p *Packet) encodeExtensions(b []byte) {
	for parts := p.Opcode.extensions(); parts != 0; parts &= parts - 1 {
		h := p.extension(parts)
		h.encode(b)
		b = b[h.length():]
	}
}

// SetPayload sets Payload, and the PadCount that goes with it.
func (p *Packet) SetPayload(payload []byte) {
	p.Payload = payload
	p.PadCount = uint8(PadLen(len(payload)))
}

// Append appends the packet to b, from BTH to ICRC, with every field just as it
// stands. [Envelope.Seal] then gives it a true ICRC.
func (p *Packet) Append(b []byte) []byte {
	start, n := len(b), p.Opcode.HeaderLen()
	b = slices.Grow(b, n+len(p.Payload)+len(p.pad)+ICRCLen)[:start+n]
	p.PutHeaders(b[start:])
	b = append(b, p.Payload...)
	b = append(b, p.pad[:p.PadCount&3]...)
	return binary.LittleEndian.AppendUint32(b, p.ICRC)
}

// String describes the packet in one line.
func (p *Packet) String() string {
	var s strings.Builder
	add := func(parts Parts, format string, args ...any) {
		if p.Opcode.Has(parts) {
			fmt.Fprintf(&s, format, args...)
		}
	}
	if p.Opcode == RCAck {
		fmt.Fprintf(&s, "RC %v", p.AETH.Syndrome)
	} else {
		s.WriteString(p.Opcode.String())
	}
	fmt.Fprintf(&s, " qp=%v psn=%d", p.DestQP, p.PSN)
	add(HasDETH, " from=%v qkey=%#x", p.DETH.SourceQP, p.DETH.QKey)
	add(HasRETH, " addr=%#x rkey=%v length=%d", p.RETH.Addr, p.RETH.RKey, p.RETH.Length)
	add(HasAtomicETH, " addr=%#x rkey=%v operand=%d", p.AtomicETH.Addr, p.AtomicETH.RKey, p.AtomicETH.SwapAdd)
	if p.Opcode == RCCompareSwap {
		fmt.Fprintf(&s, " compare=%d", p.AtomicETH.Compare)
	}
	add(HasAETH, " msn=%d", p.AETH.MSN)
	add(HasAtomicAckETH, " original=%d", p.AtomicAckETH.Original)
	add(HasImmDt, " imm=%#x", p.ImmDt.Value)
	add(HasIETH, " invalidate=%v", p.IETH.RKey)
	add(HasPayload, " payload=%d", len(p.Payload))
	if p.AckReq {
		s.WriteString(" AckReq")
	}
	return s.String()
}
