package packet

import "fmt"

const mask24 = 1<<24 - 1

// A PSN is a 24-bit packet sequence number. It wraps, so order it with Sub, not <.
type PSN uint32

// MaxPSN is the last PSN before the wrap to 0.
const MaxPSN PSN = mask24

// Add returns the PSN n packets after p; n may be negative.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & mask24 }

// Sub returns how far p is ahead of q, in [-2^23, 2^23). Negative means behind.
func (p PSN) Sub(q PSN) int { return int(int32(p-q) << 8 >> 8) }

// An MSN is a 24-bit count of the messages that a responder has finished.
type MSN uint32

// Next returns the MSN after m.
func (m MSN) Next() MSN { return m.Add(1) }

// Add returns the MSN n messages after m.
func (m MSN) Add(n int) MSN { return (m + MSN(n)) & mask24 }

// A QPN is the 24-bit number of a queue pair.
type QPN uint32

// Queue pair numbers with a fixed meaning.
const (
	GSIQPN       QPN = 1      // carries connection management
	MulticastQPN QPN = mask24 // stands for every QP attached to a group
)

func (n QPN) String() string { return fmt.Sprintf("0x%06x", uint32(n)) }

// A Key names a memory region or window: an lkey in a work request's own buffers, an rkey on the wire.
type Key uint32

func (k Key) String() string { return fmt.Sprintf("0x%08x", uint32(k)) }

// A QKey admits datagrams to a UD queue pair.
type QKey uint32

// GSIQKey is the well-known Q_Key of QP1.
const GSIQKey QKey = 0x80010000

// A PKey names a partition. Its top bit is set for a full member.
type PKey uint16

// DefaultPKey is full membership of the default partition.
const DefaultPKey PKey = 0xffff

// Admits reports whether holders of k and other may talk: they share a
// partition, and at least one of them is a full member.
func (k PKey) Admits(other PKey) bool {
	const fullMember = 0x8000
	return k&^fullMember != 0 && (k^other)&^fullMember == 0 && (k|other)&fullMember != 0
}

// Count returns how many packets, and so how many PSNs, a message of length
// bytes takes at a path MTU. An empty message still takes one.
func Count(length uint32, mtu int) int {
	return max(1, int((uint64(length)+uint64(mtu)-1)/uint64(mtu)))
}

// PadLen returns how many bytes bring a payload up to a multiple of four.
func PadLen(payloadLen int) int { return -payloadLen & 3 }
