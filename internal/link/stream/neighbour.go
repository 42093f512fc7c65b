package stream

import (
	"bytes"
	"net"
	"net/netip"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

const (
	maxNeighbours = 1024
	maxHeld       = 4096 // frames
)

// neighbours is the table that ARP (RFC 826) and neighbour discovery (RFC 4861) fill.
// It has no timers: a frame that finds no address asks again, and RoCE's retries bring such frames.
type neighbours struct {
	fixed net.HardwareAddr // everyone's, if set
	known map[netip.Addr]net.HardwareAddr
	held  []heldFrame // in the order sent
}

type heldFrame struct {
	to    netip.Addr
	frame []byte
}

// forget drops the addresses, which the next simulator need not share.
func (n *neighbours) forget() { n.known = nil }

// sendTo fills in a frame's destination and emits it, or holds it until that is known.
func (n *ethernet) sendTo(to netip.Addr, frame []byte) {
	mac := n.known[to]
	switch {
	case to.IsMulticast():
		mac = groupMAC(to)
	case n.fixed != nil:
		mac = n.fixed
	}
	if mac != nil {
		copy(frame, mac)
		n.emit(frame)
		return
	}
	if len(n.held) < maxHeld {
		n.held = append(n.held, heldFrame{to, bytes.Clone(frame)})
	}
	n.ask(to)
}

// learn notes an address, and sends the frames that waited for it.
func (n *ethernet) learn(addr netip.Addr, mac net.HardwareAddr) {
	if len(mac) != macLen || isGroup(mac) || bytes.Equal(n.known[addr], mac) {
		return
	}
	if n.known == nil || len(n.known) >= maxNeighbours {
		n.known = map[netip.Addr]net.HardwareAddr{}
	}
	n.known[addr] = bytes.Clone(mac)
	n.held = slices.DeleteFunc(n.held, func(h heldFrame) bool {
		if h.to == addr {
			n.sendTo(addr, h.frame)
		}
		return h.to == addr
	})
}

func (n *ethernet) ask(addr netip.Addr) {
	own := n.sourceFor(addr)
	if addr.Is4() {
		n.sendARP(layers.ARPRequest, layers.EthernetBroadcast, own, addr, make(net.HardwareAddr, macLen))
		return
	}
	group := netip.AddrFrom16([16]byte(append([]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff}, tail(addr, 3)...)))
	n.sendICMPv6(layers.ICMPv6TypeNeighborSolicitation, groupMAC(group), own, group, &layers.ICMPv6NeighborSolicitation{
		TargetAddress: addr.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: n.mac}},
	})
}

func (n *ethernet) receiveARP(body []byte) {
	// An ARP packet for IPv4 over Ethernet starts so, and has 28 bytes.
	const start, length = "\x00\x01\x08\x00\x06\x04", 28
	var arp layers.ARP
	if len(body) < length || !bytes.HasPrefix(body, []byte(start)) || arp.DecodeFromBytes(body, gopacket.NilDecodeFeedback) != nil {
		return
	}
	sender, target := netip.AddrFrom4([4]byte(arp.SourceProtAddress)), netip.AddrFrom4([4]byte(arp.DstProtAddress))
	if arp.Operation == layers.ARPRequest && slices.Contains(n.addrs, target) {
		n.sendARP(layers.ARPReply, arp.SourceHwAddress, target, sender, arp.SourceHwAddress)
	}
	n.learn(sender, arp.SourceHwAddress)
}

func (n *ethernet) sendARP(operation uint16, to net.HardwareAddr, own, target netip.Addr, targetMAC net.HardwareAddr) {
	n.sendLayers(to, layers.EthernetTypeARP, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: n.mac, SourceProtAddress: own.AsSlice(), DstHwAddress: targetMAC, DstProtAddress: target.AsSlice(),
	})
}

// receiveICMPv6 takes a neighbour's MAC address from the frame, which has it whether or not an option repeats it.
func (n *ethernet) receiveICMPv6(from net.HardwareAddr, ip []byte) {
	const targetAt, targetEnd = ipv6Len + 8, ipv6Len + 24
	if len(ip) < targetEnd {
		return
	}
	sender, target := netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[targetAt:]))
	switch kind := ip[ipv6Len]; {
	case kind == layers.ICMPv6TypeNeighborAdvertisement:
		n.learn(target, from)
	case kind == layers.ICMPv6TypeNeighborSolicitation && slices.Contains(n.addrs, target):
		n.advertise(target, sender, from)
		n.learn(sender, from)
	}
}

func (n *ethernet) advertise(own, to netip.Addr, toMAC net.HardwareAddr) {
	const solicited, override = 0x40, 0x20
	flags := uint8(solicited | override)
	if to.IsUnspecified() { // the asker wants this address for itself
		to = netip.IPv6LinkLocalAllNodes()
		flags = override
		toMAC = groupMAC(to)
	}
	n.sendICMPv6(layers.ICMPv6TypeNeighborAdvertisement, toMAC, own, to, &layers.ICMPv6NeighborAdvertisement{
		Flags: flags, TargetAddress: own.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: n.mac}},
	})
}

func (n *ethernet) sendICMPv6(kind uint8, to net.HardwareAddr, src, dst netip.Addr, body gopacket.SerializableLayer) {
	const onLink = 255 // the hop limit that shows that no router passed it on
	ip := &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolICMPv6, HopLimit: onLink, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	if icmp.SetNetworkLayerForChecksum(ip) == nil {
		n.sendLayers(to, layers.EthernetTypeIPv6, ip, icmp, body)
	}
}

func (n *ethernet) sendLayers(to net.HardwareAddr, kind layers.EthernetType, rest ...gopacket.SerializableLayer) {
	frame := gopacket.NewSerializeBuffer()
	all := append([]gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: n.mac, DstMAC: to, EthernetType: kind}}, rest...)
	if gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...) == nil {
		n.emit(frame.Bytes())
	}
}
