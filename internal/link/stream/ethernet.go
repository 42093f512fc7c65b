package stream

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/gopacket/layers"

	"github.com/gorxe/gorxe/packet"
)

const (
	macLen    = 6
	headerLen = 2*macLen + 2
	minFrame  = 60 // without the FCS, which the stream does not carry
	ipv4Len   = 20
	ipv6Len   = 40
	udpLen    = 8
)

// An ethernet does for RoCEv2 what a host's NIC and IP stack would. It drops what they
// would drop, and remembers why, since a design in bring-up has no other way to learn it.
type ethernet struct {
	mac    net.HardwareAddr
	mtu    int
	addrs  []netip.Addr
	groups []netip.Addr
	emit   func(frame []byte)
	neighbours

	dropped   int
	firstDrop error
	lastDrop  error
	scratch   []byte
}

func newEthernet(spec Spec, addrs []netip.Addr, emit func([]byte)) ethernet {
	n := ethernet{mac: spec.MAC, mtu: spec.MTU, addrs: addrs, emit: emit, neighbours: neighbours{fixed: spec.PeerMAC}}
	if n.mac == nil {
		const locallyAdministered = 0x02
		n.mac = append(net.HardwareAddr{locallyAdministered, 0}, tail(addrs[0], 4)...)
	}
	return n
}

func tail(addr netip.Addr, n int) []byte {
	all := addr.As16()
	return all[len(all)-n:]
}

func isGroup(mac net.HardwareAddr) bool { return mac[0]&1 != 0 }

// groupMAC maps a multicast address as RFC 1112 and RFC 2464 do.
func groupMAC(group netip.Addr) net.HardwareAddr {
	if group.Is6() {
		return append(net.HardwareAddr{0x33, 0x33}, tail(group, 4)...)
	}
	low := tail(group, 3)
	return net.HardwareAddr{0x01, 0x00, 0x5e, low[0] & 0x7f, low[1], low[2]}
}

// sourceFor returns our first address in the family of peer.
func (n *ethernet) sourceFor(peer netip.Addr) netip.Addr {
	return n.addrs[max(0, slices.IndexFunc(n.addrs, func(a netip.Addr) bool { return a.Is4() == peer.Is4() }))]
}

func (n *ethernet) send(e *packet.Envelope, roce []byte) {
	n.sendFrame(e.Dst, append(e.AppendHeaders(n.startFrame(e.Dst), len(roce)), roce...))
}

// startFrame returns an Ethernet header for an IP packet.
func (n *ethernet) startFrame(dst netip.Addr) []byte {
	kind := layers.EthernetTypeIPv6
	if dst.Is4() {
		kind = layers.EthernetTypeIPv4
	}
	frame := append(n.scratch[:0], make([]byte, macLen)...) // the destination comes last
	return be.AppendUint16(append(frame, n.mac...), uint16(kind))
}

func (n *ethernet) sendFrame(dst netip.Addr, frame []byte) {
	frame = append(frame, make([]byte, max(0, minFrame-len(frame)))...)
	n.scratch = frame
	n.sendTo(dst, frame)
}

// receive answers a frame that asks for our MAC address, and returns the packet of one that is RoCEv2 for us.
func (n *ethernet) receive(frame []byte) (e packet.Envelope, roce []byte, ok bool) {
	if len(frame) < headerLen {
		n.drop(fmt.Errorf("%d bytes are too few for an Ethernet header", len(frame)))
		return e, nil, false
	}
	to, from, body := net.HardwareAddr(frame[:macLen]), net.HardwareAddr(frame[macLen:2*macLen]), frame[headerLen:]
	var err error
	switch kind := layers.EthernetType(be.Uint16(frame[2*macLen:])); {
	case !isGroup(to) && !bytes.Equal(to, n.mac):
		err = fmt.Errorf("it is for %v, and gorxe is %v; change that with the option mac=, or use bth if the design sends no Ethernet header", to, n.mac)
	case kind == layers.EthernetTypeARP:
		n.receiveARP(body)
	case kind == layers.EthernetTypeIPv6 && len(body) > ipv6Len && layers.IPProtocol(body[6]) == layers.IPProtocolICMPv6:
		n.receiveICMPv6(from, body)
	case kind == layers.EthernetTypeIPv4 || kind == layers.EthernetTypeIPv6:
		e, roce, err = n.receiveIP(body, kind == layers.EthernetTypeIPv4)
		ok = err == nil
	case kind == layers.EthernetTypeDot1Q:
		err = errors.New("it has a VLAN tag, which the link does not carry")
	default:
		err = fmt.Errorf("its EtherType is %#04x", uint16(kind))
	}
	if ok {
		n.learn(e.Src, from)
	} else if err != nil && !isGroup(to) { // a host's chatter to all is nobody's mistake
		n.drop(err)
	}
	return e, roce, ok
}

func (n *ethernet) receiveIP(ip []byte, is4 bool) (e packet.Envelope, roce []byte, err error) {
	e, roce, err = packet.ParseEnvelope(ip)
	if errors.Is(err, packet.ErrNotRoCE) || e.Dst.Is4() != is4 {
		return e, nil, whyNotRoCE(ip, is4)
	}
	start, length := ipv6Len, ipv6Len+int(be.Uint16(ip[4:]))
	if is4 {
		start = ipv4Len
		length = int(be.Uint16(ip[2:]))
	}
	udp := ip[start:][:udpLen+len(roce)]
	switch {
	case err != nil || length != start+len(udp):
		err = fmt.Errorf("its lengths disagree: the IP header makes the packet %d bytes, the UDP header %d, and the frame holds %d",
			length, start+int(be.Uint16(udp[4:])), len(ip))
	case length > n.mtu:
		err = fmt.Errorf("its IP packet has %d bytes, more than the link's mtu=%d", length, n.mtu)
	case is4 && onesSum(ip[:ipv4Len]) != 0xffff:
		err = errors.New("its IPv4 header checksum is wrong")
	case !slices.Contains(n.addrs, e.Dst) && !slices.Contains(n.groups, e.Dst):
		err = fmt.Errorf("it is for %v, and gorxe is %v; change that with --addr", e.Dst, n.sourceFor(e.Dst))
	case be.Uint16(udp[6:]) != 0 && onesSum(e.Src.AsSlice(), e.Dst.AsSlice(), []byte{0, byte(layers.IPProtocolUDP)}, udp[4:6], udp) != 0xffff:
		err = errors.New("its UDP checksum is neither zero nor right")
	}
	return e, roce, err
}

// whyNotRoCE names the field that keeps an IP packet from being RoCEv2.
func whyNotRoCE(ip []byte, is4 bool) error {
	const dontFragment = 0x4000
	version, start, protocolAt := byte(6), ipv6Len, 6
	if is4 {
		version = 4
		start = ipv4Len
		protocolAt = 9
	}
	switch {
	case len(ip) < start+udpLen:
		return fmt.Errorf("%d bytes are too few for its IP and UDP headers", len(ip))
	case ip[0]>>4 != version:
		return fmt.Errorf("its IP version is %d, and its EtherType is for %d", ip[0]>>4, version)
	case is4 && ip[0]&0xf != ipv4Len/4:
		return fmt.Errorf("its IPv4 header has %d words, not 5: RoCEv2 allows no options", ip[0]&0xf)
	case is4 && be.Uint16(ip[6:])&^dontFragment != 0:
		return fmt.Errorf("its IPv4 flags and fragment offset are %#04x, not just Don't Fragment", be.Uint16(ip[6:]))
	case layers.IPProtocol(ip[protocolAt]) != layers.IPProtocolUDP:
		return fmt.Errorf("its IP protocol is %d, not UDP", ip[protocolAt])
	case be.Uint16(ip[start+2:]) != packet.Port:
		return fmt.Errorf("it is not UDP to port %d: its destination port is %d", packet.Port, be.Uint16(ip[start+2:]))
	}
	return fmt.Errorf("its UDP length is %d, less than the UDP header's own", be.Uint16(ip[start+4:]))
}

// onesSum adds 16-bit words as the Internet checksum does. Only the last part may have an odd length.
func onesSum(parts ...[]byte) uint16 {
	var sum uint32
	for _, part := range parts {
		for i, b := range part {
			sum += uint32(b) << (8 - i%2*8)
		}
	}
	sum = sum&0xffff + sum>>16
	return uint16(sum + sum>>16)
}

func (n *ethernet) drop(why error) {
	if n.dropped == 0 {
		n.firstDrop = why
	}
	n.lastDrop = why
	n.dropped++
}

func (n *ethernet) troubles() (all []string) {
	if n.dropped > 0 {
		all = append(all, fmt.Sprintf("the link dropped %d of the other end's frames, the first because %v", n.dropped, n.firstDrop))
	}
	if len(n.held) > 0 {
		all = append(all, fmt.Sprintf("nothing has said what MAC address %v has; if the design has no ARP or neighbour discovery, "+
			"give it with the option peer-mac=, or use bth if it has no Ethernet", n.held[0].to))
	}
	return all
}
