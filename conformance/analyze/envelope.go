package analyze

import (
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/packet"
)

// The ICRC does not cover all that can be wrong with the IP and UDP headers.

const udpLen = 8

// ipFaults are what is wrong with the headers of a datagram.
type ipFaults struct {
	excess       int // how much longer the IP header says it is than the UDP header
	badChecksum  bool
	zeroChecksum bool
}

// checkIP takes a packet that ParseEnvelope accepted, and also returns the length of its UDP payload.
func checkIP(ip []byte) (faults ipFaults, length int) {
	field, counted := int(be.Uint16(ip[4:])), udpLen
	if ip[0]>>4 == 4 {
		field = int(be.Uint16(ip[2:]))
		counted = 20 + udpLen
		sum := 0
		for i := 0; i < 20; i += 2 {
			sum += int(be.Uint16(ip[i:]))
		}
		faults.badChecksum = sum%0xffff != 0
		faults.zeroChecksum = be.Uint16(ip[10:]) == 0
	}
	length = int(be.Uint16(udpOf(ip)[4:])) - udpLen
	if field == 0 { // left for the NIC to fill in, and the checksum with it
		return ipFaults{}, length
	}
	faults.excess = field - counted - length
	return faults, length
}

func udpOf(ip []byte) []byte {
	if ip[0]>>4 == 6 {
		return ip[40:]
	}
	return ip[20:]
}

// An occurrence counts something that is reported once, at the end.
type occurrence struct {
	count int
	first moment
}

func (o *occurrence) add(at moment) {
	if o.count == 0 {
		o.first = at
	}
	o.count++
}

func (a *analysis) noteIPFaults(p *seen, faults ipFaults) {
	switch {
	case faults.excess != 0:
		a.remark(Violation, p, topicFormat, "the IP header's length leaves %d bytes from BTH to ICRC, but the UDP header's leaves %d", p.length+faults.excess, p.length)
	case !faults.badChecksum, p.icrc == icrcBad:
	case faults.zeroChecksum:
		p.flow.noChecksum.add(p.moment)
		a.annotate(Warning, p, "its IPv4 header checksum is zero")
	default:
		a.remark(Violation, p, topicFormat, "%v: the packet with PSN %d has a wrong IPv4 header checksum; the ICRC leaves that out, but hosts, NICs and routers drop such a packet",
			keyOf(p), p.PSN)
	}
}

// concludeEnvelopes judges the faults that may have come from the capture and not from the sender.
func (a *analysis) concludeEnvelopes(f *flow) {
	if o := f.noChecksum; o.count > 0 && f.gotThrough() && o.count == f.packets {
		a.find(Info, f, o.first, topicSummary, "%v: the IPv4 header checksum is zero, and the receiver took the packets, so a NIC probably fills it in past the capture point", f)
	} else if o.count > 0 {
		a.find(Violation, f, o.first, topicSummary, "%v: the IPv4 header checksum is zero in %s; hosts, NICs and routers drop such packets", f, spelling.Count(o.count, "packet"))
	}
	o := f.otherPort
	if o.count == 0 {
		return
	}
	const fits = "%v: the ICRC is right for UDP source port %d in %s, but the capture shows port %d; "
	if o.count == f.packets-f.icrcUnchecked && f.gotThrough() {
		a.find(Warning, f, o.first, topicSummary, fits+"the receiver took them, so the port was rewritten on the way to the capture",
			f, f.icrcPort, spelling.Count(o.count, "packet"), f.port)
		return
	}
	a.find(Violation, f, o.first, topicSummary, fits+"NAT or the capture's path rewrote the port, or the sender sums another than it sends",
		f, f.icrcPort, spelling.Count(o.count, "packet"), f.port)
	f.violations += o.count - 1
	f.icrcBad += o.count
}

// gotThrough reports whether the other end evidently accepts the flow's packets.
func (f *flow) gotThrough() bool {
	if f.requests.progress.happened() {
		return true
	}
	if f.peer == nil || !f.answers {
		return false
	}
	// A requester that gets no answers does little but repeat itself.
	s := &f.peer.requests
	return s.progress.happened() && 2*s.retransmits < f.peer.packets
}

// A misdirection is RoCEv2 from one host to another, at a UDP port where no device listens.
type misdirection struct {
	occurrence
	hosts
	port    uint16
	swapped bool // the port is the one that the receiver's own packets came from
}

const maxMisdirections = 16

// otherUDP looks for RoCEv2 in a datagram to another port than 4791.
func (a *analysis) otherUDP(ip []byte) {
	udp := udpOf(ip)
	port, bth := be.Uint16(udp[2:]), udp[udpLen:]
	if len(bth) < packet.BTHLen || bth[1]&0x0f != 0 || packet.Opcode(bth[0]).Operation() == packet.OpUnknown || be.Uint16(udp[4:])%4 != 0 {
		return
	}
	a.scratch = append(a.scratch[:0], ip...)
	be.PutUint16(udpOf(a.scratch)[2:], packet.Port)
	e, roce, err := packet.ParseEnvelope(a.scratch)
	if !e.Src.IsValid() || !a.wantsAddresses(e) {
		return
	}
	between := hosts{e.Src, e.Dst}
	swapped := a.flows.waiting.has(shelf{between.reversed(), byPort, uint32(port)})
	proven := err == nil && len(roce) >= packet.BTHLen+packet.ICRCLen && (e.Verify(roce) || verifyToPort(&e, roce, port))
	answers := swapped && packet.Opcode(bth[0]).IsResponse()
	if !proven && !answers {
		return
	}
	i := slices.IndexFunc(a.misdirected, func(m *misdirection) bool { return m.hosts == between })
	if i < 0 && len(a.misdirected) < maxMisdirections {
		i = len(a.misdirected)
		a.misdirected = append(a.misdirected, &misdirection{hosts: between, port: port, swapped: swapped})
	}
	if i >= 0 {
		a.misdirected[i].add(a.moment())
	}
}

// verifyToPort checks an ICRC that covers another destination port.
func verifyToPort(e *packet.Envelope, roce []byte, port uint16) bool {
	masked := coveredBy(e, roce).masked
	be.PutUint16(masked[len(masked)+packet.ICRCLen-len(roce)-udpLen+2:], port)
	return crc32.ChecksumIEEE(masked) == le.Uint32(roce[len(roce)-packet.ICRCLen:])
}

func (a *analysis) reportMisdirected() {
	for _, m := range a.misdirected {
		port := "where no device listens"
		if m.swapped {
			port = "the source port of the requests, where no device listens"
		}
		a.aboutCapture(Warning, m.first, "%v sent %s to UDP port %d at %v, %s; answers too must go to port 4791",
			m.src, spelling.Count(m.count, "RoCEv2 packet"), m.port, m.dst, port)
	}
}

func (a *analysis) misdirects(src, dst netip.Addr) bool {
	return slices.ContainsFunc(a.misdirected, func(m *misdirection) bool { return m.hosts == hosts{src, dst} })
}
