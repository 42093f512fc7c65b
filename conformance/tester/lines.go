package tester

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineLen is in bytes, as UTF-8.
const maxLineLen = 1 << 16

// ReadLines reads at most limit bytes of text that a person has typed, in UTF-8 or in UTF-16
// with its byte order mark, and with whichever line ends the editor saved it.
func ReadLines(r io.Reader, limit int) ([]string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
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
		if strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d holds a NUL; save the file as UTF-8, or if it is UTF-16 with no byte order mark, "+
				"convert it with `iconv -f UTF-16LE -t UTF-8` (or `iconv -f UTF-16BE -t UTF-8`)", i+1)
		}
	}
	return lines, nil
}
