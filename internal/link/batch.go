package link

import (
	"encoding/binary"

	"github.com/gorxe/gorxe/packet"
)

// A Batch is packets on their way out. They lie end to end in one buffer, so a
// run of them can go to the kernel as one piece.
type Batch struct {
	Packets []Packet
	buf     []byte
	routes  []packet.Envelope
}

// A Packet is one member of a Batch.
type Packet struct {
	Route *packet.Envelope
	Data  []byte // from BTH to ICRC
	ID    uint16 // the IPv4 ID, once sealed
	GSO   bool   // its peer is known to take it as a segment of a GSO send
}

// Envelope returns the headers that the sealed packet will travel in.
func (p *Packet) Envelope() packet.Envelope {
	e := *p.Route
	e.ID = p.ID
	return e
}

// The last word of a BTH holds AckReq and the PSN.
const (
	psnOffset = 8
	ackReqBit = 0x80
)

// PSN returns the PSN in the packet's BTH.
func (p *Packet) PSN() packet.PSN {
	return packet.PSN(binary.BigEndian.Uint32(p.Data[psnOffset:])) & packet.MaxPSN
}

// NewBatch returns a batch with room for at most so many packets and bytes.
func NewBatch(packets, bytes int) *Batch {
	return &Batch{
		Packets: make([]Packet, 0, packets),
		buf:     make([]byte, 0, bytes),
		routes:  make([]packet.Envelope, 0, packets),
	}
}

// overhead is more than any packet needs beside its payload.
const overhead = 64

// Fits reports whether so many more packets fit, with so much payload among them.
func (b *Batch) Fits(packets, payloadLen int) bool {
	return len(b.Packets)+packets <= cap(b.Packets) && len(b.buf)+packets*overhead+payloadLen <= cap(b.buf)
}

// Room returns how many more packets with payloads of payloadLen bytes are sure to fit.
func (b *Batch) Room(payloadLen int) int {
	return min(cap(b.Packets)-len(b.Packets), (cap(b.buf)-len(b.buf))/(overhead+payloadLen))
}

// Add appends a packet with p's headers and the right padding, and returns the
// place for its payload. There must be Room.
func (b *Batch) Add(route *packet.Envelope, p *packet.Packet, payloadLen int) []byte {
	p.PadCount = uint8(packet.PadLen(payloadLen))
	start := p.Opcode.HeaderLen()
	end := start + payloadLen
	b.use(route)
	data := b.extend(end + int(p.PadCount) + packet.ICRCLen)
	p.PutHeaders(data)
	*(*[4]byte)(data[end:]) = [4]byte{} // the padding; the ICRC overwrites the rest
	return data[start:end]
}

// AddBytes appends a copy of a whole packet, from BTH to ICRC. There must be Room.
func (b *Batch) AddBytes(route *packet.Envelope, roce []byte) {
	b.use(route)
	copy(b.extend(len(roce)), roce)
}

// AddMiddle appends a packet that differs from the last one, a Middle, only in having the next PSN.
// It returns the place for its payload. There must be Room.
func (b *Batch) AddMiddle() []byte {
	last := &b.Packets[len(b.Packets)-1]
	data := b.extend(len(last.Data))
	copy(data[:psnOffset], last.Data[:psnOffset])
	binary.BigEndian.PutUint32(data[psnOffset:], uint32(last.PSN().Add(1)))
	return data[packet.BTHLen : len(data)-packet.ICRCLen]
}

// use makes route that of the next packets. Neighbours with equal routes share one copy, so comparing pointers finds runs.
func (b *Batch) use(route *packet.Envelope) {
	if last := len(b.routes) - 1; last < 0 || b.routes[last] != *route {
		b.routes = append(b.routes, *route)
	}
}

func (b *Batch) extend(n int) []byte {
	start := len(b.buf)
	b.buf = b.buf[:start+n]
	data := b.buf[start:]
	// Filling it in place spares a copy through the stack, which stalls the processor.
	b.Packets = append(b.Packets, Packet{})
	p := &b.Packets[len(b.Packets)-1]
	p.Route = &b.routes[len(b.routes)-1]
	p.Data = data
	return data
}

// RequestAck sets AckReq on the i-th packet, before the batch is sealed.
func (b *Batch) RequestAck(i int) {
	b.Packets[i].Data[psnOffset] |= ackReqBit
}

// AllowGSO sets GSO on the packets between from and to, before the batch is sealed.
func (b *Batch) AllowGSO(from, to int) {
	for i := from; i < to; i++ {
		b.Packets[i].GSO = true
	}
}

// Truncate takes back every packet after the first n.
func (b *Batch) Truncate(n int) {
	if n < len(b.Packets) {
		b.buf = b.buf[:cap(b.buf)-cap(b.Packets[n].Data)]
		b.Packets = b.Packets[:n]
	}
}

// Reset empties the batch.
func (b *Batch) Reset() {
	b.Packets = b.Packets[:0]
	b.buf = b.buf[:0]
	b.routes = b.routes[:0]
}
