package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"time"
)

const (
	blockSection        = 0x0a0d0d0a
	blockInterface      = 1
	blockObsoletePacket = 2
	blockSimplePacket   = 3
	blockPacket         = 6

	byteOrderMagic       = 0x1a2b3c4d
	optionTimeResolution = 9
	optionTimeOffset     = 14
)

var errBlock = errors.New("a pcapng block is malformed; the file is damaged")

type pcapng struct {
	in         input
	order      binary.ByteOrder
	interfaces []pcapngInterface
}

type pcapngInterface struct {
	link           LinkType
	snaplen        uint32
	ticksPerSecond uint64
	offset         int64 // seconds
}

func (p *pcapng) next(f *Frame) error {
	for {
		kind, body, err := p.block()
		if err != nil {
			return err
		}
		switch kind {
		case blockSection:
			p.interfaces = p.interfaces[:0]
		case blockInterface:
			if err := p.addInterface(body); err != nil {
				return err
			}
		case blockPacket, blockObsoletePacket:
			return p.packet(kind, body, f)
		case blockSimplePacket:
			return p.simplePacket(body, f)
		}
	}
}

// block reads one block. It returns the body only for the kinds that matter.
func (p *pcapng) block() (kind uint32, body []byte, err error) {
	header, err := p.in.takeFirst(8)
	if err != nil {
		return 0, nil, err
	}
	head := [8]byte(header)
	if le.Uint32(head[:]) == blockSection { // a palindrome, so it reads the same in either order
		if err := p.readByteOrder(); err != nil {
			return 0, nil, err
		}
	}
	kind, length := p.order.Uint32(head[:]), p.order.Uint32(head[4:])
	if length < 12 || length%4 != 0 {
		return 0, nil, errBlock
	}
	wanted := kind == blockInterface || kind == blockPacket || kind == blockObsoletePacket || kind == blockSimplePacket
	limit := uint32(MaxBlock)
	if wanted {
		limit = 2 * MaxFrame // a frame and its options
	}
	if length > limit {
		return 0, nil, fmt.Errorf("a pcapng block claims to be %d bytes long and the limit is %d; the file is probably damaged", length, limit)
	}
	rest := int(length) - len(head)
	if !wanted {
		if _, err := p.in.Discard(rest - 4); err != nil {
			return 0, nil, cut(err)
		}
		rest = 4
	}
	if body, err = p.in.take(rest); err != nil {
		return 0, nil, err
	}
	if p.order.Uint32(body[rest-4:]) != length {
		return 0, nil, errBlock
	}
	return kind, body[:rest-4], nil
}

func (p *pcapng) readByteOrder() error {
	magic, err := p.in.Peek(4)
	switch {
	case err != nil:
		return cut(err)
	case le.Uint32(magic) == byteOrderMagic:
		p.order = le
	case be.Uint32(magic) == byteOrderMagic:
		p.order = be
	default:
		return errBlock
	}
	return nil
}

func (p *pcapng) addInterface(body []byte) error {
	if len(body) < 8 {
		return errBlock
	}
	if len(p.interfaces) == MaxInterfaces {
		return fmt.Errorf("the capture has more than %d interfaces, which is the limit", MaxInterfaces)
	}
	added := pcapngInterface{link: LinkType(p.order.Uint16(body)), snaplen: p.order.Uint32(body[4:]), ticksPerSecond: 1e6}
	for options := body[8:]; len(options) >= 4; {
		code, length := p.order.Uint16(options), int(p.order.Uint16(options[2:]))
		end := 4 + (length+3)&^3
		switch {
		case end > len(options):
			return errBlock
		case code == optionTimeResolution && length == 1:
			added.ticksPerSecond = ticksPerSecond(options[4])
			if added.ticksPerSecond == 0 {
				return errBlock
			}
		case code == optionTimeOffset && length == 8:
			added.offset = int64(p.order.Uint64(options[4:]))
		}
		options = options[end:]
	}
	p.interfaces = append(p.interfaces, added)
	return nil
}

// ticksPerSecond decodes a power of ten or, with the top bit set, of two. It
// returns 0 if one second would not fit a timestamp.
func ticksPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7f)
	}
	if resolution > 19 {
		return 0
	}
	ticks := uint64(1)
	for range resolution {
		ticks *= 10
	}
	return ticks
}

func (i *pcapngInterface) time(ticks uint64) time.Time {
	high, low := bits.Mul64(ticks%i.ticksPerSecond, 1e9)
	nanoseconds, _ := bits.Div64(high, low, i.ticksPerSecond)
	return time.Unix(int64(ticks/i.ticksPerSecond)+i.offset, int64(nanoseconds))
}

func (p *pcapng) packet(kind uint32, body []byte, f *Frame) error {
	const fixedLen = 20
	if len(body) < fixedLen {
		return errBlock
	}
	id, length := p.order.Uint32(body), p.order.Uint32(body[12:])
	if kind == blockObsoletePacket {
		id = uint32(p.order.Uint16(body))
	}
	if err := checkFrameLength(length); err != nil {
		return err
	}
	if id >= uint32(len(p.interfaces)) || int(length) > len(body)-fixedLen {
		return errBlock
	}
	from := &p.interfaces[id]
	f.Interface = id
	f.Link = from.link
	f.Data = body[fixedLen:][:length]
	f.Time = from.time(uint64(p.order.Uint32(body[4:]))<<32 | uint64(p.order.Uint32(body[8:])))
	return nil
}

// simplePacket reads the block that has no time; the frame keeps the one before's.
func (p *pcapng) simplePacket(body []byte, f *Frame) error {
	if len(body) < 4 || len(p.interfaces) == 0 {
		return errBlock
	}
	length := min(p.order.Uint32(body), uint32(len(body)-4))
	if snaplen := p.interfaces[0].snaplen; snaplen != 0 {
		length = min(length, snaplen)
	}
	f.Interface = 0
	f.Link = p.interfaces[0].link
	f.Data = body[4:][:length]
	return checkFrameLength(length)
}
