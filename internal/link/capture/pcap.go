package capture

import (
	"encoding/binary"
	"time"
)

const (
	pcapNanoseconds = 0xa1b23c4d
	pcapHeaderLen   = 24
	pcapRecordLen   = 16
)

type pcapVariant struct {
	tick      time.Duration
	recordLen int
}

// pcapVariants is keyed by the magic number.
var pcapVariants = map[uint32]pcapVariant{
	0xa1b2c3d4:      {time.Microsecond, pcapRecordLen},
	pcapNanoseconds: {time.Nanosecond, pcapRecordLen},
	0xa1b2cd34:      {time.Microsecond, pcapRecordLen + 8}, // "modified" pcap, from some routers
}

type pcap struct {
	pcapVariant
	in    input
	order binary.ByteOrder
	link  LinkType
}

func newPcap(in input, order binary.ByteOrder, variant pcapVariant) (format, error) {
	header, err := in.take(pcapHeaderLen)
	if err != nil {
		return nil, err
	}
	// The upper half of the link type describes the FCS, which lies past the IP packet anyway.
	return &pcap{variant, in, order, LinkType(order.Uint32(header[20:]))}, nil
}

func (p *pcap) next(f *Frame) error {
	record, err := p.in.takeFirst(p.recordLen)
	if err != nil {
		return err
	}
	f.Link = p.link
	f.Time = time.Unix(int64(p.order.Uint32(record)), int64(p.order.Uint32(record[4:]))*int64(p.tick))
	length := p.order.Uint32(record[8:])
	if err := checkFrameLength(length); err != nil {
		return err
	}
	f.Data, err = p.in.take(int(length))
	return err
}
