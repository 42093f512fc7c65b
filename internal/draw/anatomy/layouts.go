package anatomy

import (
	"fmt"
	"math/big"
	"net/netip"

	"github.com/gorxe/gorxe/packet"
)

func decimal(n *big.Int) string  { return n.String() }
func hex(n *big.Int) string      { return fmt.Sprintf("%#x", n) }
func qpn(n *big.Int) string      { return packet.QPN(n.Uint64()).String() }
func key(n *big.Int) string      { return packet.Key(n.Uint64()).String() }
func opcode(n *big.Int) string   { return packet.Opcode(n.Uint64()).String() }
func syndrome(n *big.Int) string { return packet.Syndrome(n.Uint64()).String() }
func wire(n *big.Int) string     { return fmt.Sprintf("% x", n.FillBytes(make([]byte, 4))) }

func address(size int) func(*big.Int) string {
	return func(n *big.Int) string {
		addr, _ := netip.AddrFromSlice(n.FillBytes(make([]byte, size)))
		return addr.String()
	}
}

var (
	dscp = fieldLayout{"DSCP", 6, decimal, "picks the switch queue, and so the PFC priority"}
	ecn  = fieldLayout{"ECN", 2, decimal, "3 if a switch met congestion"}

	ipv4 = layout{"IPv4", "the network header", []fieldLayout{
		{"Version", 4, decimal, ""},
		{"IHL", 4, decimal, "always 5 words: no options"},
		dscp, ecn,
		{"Length", 16, decimal, ""},
		{"ID", 16, hex, "covered by the ICRC, though a socket hides it"},
		{"Flags", 3, decimal, "2 is \"don't fragment\""},
		{"Fragment", 13, decimal, ""},
		{"TTL", 8, decimal, ""},
		{"Protocol", 8, decimal, "17 is UDP"},
		{"Checksum", 16, nil, ""},
		{"Source", 32, address(4), "the sender's GID"},
		{"Destination", 32, address(4), "the receiver's GID"},
	}}
	ipv6 = layout{"IPv6", "the network header", []fieldLayout{
		{"Version", 4, decimal, ""},
		dscp, ecn,
		{"Flow label", 20, hex, ""},
		{"Length", 16, decimal, ""},
		{"Next header", 8, decimal, "17 is UDP"},
		{"Hop limit", 8, decimal, ""},
		{"Source", 128, address(16), "the sender's GID"},
		{"Destination", 128, address(16), "the receiver's GID"},
	}}
	udp = layout{"UDP", "what makes it RoCE version 2", []fieldLayout{
		{"Source port", 16, decimal, "only spreads QPs over paths; no reply goes to it"},
		{"Destination port", 16, decimal, "always 4791"},
		{"Length", 16, decimal, ""},
		{"Checksum", 16, nil, "usually zero, since the ICRC does the job"},
	}}
	bth = layout{"BTH", "Base Transport Header", []fieldLayout{
		{"Opcode", 8, opcode, "transport, operation and place in the message"},
		{"S", 1, decimal, "solicited: wake the receiver"},
		{"M", 1, decimal, "path migration state"},
		{"Pad", 2, decimal, "bytes added to reach a multiple of four"},
		{"Version", 4, decimal, ""},
		{"P_Key", 16, hex, "the partition; 0xffff is the default"},
		{"F", 1, decimal, "forward congestion notice"},
		{"B", 1, decimal, "backward congestion notice"},
		{"Reserved", 6, decimal, ""},
		{"Destination QP", 24, qpn, "the receiving queue pair"},
		{"A", 1, decimal, "AckReq: acknowledge this packet"},
		{"Reserved", 7, decimal, ""},
		{"PSN", 24, decimal, "packet sequence number"},
	}}
	icrc = layout{"ICRC", "invariant CRC", []fieldLayout{
		{"ICRC", 32, wire, "CRC-32 of all that no router changes"},
	}}

	remoteAddress = fieldLayout{"Address", 64, hex, "in the responder's memory"}
	remoteKey     = fieldLayout{"R_Key", 32, key, "the responder's permission to use it"}
)

// extensions is in wire order.
var extensions = []struct {
	part packet.Parts
	layout
}{
	{packet.HasDETH, layout{"DETH", "Datagram Extended Transport Header", []fieldLayout{
		{"Q_Key", 32, hex, "must equal the receiving QP's"},
		{"Reserved", 8, decimal, ""},
		{"Source QP", 24, qpn, "where to send a reply"},
	}}},
	{packet.HasFETH, layout{"FETH", "Flush Extended Transport Header", []fieldLayout{
		{"Reserved", 26, decimal, ""},
		{"Sel", 2, decimal, "0 flushes the range, 1 the whole region"},
		{"Place", 4, decimal, "1 is global visibility, 2 persistence"},
	}}},
	{packet.HasRETH, layout{"RETH", "RDMA Extended Transport Header", []fieldLayout{
		remoteAddress, remoteKey,
		{"Length", 32, decimal, "of the whole message, in bytes"},
	}}},
	{packet.HasAtomicETH, layout{"AtomicETH", "Atomic Extended Transport Header", []fieldLayout{
		remoteAddress, remoteKey,
		{"Swap or add", 64, decimal, "the value to store, or to add"},
		{"Compare", 64, decimal, "swap only if memory holds this"},
	}}},
	{packet.HasAETH, layout{"AETH", "ACK Extended Transport Header", []fieldLayout{
		{"Syndrome", 8, syndrome, "ACK, RNR NAK with its wait, or NAK with its reason"},
		{"MSN", 24, decimal, "messages that the responder has finished"},
	}}},
	{packet.HasAtomicAckETH, layout{"AtomicAckETH", "the result of an atomic", []fieldLayout{
		{"Original", 64, decimal, "what memory held before"},
	}}},
	{packet.HasImmDt, layout{"ImmDt", "immediate data", []fieldLayout{
		{"Value", 32, hex, "delivered in the receiver's completion"},
	}}},
	{packet.HasIETH, layout{"IETH", "Invalidate Extended Transport Header", []fieldLayout{
		{"R_Key", 32, key, "for the receiver to revoke"},
	}}},
	{packet.HasCNP, layout{"CNP", "congestion notification", []fieldLayout{
		{"Reserved", 128, decimal, "its arrival is the whole message: slow down"},
	}}},
}
