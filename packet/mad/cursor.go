package mad

import "net/netip"

// A cursor walks a message bit by bit, most significant first. It either reads
// or writes, so each message states its layout once, for both directions.
type cursor struct {
	wire    []byte // all zero before writing
	bit     int
	writing bool
}

// bits moves over a field of the given width. It stores v there if it is
// writing, and returns what the field holds.
func (c *cursor) bits(width int, v uint64) (held uint64) {
	for i := width - 1; i >= 0; i-- {
		b := &c.wire[c.bit/8]
		shift := 7 - c.bit%8
		if c.writing {
			*b |= byte(v>>i&1) << shift
		}
		held = held<<1 | uint64(*b>>shift&1)
		c.bit++
	}
	return held
}

func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *cursor, width int, v *T) {
	if held := c.bits(width, uint64(*v)); !c.writing {
		*v = T(held)
	}
}

// part moves over one piece of a field that is scattered through the message:
// the width bits of v from bit shift up.
func (c *cursor) part(width, shift int, v *uint32) {
	if held := c.bits(width, uint64(*v>>shift)); !c.writing {
		*v |= uint32(held) << shift
	}
}

func (c *cursor) flag(v *bool) {
	var bit uint64
	if *v {
		bit = 1
	}
	if held := c.bits(1, bit); !c.writing {
		*v = held == 1
	}
}

func (c *cursor) reserved(width int) { c.bit += width }

func (c *cursor) bytes(v []byte) {
	if wire := c.wire[c.bit/8:][:len(v)]; c.writing {
		copy(wire, v)
	} else {
		copy(v, wire)
	}
	c.bit += 8 * len(v)
}

// gid moves over a GID. In RoCEv2 that is an IPv6 address or a mapped IPv4 one;
// all zeros stand for no address.
func (c *cursor) gid(v *netip.Addr) {
	gid := v.As16()
	c.bytes(gid[:])
	if !c.writing && gid != [16]byte{} {
		*v = netip.AddrFrom16(gid).Unmap()
	}
}
