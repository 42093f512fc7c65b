package mad

import (
	"encoding/binary"
	"fmt"
	"net/netip"
)

// A ServiceID names what a REQ or SIDR_REQ wants to reach.
type ServiceID uint64

// A PortSpace is a set of 65,536 services that are named by port number, as in
// TCP. They have nothing to do with the host's real TCP and UDP ports.
type PortSpace uint16

// The port spaces of RDMA CM.
const (
	PortSpaceIPoIB PortSpace = 0x0002
	PortSpaceTCP   PortSpace = 0x0106 // connections
	PortSpaceUDP   PortSpace = 0x0111 // datagram services
	PortSpaceIB    PortSpace = 0x013f // either
)

// Service returns the service ID of a port.
func (s PortSpace) Service(port uint16) ServiceID { return ServiceID(s)<<16 | ServiceID(port) }

func (s PortSpace) String() string {
	if name, ok := portSpaceNames[s]; ok {
		return name
	}
	return fmt.Sprintf("%#04x", uint16(s))
}

var portSpaceNames = map[PortSpace]string{PortSpaceIPoIB: "ipoib", PortSpaceTCP: "tcp", PortSpaceUDP: "udp", PortSpaceIB: "ib"}

// Port splits a service ID. It reports false for one outside the port spaces.
func (id ServiceID) Port() (space PortSpace, port uint16, ok bool) {
	space = PortSpace(id >> 16)
	if _, known := portSpaceNames[space]; !known || id>>32 != 0 {
		return 0, 0, false
	}
	return space, uint16(id), true
}

func (id ServiceID) String() string {
	if space, port, ok := id.Port(); ok {
		return fmt.Sprintf("%v/%d", space, port)
	}
	return fmt.Sprintf("0x%016x", uint64(id))
}

// IPHeaderLen is how much private data an [IPHeader] takes, in bytes.
const IPHeaderLen = 36

// An IPHeader starts the private data of a REQ or SIDR_REQ for a service in a
// port space. The destination port is in the service ID.
type IPHeader struct {
	Src netip.AddrPort
	Dst netip.Addr // of the same family as Src
}

// ParseIPHeader splits private data into its IP header and the application's part.
func ParseIPHeader(private []byte) (h IPHeader, rest []byte, err error) {
	if len(private) < IPHeaderLen {
		return h, nil, fmt.Errorf("%w: %d bytes are too few for an IP header", ErrMalformed, len(private))
	}
	if private[0] != 0 {
		return h, nil, fmt.Errorf("%w: IP header version %#02x, not 0", ErrUnsupported, private[0])
	}
	src, dst := private[4:20], private[20:36]
	switch version := private[1] >> 4; version {
	case 4:
		src = src[12:]
		dst = dst[12:]
	case 6:
	default:
		return h, nil, fmt.Errorf("%w: IP version %d", ErrMalformed, version)
	}
	srcAddr, _ := netip.AddrFromSlice(src)
	h.Dst, _ = netip.AddrFromSlice(dst)
	h.Src = netip.AddrPortFrom(srcAddr, binary.BigEndian.Uint16(private[2:]))
	return h, private[IPHeaderLen:], nil
}

// Append appends the header's [IPHeaderLen] bytes to b.
func (h IPHeader) Append(b []byte) []byte {
	version := byte(6)
	src, dst := h.Src.Addr().As16(), h.Dst.As16()
	if h.Dst.Is4() { // unlike in a GID, nothing but zeros leads an IPv4 address
		version = 4
		clear(src[:12])
		clear(dst[:12])
	}
	b = binary.BigEndian.AppendUint16(append(b, 0, version<<4), h.Src.Port())
	return append(append(b, src[:]...), dst[:]...)
}
