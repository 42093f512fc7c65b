package anatomy

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/gorxe/gorxe/packet"
)

// Text lists the fields of each header, one to a line.
func Text(headers []Header) string {
	var s strings.Builder
	for _, h := range headers {
		fmt.Fprintf(&s, "%s: %s\n", h.Name, h.Title)
		if h.Text != "" {
			fmt.Fprintf(&s, "  %s\n", h.Text)
		}
		for _, f := range h.Fields {
			line := fmt.Sprintf("  %-16s %3d b  %-19s %s", f.Name, f.Width(), f.Value, f.Meaning)
			if f.Bits == "" {
				line = fmt.Sprintf("  %-23s %s", f.Name, f.Value)
			}
			s.WriteString(strings.TrimRight(line, " ") + "\n")
		}
	}
	return s.String()
}

// ExplainICRC shows the working of a whole packet's ICRC: the exact bytes that
// go in, and the order in which the result goes out.
func ExplainICRC(e packet.Envelope, roce []byte) string {
	if len(roce) < packet.BTHLen+packet.ICRCLen {
		return ""
	}
	var s strings.Builder
	part := func(name string, b []byte) {
		for row := range slices.Chunk(b, 16) {
			fmt.Fprintf(&s, "  %-14s % x\n", name, row)
			name = ""
		}
	}
	prefix := e.AppendICRCPrefix(nil, len(roce))
	icrcAt := len(roce) - packet.ICRCLen
	udpAt := len(prefix) - udp.size()
	maskedBTH := slices.Clone(roce[:packet.BTHLen])
	maskedBTH[packet.ICRCMaskedByte] = 0xff

	s.WriteString("The ICRC covers these bytes. Fields that may change on the way count as ones:\n" +
		"TOS or traffic class, flow label, TTL, both checksums, and byte 4 of the BTH.\n")
	part("leading ones", prefix[:8])
	part("IP header", prefix[8:udpAt])
	part("UDP header", prefix[udpAt:])
	part("BTH", maskedBTH)
	part("rest, with pad", roce[packet.BTHLen:icrcAt])
	sum := e.ICRC(roce)
	fmt.Fprintf(&s, "Their CRC-32, as in Ethernet and zlib (reflected, starting from ones, inverted\n"+
		"at the end), is 0x%08x. It travels least significant byte first.\n", sum)
	part("should end in", binary.LittleEndian.AppendUint32(nil, sum))
	part("ends in", roce[icrcAt:])
	return s.String()
}
