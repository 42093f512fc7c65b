package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// maxLineLen is in bytes, as UTF-8.
const maxLineLen = 1 << 16

// readLines reads at most limit bytes of text that a person has typed, in whichever
// encoding and with whichever line ends the editor saved it.
func readLines(r io.Reader, limit int) ([]string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	// A byte order mark may be anywhere in files that were joined, and DOS ends one with ^Z.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "").Replace(strings.TrimSuffix(text, "\x1a"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if len(line) > maxLineLen {
			return nil, fmt.Errorf("line %d is longer than %d bytes", i+1, maxLineLen)
		}
	}
	return lines, nil
}

// decodeText knows UTF-16 by its mark, or by the zero in a first character that is ASCII.
func decodeText(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return "", errors.New("line 1 is in UTF-32; save the file as UTF-8")
	case len(data) < 2:
		return string(data), nil
	case bytes.HasPrefix(data, []byte("\xff\xfe")) || data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte("\xfe\xff")) || data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	default:
		return string(data), nil
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	text := string(utf16.Decode(units))
	if len(data)%2 != 0 {
		return "", fmt.Errorf("line %d ends in half a character of UTF-16; save the file as UTF-8", strings.Count(text, "\n")+1)
	}
	return text, nil
}
