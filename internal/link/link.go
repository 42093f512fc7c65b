// Package link moves batches of RoCEv2 packets to and from the network.
package link

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
)

// Errors from opening a link or checking a path.
var (
	ErrUnsupported = errs.Also(errors.New("not supported"), errors.ErrUnsupported)
	ErrAddrInUse   = errs.ErrAddrInUse
	ErrUnreachable = errs.ErrUnreachable
)

// A Link is a device's attachment to a network. Receive, Join, Leave and Close
// must not run at the same time as each other, nor Close with a Sender.
type Link interface {
	Info() Info
	// NewSender returns a Sender for one goroutine at a time. Several may work at once.
	NewSender() Sender
	// Receive returns what has arrived, without blocking. The result is valid until the next call.
	Receive() []Datagram
	// Wait blocks until Receive may have something, Interrupt is called, or
	// the deadline, if not zero, passes. Only one goroutine may wait.
	Wait(deadline time.Time)
	// Interrupt ends the current Wait, or else the next one.
	Interrupt()
	// PathMTU returns the largest IP packet that can go from src to dst, or ErrUnreachable.
	PathMTU(src, dst netip.Addr) (int, error)
	// Join starts to receive a multicast group, and Leave stops.
	Join(group netip.Addr) error
	Leave(group netip.Addr) error
	Close() error
}

// A Sender transmits batches.
type Sender interface {
	// Seal settles the source port and IPv4 ID that each packet will have on
	// the wire, and writes its ICRC. It comes last: the batch must not be
	// reordered or thinned afterwards.
	Seal(*Batch)
	// Send transmits a sealed batch. It returns how many packets the host
	// refused, and why it refused the last of them.
	Send(*Batch) (failed int, err error)
}

// Info describes an open link.
type Info struct {
	Addrs      []netip.Addr
	MTU        int  // of the narrowest interface behind Addrs
	Buffer     int  // bytes of receive buffer, as the kernel accounts them
	Offload    bool // GSO and GRO are in use
	SeesHeader bool // a received Envelope has its true IPv4 ID and flags
	// MaxReceive is the most bytes that one call to Receive can return.
	MaxReceive int
	// Stream is nil unless the link leads to one other end, such as a simulator, and not to the host's network.
	Stream Stream
	// Sockets is nil unless the link uses the host's sockets.
	Sockets Sockets
}

// OffloadTo is Sockets.OffloadTo for any link.
func (i *Info) OffloadTo(src, dst netip.Addr) Offload {
	if i.Sockets == nil {
		return OffloadNever
	}
	return i.Sockets.OffloadTo(src, dst)
}

// Sockets answers what only a link on the host's network can.
type Sockets interface {
	// OffloadTo says when the link uses GSO from src to dst, once PathMTU has been asked about them.
	OffloadTo(src, dst netip.Addr) Offload
	// TakeOverflows returns how many datagrams a full buffer has lost, beyond those already counted in
	// Datagram.Overflowed.
	// It must not run at the same time as Receive.
	TakeOverflows() int
	// TakeMisdirected returns the senders of some of the datagrams that have come to the link's source port, in place of 4791.
	TakeMisdirected() []netip.Addr
}

// A Stream is the connection of a stream link. Its one other end may not be there.
type Stream interface {
	// Await returns once the other end has connected.
	Await(context.Context) error
	// Trouble says what has kept packets from passing, or else nothing.
	Trouble() string
}

// A Datagram is one packet, or several of one flow that GRO has joined.
type Datagram struct {
	Envelope packet.Envelope
	Data     []byte
	// SegmentLen is the length of each packet in Data; the last may be shorter.
	SegmentLen int
	// Overflowed counts the datagrams that a full socket buffer lost just before this one.
	Overflowed int
}

// NextPacket removes the first packet from Data and returns it.
func (d *Datagram) NextPacket() []byte {
	n := min(d.SegmentLen, len(d.Data))
	first := d.Data[:n:n]
	d.Data = d.Data[n:]
	return first
}

// A Kind names a way to reach the network.
type Kind string

// The kinds of link.
const (
	UDP Kind = "udp" // ordinary sockets
	Raw Kind = "raw" // whole IP packets; needs CAP_NET_RAW
)

// Offload says when a link joins packets into one GSO send.
type Offload uint8

// The choices.
const (
	OffloadWhereSafe Offload = iota // on this host, over IPv6, and for a Packet that allows it
	OffloadAlways
	OffloadNever // one packet per datagram and a zero UDP checksum, as NICs send; GRO is off too
)

// Config says what link to open.
type Config struct {
	Kind    Kind // UDP if empty
	Addrs   []netip.Addr
	Mark    Mark // the raw and stream links stand in for a NIC, and carry none
	Offload Offload
	Buffer  int // socket buffer to ask for, in bytes; DefaultBuffer if 0
}

// DefaultBuffer is the socket buffer that a link asks for. The host may grant less.
const DefaultBuffer = 4 << 20

// DefaultHopLimit stands in for a hop limit of 0.
const DefaultHopLimit = 64

// Overhead returns the most that IP, UDP and RoCE headers add to a payload on its way to dst.
func Overhead(dst netip.Addr) int {
	const ipv4, ipv6, udp = 20, 40, 8
	roce := packet.MaxLen - packet.MaxPayloadLen
	if dst.Is4() {
		return ipv4 + udp + roce
	}
	return ipv6 + udp + roce
}
