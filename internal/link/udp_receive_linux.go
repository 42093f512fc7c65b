package link

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/link/icrc"
	"github.com/gorxe/gorxe/packet"
)

// An inbox holds the buffers for one batch of received datagrams.
type inbox struct {
	messages
	buffers   [][]byte
	datagrams []Datagram
	first     int  // the socket to read first, so that a busy one starves no other
	idle      bool // the last call found nothing
}

func newInbox(gro bool) inbox {
	count, size := 32, icrc.MaxLen
	if gro {
		count = 8
		size = 1 << 16
	}
	in := inbox{messages: newMessages(count), datagrams: make([]Datagram, count)}
	slab := make([]byte, count*size)
	for i := range count {
		in.buffers = append(in.buffers, slab[i*size:(i+1)*size])
		in.prepareReceive(i, in.buffers[i])
	}
	return in
}

func (in *inbox) capacity() int { return len(in.buffers) * len(in.buffers[0]) }

func (in *inbox) receive(sockets []*socket) []Datagram {
	// After a lull a datagram usually comes alone, and looking for a second only delays it.
	filled, want := 0, len(in.buffers)
	if in.idle && len(sockets) == 1 {
		want = 1
	}
	in.first++
	for i := 0; i < len(sockets) && filled < want; i++ {
		s := sockets[(in.first+i)%len(sockets)]
		for range in.messages.receive(s.fd, filled, want) {
			in.describe(filled, s)
			in.prepareReceive(filled, in.buffers[filled])
			filled++
		}
	}
	in.idle = filled == 0
	return in.datagrams[:filled]
}

func (in *inbox) describe(i int, s *socket) {
	src, data := in.source(i), in.buffers[i][:in.headers[i].length]
	d := &in.datagrams[i]
	*d = Datagram{Envelope: packet.Envelope{Src: src.Addr(), Dst: s.addr, SrcPort: src.Port()}, Data: data, SegmentLen: len(data)}
	for controls := in.controls(i); len(controls) > 0; {
		switch level, kind, value := controls.next(); [2]int32{level, kind} {
		case [2]int32{unix.IPPROTO_UDP, unix.UDP_GRO}:
			d.SegmentLen = int(binary.NativeEndian.Uint32(value))
		case [2]int32{unix.IPPROTO_IP, unix.IP_TOS}:
			d.Envelope.TrafficClass = value[0]
		case [2]int32{unix.IPPROTO_IP, unix.IP_TTL}, [2]int32{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
			d.Envelope.HopLimit = uint8(binary.NativeEndian.Uint32(value))
		case [2]int32{unix.IPPROTO_IPV6, ipv6FlowInfo}:
			word := binary.BigEndian.Uint32(value)
			d.Envelope.TrafficClass = uint8(word >> 20)
			d.Envelope.FlowLabel = word & 0xfffff
		case [2]int32{unix.SOL_SOCKET, unix.SO_RXQ_OVFL}:
			d.Overflowed = s.newOverflows(binary.NativeEndian.Uint32(value))
		}
	}
}

// newOverflows takes the kernel's count of the socket's lost datagrams, and returns how many were lost since the last call.
func (s *socket) newOverflows(total uint32) int {
	news := max(0, int32(total-s.overflows))
	s.overflows += uint32(news)
	return int(news)
}

// takeOverflows asks at once for the count that SO_RXQ_OVFL gives only with the next datagram.
func takeOverflows(sockets []*socket) (lost int) {
	for _, s := range sockets {
		if total, ok := dropCount(s.fd); ok {
			lost += s.newOverflows(total)
		}
	}
	return lost
}
