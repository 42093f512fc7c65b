package capture

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A hexDump is frames pasted as text. They have no times.
type hexDump struct{ frames []Frame }

func (h *hexDump) next(f *Frame) error {
	if len(h.frames) == 0 {
		return io.EOF
	}
	f.Link = h.frames[0].Link
	f.Data = h.frames[0].Data
	h.frames = h.frames[1:]
	return nil
}

const expected = "give a pcap or pcapng file, or a hex dump of whole frames"

func newHexDump(in input) (format, error) {
	raw, err := io.ReadAll(io.LimitReader(in, MaxHexDump+1))
	if err != nil {
		return nil, cut(err)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw) // PowerShell writes UTF-16
	if err != nil {
		return nil, err
	}
	switch nul := bytes.IndexByte(bytes.TrimRight(text, "\x00"), 0); {
	case nul >= 0:
		return nil, fmt.Errorf("this is binary data but no capture, or text with a NUL on line %d; %s", 1+bytes.Count(text[:nul], []byte("\n")), expected)
	case len(raw) > MaxHexDump:
		return nil, fmt.Errorf("this is text, and a hex dump may be %d MiB at most; convert it with text2pcap", MaxHexDump>>20)
	}
	blobs, err := parseHex(string(text))
	if err != nil {
		return nil, err
	}
	if len(blobs) == 0 {
		return nil, errors.New("this is text with no hex dump in it; " + expected)
	}
	var dump hexDump
	recognised := false
	for _, blob := range blobs {
		link, _, ok := guessLink(blob)
		if !ok { // hexdump and od print 16-bit words, low byte last
			swapped := swapPairs(blob)
			link, _, ok = guessLink(swapped)
			if ok {
				blob = swapped
			}
		}
		recognised = recognised || ok
		dump.frames = append(dump.frames, Frame{Link: link, Data: blob})
	}
	if !recognised {
		return nil, errors.New("this hex dump does not start at an Ethernet or IP header; " +
			"paste whole frames, because the ICRC covers the IP and UDP headers too")
	}
	return &dump, nil
}

func swapPairs(b []byte) []byte {
	b = slices.Clone(b)
	for pair := range slices.Chunk(b, 2) {
		slices.Reverse(pair)
	}
	return b
}

// guessLink finds the header that b starts with, and the length of the frame
// as its IP header gives it. It guesses Ethernet when nothing fits.
func guessLink(b []byte) (link LinkType, length int, ok bool) {
	typeAt := 12
	for tags := 0; tags < 2 && len(b) >= typeAt+2 && (be.Uint16(b[typeAt:]) == etherVLAN || be.Uint16(b[typeAt:]) == etherQinQ); tags++ {
		typeAt += 4
	}
	for _, try := range []struct {
		link          LinkType
		typeAt, start int
	}{{LinkEthernet, typeAt, typeAt + 2}, {LinkCooked, 14, 16}, {LinkCooked2, 0, 20}} {
		if n := ipLength(after(b, try.start)); n > 0 {
			if etherType := be.Uint16(b[try.typeAt:]); etherType == etherIPv4 || etherType == etherIPv6 {
				return try.link, try.start + n, true
			}
		}
	}
	if n := ipLength(b); n > 0 {
		return LinkRaw, n, true
	}
	kind := (&Frame{Link: LinkEthernet, Data: b}).Unwrap().Kind
	return LinkEthernet, 14, kind == RoCEv1 || kind == Pause
}

// ipLength returns the length of the IP packet at the start of b, or 0 if there is none.
func ipLength(b []byte) int {
	carried := []byte{1, 6, protocolUDP, protocolGRE, 58} // with ICMP, TCP and ICMPv6
	switch {
	case len(b) >= 20 && b[0] == 0x45 && slices.Contains(carried, b[9]):
		return int(be.Uint16(b[2:]))
	case len(b) >= 40 && b[0]>>4 == 6 && slices.Contains(carried, b[6]):
		return 40 + int(be.Uint16(b[4:]))
	}
	return 0
}
