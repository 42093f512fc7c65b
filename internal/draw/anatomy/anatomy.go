// Package anatomy takes a packet apart, field by field and bit by bit, for people to read.
package anatomy

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// A Header is one layer of a packet.
type Header struct {
	Name, Title string // "BTH", "Base Transport Header"
	Fields      []Field
	Text        string // in place of fields, for the payload
}

// A Field is a run of bits with one meaning.
type Field struct {
	Name    string
	Bits    string // a character for each, most significant first; none in a CM message
	Value   string
	Meaning string
	Was     string // what Bits were when the packet was sent, if they have changed
}

// Dissect returns the layers of a packet of length bytes, of which roce holds
// the start. It stops at the first header that is not all there.
func Dissect(e packet.Envelope, roce []byte, length int) []Header {
	headers := dissectBits(e, roce, length)
	var p packet.Packet
	if len(roce) == length && p.Decode(roce) == nil && p.Opcode == packet.UDSendOnly && p.DestQP == packet.GSIQPN {
		if cm, ok := cmHeader(p.Payload); ok {
			headers[len(headers)-2] = cm // in place of the payload, before the ICRC
		}
	}
	return headers
}

func dissectBits(e packet.Envelope, roce []byte, length int) []Header {
	network := ipv6
	if e.Dst.Is4() {
		network = ipv4
	}
	layouts := []layout{network, udp, bth}
	var opcode packet.Opcode
	if len(roce) > 0 {
		opcode = packet.Opcode(roce[0])
	}
	for _, extension := range extensions {
		if opcode.Has(extension.part) {
			layouts = append(layouts, extension.layout)
		}
	}
	var headers []Header
	rest := append(e.AppendHeaders(nil, length), roce...)
	for _, l := range layouts {
		if len(rest) < l.size() {
			return headers
		}
		headers = append(headers, l.read(rest))
		rest = rest[l.size():]
	}
	pad := int(roce[1] >> 4 & 3)
	payloadLen := length - opcode.HeaderLen() - pad - packet.ICRCLen
	if payloadLen > 0 {
		headers = append(headers, payload(rest[:min(len(rest), payloadLen)], payloadLen, pad))
	}
	if len(roce) == length && payloadLen >= 0 {
		trailer := icrc.read(roce[length-packet.ICRCLen:])
		verdict := " (wrong)"
		if e.Verify(roce) {
			verdict = " (right)"
		}
		trailer.Fields[0].Value += verdict
		headers = append(headers, trailer)
	}
	return headers
}

// DissectDamaged is Dissect for a packet that was changed on its way, but kept
// its opcode and length. The fields that differ say what they were.
func DissectDamaged(e packet.Envelope, sent, arrived []byte) []Header {
	before := dissectBits(e, sent, len(sent))
	after := dissectBits(e, arrived, len(arrived))
	for i, h := range after {
		for j, f := range h.Fields {
			if was := before[i].Fields[j]; was.Bits != f.Bits {
				h.Fields[j].Was = was.Bits
				h.Fields[j].Value = fmt.Sprintf("%s (sent as %s)", f.Value, was.Value)
			}
		}
	}
	return after
}

func payload(b []byte, length, pad int) Header {
	const shown = 16
	h := Header{Name: "Payload", Title: fmt.Sprintf("%d bytes", length)}
	if pad > 0 {
		h.Title += fmt.Sprintf(", then %d of padding", pad)
	}
	b = b[:min(len(b), shown)]
	characters := slices.Clone(b)
	for i, c := range b {
		if c < ' ' || c > '~' {
			characters[i] = '.'
		}
	}
	h.Text = fmt.Sprintf("% x  %s", b, characters)
	if len(b) < length {
		h.Text += "…"
	}
	return h
}

type layout struct {
	name, title string
	fields      []fieldLayout
}

type fieldLayout struct {
	name    string
	width   int                   // in bits
	format  func(*big.Int) string // nil for a checksum, which an Envelope does not keep
	meaning string
}

func (l layout) size() (bytes int) {
	for _, f := range l.fields {
		bytes += f.width
	}
	return bytes / 8
}

func (l layout) read(b []byte) Header {
	bits := fmt.Sprintf("%0*b", 8*l.size(), new(big.Int).SetBytes(b[:l.size()]))
	h := Header{Name: l.name, Title: l.title}
	for _, f := range l.fields {
		field := Field{Name: f.name, Bits: strings.Repeat("·", f.width), Value: "–", Meaning: f.meaning}
		if f.format != nil {
			n, _ := new(big.Int).SetString(bits[:f.width], 2)
			field.Bits = bits[:f.width]
			field.Value = f.format(n)
		}
		h.Fields = append(h.Fields, field)
		bits = bits[f.width:]
	}
	return h
}

// Width returns the length of the field in bits.
func (f Field) Width() int { return len([]rune(f.Bits)) }
