package peer

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// A Pattern gives each offset a byte, so that both ends know the data without
// exchanging it. The zero Pattern is "bytes".
type Pattern struct {
	words  bool
	repeat []byte
}

// Set accepts "bytes" (00 01 02 ... ff 00), "words" (32-bit little-endian 0, 1, 2 ...)
// or hexadecimal bytes to repeat.
func (p *Pattern) Set(text string) error {
	*p = Pattern{words: text == "words"}
	if text == "bytes" || p.words {
		return nil
	}
	var err error
	if p.repeat, err = hex.DecodeString(strings.TrimPrefix(text, "0x")); err != nil || len(p.repeat) == 0 {
		return errors.New("must be bytes, words, or hexadecimal bytes to repeat, such as 00 or deadbeef")
	}
	return nil
}

func (p *Pattern) String() string {
	switch {
	case p.words:
		return "words"
	case p.repeat != nil:
		return hex.EncodeToString(p.repeat)
	}
	return "bytes"
}

// Type names the value in a command's help.
func (*Pattern) Type() string { return "bytes|words|HEX" }

func (p *Pattern) at(offset int) byte {
	switch {
	case p.words:
		return byte(offset / 4 >> (offset % 4 * 8))
	case p.repeat != nil:
		return p.repeat[offset%len(p.repeat)]
	}
	return byte(offset)
}

// make returns the first length bytes.
func (p *Pattern) make(length int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = p.at(i)
	}
	return data
}

// mismatch describes how data differs from the pattern from offset on, or is empty if it does not.
func (p *Pattern) mismatch(data []byte, offset int) string {
	first, wrong := 0, 0
	for i, b := range data {
		if b != p.at(offset+i) {
			if wrong == 0 {
				first = i
			}
			wrong++
		}
	}
	if wrong == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d bytes differ; at offset %#x is %#02x, not %#02x", wrong, len(data), offset+first, data[first], p.at(offset+first))
}
