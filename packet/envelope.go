package packet

import (
	"fmt"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

const (
	ipv4Len      = 20
	ipv6Len      = 40
	udpLen       = 8
	protocolUDP  = 17
	dontFragment = 0x4000
)

// GRHLen is the size of the area at the start of a UD receive buffer that
// holds the datagram's IP header.
const GRHLen = 40

// The ECN code points: the low two bits of a traffic class.
const (
	ECNMask       = 3
	ECNCapable    = 2 // ECT(0)
	ECNCongestion = 3 // CE: a switch found its queue too long
)

// An Envelope is the IP and UDP headers around a packet. The destination port
// is always [Port], and the lengths follow from the packet.
type Envelope struct {
	Src, Dst     netip.Addr // both IPv4 or both IPv6
	SrcPort      uint16
	TrafficClass uint8  // DSCP and ECN; the TOS byte of IPv4
	HopLimit     uint8  // the TTL of IPv4
	FlowLabel    uint32 // IPv6 only
	ID           uint16 // IPv4 only
	MayFragment  bool   // IPv4 only: DF is clear, which RoCEv2 senders should not do
	Priority     uint8  // for the host's queues and its VLAN tag, when sending; in neither header
}

// ParseEnvelope splits an IP packet into its envelope and the RoCEv2 packet
// inside, dropping any link-layer trailer. It returns ErrNotRoCE for other
// traffic. If the IP packet was cut short inside the RoCEv2 packet, it returns
// the envelope and what there is, with ErrTruncated.
func ParseEnvelope(ip []byte) (Envelope, []byte, error) {
	e, udp, err := parseIP(ip)
	if err != nil || !isUDPToPort(udp) {
		return Envelope{}, nil, ErrNotRoCE
	}
	e.SrcPort = be.Uint16(udp)
	end := int(be.Uint16(udp[4:]))
	if end > len(udp) {
		return e, udp[udpLen:], ErrTruncated
	}
	return e, udp[udpLen:end], nil
}

func isUDPToPort(udp []byte) bool {
	return len(udp) >= udpLen && be.Uint16(udp[2:]) == Port && be.Uint16(udp[4:]) >= udpLen
}

// isPlainIPv4UDP reports whether b starts with an IPv4 header for UDP that has no options and is not a fragment.
func isPlainIPv4UDP(b []byte) bool {
	return len(b) >= ipv4Len && b[0] == 0x45 && b[9] == protocolUDP && be.Uint16(b[6:])&^dontFragment == 0
}

func parseIP(b []byte) (e Envelope, rest []byte, err error) {
	switch {
	case isPlainIPv4UDP(b):
		return Envelope{
			Src: netip.AddrFrom4([4]byte(b[12:])), Dst: netip.AddrFrom4([4]byte(b[16:])),
			TrafficClass: b[1], HopLimit: b[8], ID: be.Uint16(b[4:]), MayFragment: be.Uint16(b[6:]) == 0,
		}, b[ipv4Len:], nil
	case len(b) >= ipv6Len && b[0]>>4 == 6 && b[6] == protocolUDP:
		word := be.Uint32(b)
		return Envelope{
			Src: netip.AddrFrom16([16]byte(b[8:])), Dst: netip.AddrFrom16([16]byte(b[24:])),
			TrafficClass: uint8(word >> 20), HopLimit: b[7], FlowLabel: word & 0xfffff,
		}, b[ipv6Len:], nil
	}
	return Envelope{}, nil, ErrNotRoCE
}

// AppendHeaders appends the IP and UDP headers for a packet of n bytes, from
// BTH to ICRC. The UDP checksum is zero, as RoCE devices send it.
func (e *Envelope) AppendHeaders(b []byte, n int) []byte {
	b = e.appendIP(b, n)
	b = be.AppendUint16(b, e.SrcPort)
	b = be.AppendUint16(b, Port)
	b = be.AppendUint16(b, uint16(udpLen+n))
	return append(b, 0, 0)
}

func (e *Envelope) appendIP(b []byte, n int) []byte {
	src, dst := e.Src.As16(), e.Dst.As16()
	if !e.Dst.Is4() {
		b = be.AppendUint32(b, 6<<28|uint32(e.TrafficClass)<<20|e.FlowLabel&0xfffff)
		b = be.AppendUint16(b, uint16(udpLen+n))
		b = append(b, protocolUDP, e.HopLimit)
		return append(append(b, src[:]...), dst[:]...)
	}
	start := len(b)
	b = append(b, 0x45, e.TrafficClass)
	b = be.AppendUint16(b, uint16(ipv4Len+udpLen+n))
	b = be.AppendUint16(b, e.ID)
	b = append(b, bit(!e.MayFragment, dontFragment>>8), 0, e.HopLimit, protocolUDP, 0, 0)
	b = append(append(b, src[12:]...), dst[12:]...)
	be.PutUint16(b[start+10:], ipv4Checksum(b[start:]))
	return b
}

func ipv4Checksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < ipv4Len; i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	sum = sum&0xffff + sum>>16
	return ^uint16(sum + sum>>16)
}

// GRH returns the GRH area for a packet of n bytes: the IPv6 header, or twenty
// zeros and then the IPv4 header.
func (e *Envelope) GRH(n int) (grh [GRHLen]byte) {
	start := 0
	if e.Dst.Is4() {
		start = GRHLen - ipv4Len
	}
	e.appendIP(grh[start:start], n)
	return grh
}

// ParseGRH reads the GRH area of a UD receive. Other devices leave the first
// twenty bytes undefined for IPv4, so a valid IPv4 header in the rest decides.
func ParseGRH(grh []byte) (Envelope, error) {
	if len(grh) < GRHLen {
		return Envelope{}, ErrTruncated
	}
	header := grh[:GRHLen]
	if v4 := header[GRHLen-ipv4Len:]; v4[0] == 0x45 && ipv4Checksum(v4) == 0 {
		header = v4
	}
	e, _, err := parseIP(header)
	return e, err
}

func envelopeOfLayers(network gopacket.NetworkLayer, udp *layers.UDP) (Envelope, error) {
	e := Envelope{SrcPort: uint16(udp.SrcPort)}
	switch ip := network.(type) {
	case *layers.IPv4:
		e.Src, _ = netip.AddrFromSlice(ip.SrcIP.To4())
		e.Dst, _ = netip.AddrFromSlice(ip.DstIP.To4())
		e.ID = ip.Id
		e.MayFragment = ip.Flags&layers.IPv4DontFragment == 0
	case *layers.IPv6:
		e.Src, _ = netip.AddrFromSlice(ip.SrcIP)
		e.Dst, _ = netip.AddrFromSlice(ip.DstIP)
	}
	if !e.Src.IsValid() || !e.Dst.IsValid() || udp.DstPort != Port {
		return e, fmt.Errorf("%w: give an IPv4 or IPv6 layer with both addresses, and set UDP.DstPort", ErrNotRoCE)
	}
	return e, nil
}
