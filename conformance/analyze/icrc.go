package analyze

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

var le, be = binary.LittleEndian, binary.BigEndian

type icrcResult uint8

const (
	icrcGood icrcResult = iota
	icrcBad
	icrcUnchecked // the capture stops before the ICRC
)

func checkICRC(e *packet.Envelope, roce []byte) icrcResult {
	switch {
	case len(roce) < packet.BTHLen+packet.ICRCLen:
		return icrcUnchecked // a runt has none
	case e.Verify(roce):
		return icrcGood
	}
	return icrcBad
}

// An oddICRC is a sender's latest bad ICRC that no mistake explains.
type oddICRC struct {
	got, right uint32
	constant   bool
	finding    *flowFinding
}

// reportBadICRC is told whether gorxe wrote the packet's frame, and so rebuilt its IP header.
func (a *analysis) reportBadICRC(p *seen, mistake string, rebuilt bool) {
	odd := oddICRC{got: le.Uint32(p.bytes[len(p.bytes)-packet.ICRCLen:]), right: p.envelope.ICRC(p.bytes)}
	last, known := a.oddICRCs[p.envelope.Src]
	odd.constant = known && last.got == odd.got && (last.constant || last.right != odd.right)
	switch {
	case odd.constant:
		mistake = "the sender puts this constant in every packet, and does not compute the ICRC"
		if last.finding != nil && !last.constant {
			last.finding.Message = last.describe(mistake)
		}
	case mistake != "":
		a.remark(Violation, p, topicICRC, "%s", odd.describe(mistake))
		return
	case rebuilt && p.envelope.Dst.Is4():
		mistake = "it was damaged, rewritten by NAT, or summed wrongly; gorxe wrote this capture, so without --link raw " +
			"its IP ID and DF flag are a guess, which can hide a mistake; capture with tcpdump or --link raw to tell"
	default:
		mistake = "no usual mistake fits, so the packet was probably damaged, or rewritten by NAT or an anonymiser"
	}
	odd.finding = a.remark(Violation, p, topicICRC, "%s", odd.describe(mistake))
	if known || len(a.oddICRCs) < maxFindings {
		a.oddICRCs[p.envelope.Src] = odd
	}
}

func (o oddICRC) describe(mistake string) string {
	return fmt.Sprintf("bad ICRC (% x, should be % x): %s", le.AppendUint32(nil, o.got), le.AppendUint32(nil, o.right), mistake)
}

// portOfICRC returns the UDP source port that would make a bad ICRC right, if there is one.
// A CRC is linear, so the error in it is run backwards to the port, where only 16 bits may be left.
func portOfICRC(e *packet.Envelope, roce []byte) (port uint16, found bool) {
	wrong := le.Uint32(roce[len(roce)-packet.ICRCLen:]) ^ e.ICRC(roce)
	for range 8 * (udpLen + len(roce) - packet.ICRCLen) {
		carry := wrong >> 31
		wrong = (wrong^crc32.IEEE*carry)<<1 | carry
	}
	return e.SrcPort ^ bits.ReverseBytes16(uint16(wrong)), wrong>>16 == 0
}

// diagnoseICRC names the mistake behind a bad ICRC. If it is right for another source port, as all of
// its flow's have been, the packet is taken to be sound, and concludeEnvelopes judges the flow as a whole.
func diagnoseICRC(p *seen) string {
	f := p.known
	if f != nil && f.otherPort.count > 0 {
		sent := p.envelope
		sent.SrcPort = f.icrcPort
		if sent.Verify(p.bytes) {
			p.acceptPort(f.icrcPort)
			return ""
		}
	}
	if mistake := icrcMistake(&p.envelope, p.bytes); mistake != "" {
		return mistake
	}
	port, found := portOfICRC(&p.envelope, p.bytes)
	switch {
	case !found:
	case f == nil || f.packets == f.icrcUnchecked:
		p.acceptPort(port)
	default:
		return fmt.Sprintf("it is right for UDP source port %d, but the packet has %d", port, p.envelope.SrcPort)
	}
	return ""
}

func (p *seen) acceptPort(port uint16) {
	p.icrc = icrcGood
	p.otherPort = true
	p.icrcPort = port
}

// A covered is the bytes that an ICRC covers, twice: as sent, and masked.
type covered struct{ sent, masked []byte }

const leadingOnes = 8

func coveredBy(e *packet.Envelope, roce []byte) covered {
	body := roce[:len(roce)-packet.ICRCLen]
	masked := append(e.AppendICRCPrefix(nil, len(roce)), body...)
	masked[len(masked)-len(body)+packet.ICRCMaskedByte] = 0xff
	return covered{append(e.AppendHeaders(slices.Clone(masked[:leadingOnes]), len(roce)), body...), masked}
}

// A variantField is one that may change on the way, and so counts as all ones.
type variantField struct {
	name string
	at   int    // from the start of the IP header
	mask []byte // its bits
}

var (
	variantIPv4 = []variantField{
		{"IPv4 TOS", 1, []byte{0xff}}, {"IPv4 TTL", 8, []byte{0xff}}, {"IPv4 header checksum", 10, []byte{0xff, 0xff}},
		{"UDP checksum", 26, []byte{0xff, 0xff}}, {"BTH byte 4 (FECN, BECN)", 32, []byte{0xff}},
	}
	variantIPv6 = []variantField{
		{"IPv6 traffic class", 0, []byte{0x0f, 0xf0}}, {"IPv6 flow label", 1, []byte{0x0f, 0xff, 0xff}}, {"IPv6 hop limit", 7, []byte{0xff}},
		{"UDP checksum", 46, []byte{0xff, 0xff}}, {"BTH byte 4 (FECN, BECN)", 52, []byte{0xff}},
	}
)

// unmasking returns the covered bytes as a sender that forgot one field has them.
func (c covered) unmasking(field variantField) []byte {
	b := slices.Clone(c.masked)
	for i, mask := range field.mask {
		at := leadingOnes + field.at + i
		b[at] &= c.sent[at] | ^mask
	}
	return b
}

// icrcMistake tries the mistakes that implementers make, and names the one
// that gives the packet's ICRC. It returns "" if none does.
func icrcMistake(e *packet.Envelope, roce []byte) string {
	got := le.Uint32(roce[len(roce)-packet.ICRCLen:])
	if got == 0 || got == 0xffffffff {
		return "the ICRC is a constant, so the sender does not compute it"
	}
	c := coveredBy(e, roce)
	right := crc32.ChecksumIEEE(c.masked)
	switch got {
	case bits.ReverseBytes32(right):
		return "wrong byte order; the least significant byte goes first"
	case ^right, ^bits.ReverseBytes32(right):
		return "the final inversion (XOR with 0xffffffff) was left out"
	case bits.Reverse32(right), bits.Reverse32(bits.ReverseBytes32(right)):
		return "wrong bit order; the ICRC is the reflected CRC-32 of Ethernet"
	}

	type attempt struct {
		mistake string
		over    []byte
	}
	attempts := []attempt{
		{"no leading ones; eight 0xff bytes come before the IP header", c.masked[leadingOnes:]},
		{"no field was masked; those that change on the way count as all ones", c.sent},
	}
	if pad := int(roce[1] >> 4 & 3); pad > 0 {
		attempts = append(attempts, attempt{"pad omitted; the ICRC covers the pad bytes too", c.masked[:len(c.masked)-pad]})
	}
	if packet.Opcode(roce[0]) == packet.RCFlush {
		attempts = append(attempts, attempt{"the headers were summed twice, as Linux rxe 6.12 does for FLUSH", slices.Concat(c.masked, roce[:len(roce)-packet.ICRCLen])})
	}
	fields := variantIPv6
	if e.Dst.Is4() {
		fields = variantIPv4
	}
	for _, field := range fields {
		attempts = append(attempts, attempt{fmt.Sprintf("the %s was not masked; it counts as all ones", field.name), c.unmasking(field)})
	}
	for _, try := range attempts {
		switch crc32.ChecksumIEEE(try.over) {
		case got:
			return try.mistake
		case bits.ReverseBytes32(got):
			return try.mistake + "; and the byte order is wrong"
		}
	}
	if !e.Dst.Is4() {
		return ""
	}
	return identificationMistake(e, roce)
}

// identificationMistake looks for the IPv4 ID and DF flag that the ICRC was computed with.
func identificationMistake(e *packet.Envelope, roce []byte) string {
	fitting := *e
	found := new(icrc.Summer).Recover(&fitting, roce)
	switch {
	case !found:
		return ""
	case fitting.ID == e.ID:
		return "the sender computed it with the other value of the IPv4 DF flag, which the ICRC covers"
	case fitting.MayFragment == e.MayFragment, fitting.ID == 0:
		return fmt.Sprintf("wrong IP ID; the ICRC fits ID %#04x but the packet has %#04x, as when a kernel or a NIC fills in the ID afterwards", fitting.ID, e.ID)
	}
	return ""
}
