package capture

import (
	"errors"
	"slices"
	"time"
)

// ERF is the record format of Endace's capture cards and of ibdump. Records
// make a file of their own, or the frames of a pcap with link type 197.
//
//	bytes 0-7    time: seconds in 32.32 fixed point, little-endian
//	byte  8      type; its top bit announces an extension header
//	byte  9      flags; the low two bits are the card's port
//	bytes 10-11  the record's length, with this header
//	bytes 12-15  a loss counter or colour, and the length on the wire
const (
	erfHeaderLen    = 16
	erfExtensionLen = 8
	erfMore         = 0x80 // in the type, and in each extension header's first byte

	erfIPv4     = 22
	erfIPv6     = 23
	erfMetadata = 27
	erfPadding  = 48
)

var (
	erfEthernet   = []byte{2, 11, 16, 20} // plain, and three kinds with a colour
	erfInfiniBand = []byte{21, 25}
	erfKnown      = slices.Concat(erfEthernet, erfInfiniBand, []byte{erfIPv4, erfIPv6, erfMetadata, erfPadding})
)

func erfType(header []byte) byte { return header[8] &^ erfMore }
func erfLen(header []byte) int   { return int(be.Uint16(header[10:])) }

func (c *Contents) erf(record []byte) {
	if len(record) < erfHeaderLen {
		return
	}
	c.mix([]byte{record[9] & 3})
	rest := record[erfHeaderLen:]
	for more := record[8]&erfMore != 0; more && len(rest) > 0; rest = after(rest, erfExtensionLen) {
		more = rest[0]&erfMore != 0
	}
	switch kind := erfType(record); {
	case slices.Contains(erfEthernet, kind):
		c.ethernet(after(rest, 2)) // two bytes align the IP header
	case kind == erfIPv4, kind == erfIPv6:
		c.ip(rest)
	case slices.Contains(erfInfiniBand, kind):
		c.Kind = InfiniBand
	case kind != erfMetadata && kind != erfPadding:
		c.Kind = UnknownLink
	}
}

// startsERF recognises a file of records. It has no magic number, so its first
// record must be plausible, and lead exactly to another or to the end.
func startsERF(in input) bool {
	plausible := func(header []byte) bool {
		return slices.Contains(erfKnown, erfType(header)) && erfLen(header) >= erfHeaderLen
	}
	header, err := in.Peek(erfHeaderLen)
	if err != nil || !plausible(header) {
		return false
	}
	// In text, the type for padding is "0" and that for metadata is escape. Neither has lost any packets.
	if kind := erfType(header); (kind == erfPadding || kind == erfMetadata) && be.Uint16(header[12:]) != 0 {
		return false
	}
	first := erfLen(header)
	both, err := in.Peek(first + erfHeaderLen)
	return len(both) == first || err == nil && plausible(both[first:])
}

type erfFile struct{ in input }

func (e erfFile) next(f *Frame) error {
	for {
		if _, err := e.in.takeFirst(0); err != nil {
			return err
		}
		header, err := e.in.Peek(erfHeaderLen)
		if err != nil {
			return cut(err)
		}
		if erfLen(header) < erfHeaderLen {
			return errors.New("an ERF record is shorter than its header; the file is damaged")
		}
		record, err := e.in.take(erfLen(header))
		if err != nil {
			return err
		}
		if erfType(record) == erfPadding { // Wireshark gives it no number
			continue
		}
		fraction := uint64(le.Uint32(record))
		f.Time = time.Unix(int64(le.Uint32(record[4:])), int64((fraction*1e9+1<<31)>>32))
		f.Link = linkERF
		f.Data = record
		return nil
	}
}
