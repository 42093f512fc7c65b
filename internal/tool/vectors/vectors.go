// Package vectors makes packets for a design's own unit tests: each with its
// fields, the bytes that its ICRC covers, and the ICRC.
package vectors

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"slices"

	"github.com/google/gopacket/layers"

	"github.com/gorxe/gorxe/internal/draw/anatomy"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// Config gives the numbers of the design that the packets are for.
type Config struct {
	Src, Dst       netip.Addr // of one family
	SrcMAC, DstMAC net.HardwareAddr
	QPN            packet.QPN
	PSN            packet.PSN
	PKey           packet.PKey
	RKey           packet.Key
	VA             uint64
	MTU            int
}

// A Vector is one Ethernet frame, without padding or FCS.
type Vector struct {
	Name   string  `json:"name"`
	Frame  Bytes   `json:"frame"`
	Fields []Field `json:"fields"`
	// Masked is all that the ICRC covers, with ones in the fields that may change on the way.
	Masked Bytes `json:"masked"`
	// ICRC is the CRC-32 of Masked. A frame ends in it, least significant byte first, if it is Valid.
	ICRC  uint32 `json:"icrc"`
	Valid bool   `json:"valid"`
}

// A Field is a run of a frame's bits, which are counted from the most significant of its first byte.
type Field struct {
	Header string `json:"header"`
	Name   string `json:"name"`
	Bit    int    `json:"bit"`
	Width  int    `json:"width"`
	Value  string `json:"value"` // in hexadecimal, since many a JSON reader would round 64 bits
}

// Bytes are hexadecimal in JSON.
type Bytes []byte

// MarshalText implements encoding.TextMarshaler.
func (b Bytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

// All returns a vector for each opcode, and then those that try a design's padding and masking.
func All(c Config) (all []Vector) {
	route := packet.Envelope{Src: c.Src, Dst: c.Dst, SrcPort: 0xc000, HopLimit: link.DefaultHopLimit}
	add := func(name string, e packet.Envelope, p *packet.Packet, damage func(roce []byte)) {
		roce := p.Append(nil)
		e.Seal(roce)
		if damage != nil {
			damage(roce)
		}
		all = append(all, c.vector(name, e, roce))
	}
	for number := range 256 {
		if opcode := packet.Opcode(number); opcode.Operation() != packet.OpUnknown {
			add(opcode.String(), route, c.typical(opcode), nil)
		}
	}
	for _, length := range []int{0, 1, 2, 3, 4, c.MTU - 1, c.MTU} {
		add("WRITE of "+spelling.Count(length, "byte"), route, c.write(length), nil)
	}
	for _, syndrome := range []packet.Syndrome{
		packet.RNRNAK(1), packet.NAKSequence, packet.NAKInvalidRequest, packet.NAKRemoteAccess, packet.NAKRemoteOperation,
	} {
		nak := c.typical(packet.RCAck)
		nak.AETH.Syndrome = syndrome
		add(syndrome.String(), route, nak, nil)
	}

	// The rest are the WRITE of 1 byte again, changed in one way each.
	routed, numbered := route, route
	routed.TrafficClass = 26<<2 | packet.ECNCongestion
	routed.HopLimit = 3
	routed.FlowLabel = 0x12345
	add("same ICRC: changed by a router", routed, c.write(1), nil)
	add("same ICRC: FECN and BECN set", route, c.write(1), func(roce []byte) { roce[packet.ICRCMaskedByte] = 0xc0 })
	if c.Dst.Is4() {
		numbered.ID = 0x1234
		add("other ICRC: IPv4 ID not 0", numbered, c.write(1), nil)
	}
	payloadAt := packet.RCWriteOnly.HeaderLen()
	for _, place := range []struct {
		name string
		at   int
	}{{"PSN", packet.BTHLen - 1}, {"payload", payloadAt}, {"padding", payloadAt + 3}, {"ICRC", payloadAt + 4}} {
		add("damaged: a bit of the "+place.name, route, c.write(1), func(roce []byte) { roce[place.at] ^= 1 })
	}
	return all
}

// typical returns a packet as it might be in a message of three, with no two fields alike.
func (c *Config) typical(opcode packet.Opcode) *packet.Packet {
	const tail, word = 21, 8
	p := &packet.Packet{
		BTH:          packet.BTH{Opcode: opcode, PKey: c.PKey, DestQP: c.QPN, PSN: c.PSN},
		DETH:         packet.DETH{QKey: 0x11223344, SourceQP: 0x556677},
		FETH:         packet.FETH{Placement: packet.FlushGlobal},
		RETH:         packet.RETH{Addr: c.VA, RKey: c.RKey, Length: tail},
		AtomicETH:    packet.AtomicETH{Addr: c.VA, RKey: c.RKey, SwapAdd: 0x0102030405060708, Compare: 0x1112131415161718},
		AETH:         packet.AETH{Syndrome: packet.Ack, MSN: 1},
		AtomicAckETH: packet.AtomicAckETH{Original: 0x2122232425262728},
		ImmDt:        packet.ImmDt{Value: 0x31323334},
		IETH:         packet.IETH{RKey: c.RKey},
	}
	p.AckReq = opcode.Transport() == packet.RC && opcode.IsRequest() && opcode.EndsMessage()
	switch {
	case opcode == packet.CongestionNotification:
		p.PSN = 0
		p.BECN = true
	case opcode == packet.RCAtomicWrite:
		p.RETH.Length = word
		p.SetPayload(counting(word))
	case !opcode.Has(packet.HasPayload):
	case opcode.EndsMessage():
		p.SetPayload(counting(tail))
	default:
		p.RETH.Length = uint32(2*c.MTU + tail)
		p.SetPayload(counting(c.MTU))
	}
	return p
}

func (c *Config) write(length int) *packet.Packet {
	p := c.typical(packet.RCWriteOnly)
	p.RETH.Length = uint32(length)
	p.SetPayload(counting(length))
	return p
}

// counting starts at 1, so that no byte of a short payload looks like padding.
func counting(length int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(i + 1)
	}
	return data
}

func (c *Config) vector(name string, e packet.Envelope, roce []byte) Vector {
	etherType := layers.EthernetTypeIPv6
	if e.Dst.Is4() {
		etherType = layers.EthernetTypeIPv4
	}
	frame := binary.BigEndian.AppendUint16(slices.Concat(c.DstMAC, c.SrcMAC), uint16(etherType))
	covered := bytes.Clone(roce[:len(roce)-packet.ICRCLen])
	covered[packet.ICRCMaskedByte] = 0xff
	v := Vector{
		Name: name, Frame: append(e.AppendHeaders(frame, len(roce)), roce...),
		Masked: append(e.AppendICRCPrefix(nil, len(roce)), covered...), ICRC: e.ICRC(roce), Valid: e.Verify(roce),
	}
	v.addField("Ethernet", "Destination", 48)
	v.addField("Ethernet", "Source", 48)
	v.addField("Ethernet", "EtherType", 16)
	var p packet.Packet
	_ = p.Decode(roce) // it was made whole
	for _, header := range anatomy.Dissect(e, roce, len(roce)) {
		if header.Fields == nil {
			v.addField(header.Name, "Data", 8*len(p.Payload))
			v.addField(header.Name, "Padding", 8*int(p.PadCount))
		}
		for _, field := range header.Fields {
			v.addField(header.Name, field.Name, field.Width())
		}
	}
	return v
}

// addField names the next bits of the frame.
func (v *Vector) addField(header, name string, width int) {
	if width == 0 {
		return
	}
	f := Field{Header: header, Name: name, Width: width}
	if n := len(v.Fields); n > 0 {
		f.Bit = v.Fields[n-1].Bit + v.Fields[n-1].Width
	}
	end := f.Bit + width
	value := new(big.Int).SetBytes(v.Frame[f.Bit/8 : (end+7)/8])
	value.Rsh(value, uint(-end&7))
	value.Mod(value, new(big.Int).Lsh(big.NewInt(1), uint(width)))
	f.Value = fmt.Sprintf("%0*x", (width+3)/4, value)
	v.Fields = append(v.Fields, f)
}
