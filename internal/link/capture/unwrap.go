package capture

import "github.com/gorxe/gorxe/packet"

// A LinkType says what header a captured frame starts with.
type LinkType uint16

// The link types that Unwrap knows.
const (
	LinkNull       LinkType = 0 // BSD loopback
	LinkEthernet   LinkType = 1
	LinkRaw        LinkType = 101
	LinkCooked     LinkType = 113 // Linux, `tcpdump -i any`
	LinkInfiniBand LinkType = 247
	LinkCooked2    LinkType = 276

	linkRawBSD     LinkType = 12
	linkRawOpenBSD LinkType = 14
	linkLoop       LinkType = 108
	linkERF        LinkType = 197
	linkIPv4       LinkType = 228
	linkIPv6       LinkType = 229
)

const (
	etherIPv4       = 0x0800
	etherIPv6       = 0x86dd
	etherVLAN       = 0x8100
	etherQinQ       = 0x88a8
	etherOldQinQ    = 0x9100
	etherMACControl = 0x8808
	etherRoCEv1     = 0x8915
	etherBridged    = 0x6558 // a whole Ethernet frame inside GRE or Geneve
	etherERSPAN     = 0x88be
	etherERSPAN3    = 0x22eb

	protocolUDP      = 17
	protocolFragment = 44
	protocolGRE      = 47
	portVXLAN        = 4789
	portLinuxVXLAN   = 8472
	portGeneve       = 6081

	maxNesting = 16 // headers, so that no frame can keep Unwrap busy
)

// A Kind is what a frame turns out to hold.
type Kind uint8

// The kinds.
const (
	Other       Kind = iota
	RoCEv2           // Data is the IP packet
	Fragment         // the first IP fragment of a datagram to the RoCEv2 port
	IPOptions        // a datagram to the RoCEv2 port behind IPv4 options
	OtherUDP         // Data is an IP packet, with no options, that holds a datagram to another port
	Cut              // the frame ends before its headers show whether it is RoCEv2
	Pause            // Data is a MAC control frame, from its opcode on
	RoCEv1           // InfiniBand's own network header on Ethernet
	InfiniBand       // not Ethernet at all
	UnknownLink      // a link type that Unwrap does not know
	KindCount
)

// A MAC is an Ethernet address.
type MAC [6]byte

// Contents is what lies inside a frame's link and tunnel headers.
type Contents struct {
	Kind Kind
	Data []byte
	// Source is the sender in the innermost link header, or zero if there is none.
	Source MAC
	// Vantage tells apart the places where one packet may be seen. It mixes the
	// interface with the outer headers that stay the same from packet to packet.
	Vantage uint64

	depth int
}

// Unwrap takes off the link header, VLAN tags, VXLAN, Geneve, GRE and ERSPAN.
func (f *Frame) Unwrap() Contents {
	c, b := Contents{Vantage: uint64(f.Interface)}, f.Data
	switch f.Link {
	case LinkEthernet:
		c.ethernet(b)
	case LinkCooked:
		c.Source = macAt(b, 6)
		c.link(b, 16, 14)
	case LinkCooked2:
		c.Source = macAt(b, 12)
		c.link(b, 20, 0)
	case LinkRaw, linkRawBSD, linkRawOpenBSD, linkIPv4, linkIPv6:
		c.ip(b)
	case LinkNull, linkLoop:
		c.ip(after(b, 4))
	case LinkInfiniBand:
		c.Kind = InfiniBand
	case linkERF:
		c.erf(b)
	default:
		c.Kind = UnknownLink
	}
	return c
}

// after returns what follows a header of n bytes, which is nothing if b is shorter.
func after(b []byte, n int) []byte { return b[min(n, len(b)):] }

func (c *Contents) mix(header []byte) {
	for _, b := range header {
		c.Vantage = (c.Vantage^uint64(b))*0x100000001b3 + 1
	}
}

func macAt(b []byte, at int) (mac MAC) {
	copy(mac[:], after(b, at))
	return mac
}

func (c *Contents) ethernet(b []byte) {
	c.Source = macAt(b, 6)
	c.link(b, 14, 12)
}

func (c *Contents) link(b []byte, headerLen, typeAt int) {
	if len(b) < headerLen {
		c.Kind = Cut
		return
	}
	c.mix(b[:headerLen])
	c.payload(be.Uint16(b[typeAt:]), b[headerLen:])
}

func (c *Contents) payload(etherType uint16, b []byte) {
	c.depth++
	if c.depth > maxNesting {
		return
	}
	switch etherType {
	case etherVLAN, etherQinQ, etherOldQinQ:
		c.link(b, 4, 2)
	case etherIPv4, etherIPv6:
		c.ip(b)
	case etherBridged:
		c.ethernet(b)
	case etherMACControl:
		c.Kind = Pause
		c.Data = b
	case etherRoCEv1:
		c.Kind = RoCEv1
	}
}

func (c *Contents) ip(b []byte) {
	var protocol byte
	var rest []byte
	kind := RoCEv2
	switch {
	case len(b) >= 20 && b[0]>>4 == 4 && b[0]&15 >= 5 && be.Uint16(b[6:])&0x1fff == 0:
		protocol = b[9]
		rest = after(b, int(b[0]&15)*4)
		c.mix(b[8:9]) // each router lowers the TTL
		if b[6]&0x20 != 0 {
			kind = Fragment
		} else if b[0] != 0x45 {
			kind = IPOptions
		}
	case len(b) >= 40 && b[0]>>4 == 6:
		protocol = b[6]
		rest = b[40:]
		c.mix(b[7:8])
		if protocol == protocolFragment && len(rest) >= 8 && be.Uint16(rest[2:])>>3 == 0 {
			kind = Fragment
			protocol = rest[0]
			rest = rest[8:]
		}
	}
	switch {
	case len(b) < 20, len(b) < 40 && b[0]>>4 == 6, protocol == protocolUDP && len(rest) < 8:
		c.Kind = Cut
	case protocol == protocolGRE:
		c.gre(rest)
	case protocol == protocolUDP:
		switch be.Uint16(rest[2:]) {
		case packet.Port:
			c.Kind = kind
			c.Data = b
		case portVXLAN, portLinuxVXLAN:
			c.mix(rest[2:4])
			c.ethernet(after(rest, 8+8))
		case portGeneve:
			c.mix(rest[2:4])
			c.geneve(rest[8:])
		default:
			if kind == RoCEv2 {
				c.Kind = OtherUDP
				c.Data = b
			}
		}
	}
}

// geneve takes off the header of RFC 8926, whose first byte is a version and the words of options.
func (c *Contents) geneve(b []byte) {
	const fixedLen, control = 8, 0x80
	if len(b) >= fixedLen && b[0]>>6 == 0 && b[1]&control == 0 {
		c.payload(be.Uint16(b[2:]), after(b, fixedLen+4*int(b[0]&0x3f)))
	}
}

func (c *Contents) gre(b []byte) {
	const checksum, key, sequence = 0x80, 0x20, 0x10
	if len(b) < 4 {
		c.Kind = Cut
		return
	}
	flags, etherType, rest := b[0], be.Uint16(b[2:]), b[4:]
	c.mix(b[2:4])
	for _, optional := range []byte{checksum, key, sequence} {
		if flags&optional != 0 {
			rest = after(rest, 4)
		}
	}
	switch {
	case etherType == etherERSPAN && flags&sequence == 0: // type I has no header of its own
		c.ethernet(rest)
	case etherType == etherERSPAN:
		c.ethernet(after(rest, 8))
	case etherType == etherERSPAN3 && len(rest) < 12:
		c.Kind = Cut
	case etherType == etherERSPAN3:
		c.ethernet(after(rest, 12+8*int(rest[11]&1))) // the last bit announces a subheader
	default:
		c.payload(etherType, rest)
	}
}
