package capture

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	// offsetLine is a line of xxd, hexdump, od, tcpdump or Wireshark.
	offsetLine = regexp.MustCompile(`^(?:0[xX])?([[:xdigit:]]{2,16})(:?)(?:\s+(.*))?$`)
	comment    = regexp.MustCompile(`/\*.*?\*/|//.*|#.*|.*_len = .*`)
	// arrayStart is a brace or an assignment, with any declaration before it, or a list that opens its line.
	arrayStart = regexp.MustCompile(`[^{}]*\{|(?:^|;)[^{};+]*=|^\[`)
	// decoration is what surrounds the digits in source code.
	decoration = regexp.MustCompile(`^.*=|\bbyte(?:s|array)(?:\.fromhex)?|\bb["']|0[xX]|\\x|[\\"',;:()\[\]}+-]`)
	// columnGap ends the hex and starts the same bytes as characters.
	columnGap = regexp.MustCompile(`\s{3,}`)

	colour       = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)
	plainSpacing = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\u200b", "", "\ufeff", "", "\x1a", "", "\x00", "")
)

// parseHex returns the frames in a dump. Lines of prose are passed over.
func parseHex(text string) ([][]byte, error) {
	lines := strings.Split(plainSpacing.Replace(colour.ReplaceAllString(text, "")), "\n")
	numbered := false
	for i, line := range lines {
		lines[i] = strings.TrimSpace(strings.TrimLeft(line, "> \t")) // quoted in a mail
		numbered = numbered || startsNumberedFrame(lines[i])
	}
	if numbered {
		return parseNumbered(lines)
	}
	var frames [][]byte
	for _, a := range splitArrays(lines) {
		found, err := parseBare(a)
		if err != nil {
			return nil, err
		}
		frames = append(frames, found...)
	}
	return frames, nil
}

// An array is the lines of one array or string in source code, or of any other text.
type array struct {
	first int // index of its first line
	lines []string
}

// splitArrays cuts text wherever an array begins, so that each is read by itself.
func splitArrays(lines []string) []array {
	arrays := []array{{}}
	for i, line := range lines {
		for n, part := range arrayStart.Split(comment.ReplaceAllString(line, " "), -1) {
			if n > 0 {
				arrays = append(arrays, array{first: i})
			}
			last := &arrays[len(arrays)-1]
			last.lines = append(last.lines, part)
		}
	}
	return arrays
}

// startsNumberedFrame tells an offset of zero from data that happens to be zero:
// an offset has a colon, or another width than the groups after it.
func startsNumberedFrame(line string) bool {
	m := offsetLine.FindStringSubmatch(line)
	if m == nil || strings.Trim(m[1], "0") != "" {
		return false
	}
	groups := strings.Fields(m[3])
	return len(groups) > 1 && isHex(groups[0]) && (m[2] == ":" || len(groups[0]) != len(m[1]))
}

func parseNumbered(lines []string) (frames [][]byte, err error) {
	var frame, previous []byte
	repeat, base, total := false, 16, 0
	for i, line := range lines {
		m := offsetLine.FindStringSubmatch(line)
		switch {
		case line == "*": // stands for more lines like the one before
			repeat = len(previous) > 0
			continue
		case startsNumberedFrame(line):
			frames = append(frames, nil)
			frame = nil
			repeat = false
		case m == nil || frames == nil:
			continue
		}
		data := leadingHex(m[3])
		if len(data) == 0 && !repeat {
			continue
		}
		for _, try := range []int{base, 8, 10} { // od counts in octal or decimal, with seven digits
			if n, err := strconv.ParseUint(m[1], try, 31); err == nil && int(n) == len(frame) && len(m[1]) == 7 {
				base = try
				break
			}
		}
		n, err := strconv.ParseUint(m[1], base, 31)
		offset := int(n)
		total += max(0, offset-len(frame)) + len(data)
		if err != nil || offset > MaxFrame || total > MaxHexDump {
			return nil, fmt.Errorf("line %d: offset %s is past the limit of %d bytes for a frame, or %d MiB in all", i+1, m[1], MaxFrame, MaxHexDump>>20)
		}
		for repeat && len(frame) < offset {
			frame = append(frame, previous...)
		}
		if offset > len(frame) || offset > 0 && offset <= len(frame)-len(previous) {
			return nil, fmt.Errorf("line %d: offset %s does not follow the %d bytes before it; a line is missing, repeated or mistyped", i+1, m[1], len(frame))
		}
		// Cutting to the offset drops characters of the line before that looked like hex.
		frame = append(frame[:offset], data...)
		previous = data
		repeat = false
		frames[len(frames)-1] = frame
	}
	return frames, nil
}

// leadingHex decodes groups of digits up to the first thing that is not one.
func leadingHex(s string) (data []byte) {
	groups := strings.Fields(strings.ReplaceAll(columnGap.Split(s, 2)[0], "-", " "))
	for _, group := range groups {
		b, err := hex.DecodeString(group)
		if err != nil || len(group) > len(groups[0]) {
			break
		}
		data = append(data, b...)
	}
	return data
}

// parseBare reads digits with no offsets. A line starts a new frame if a header
// begins there, and the frame before is complete, is set apart by another line,
// or has one long line to itself, as frames cut by a snaplen may.
func parseBare(a array) (frames [][]byte, err error) {
	type lineStart struct {
		at    int
		apart bool
	}
	var digits []byte
	var starts []lineStart
	apart, prose := true, true
	for i, line := range a.lines {
		found := bareDigits(line)
		switch {
		case found == "":
			apart = true
		case prose && len(found) < 12: // "Ed" or "2024" among words starts no frame
		case isHex(found):
			if len(digits)%2 == 0 {
				starts = append(starts, lineStart{len(digits) / 2, apart})
			}
			digits = append(digits, found...)
			apart = false
			prose = false
		case len(found) >= 16 && len(strings.Map(dropHex, found)) <= 2:
			return nil, fmt.Errorf("line %d: %q is not hexadecimal; correct it", a.first+i+1, strings.Map(dropHex, found))
		default:
			apart = true
			prose = true
		}
	}
	data, err := hex.DecodeString(string(digits))
	if err != nil {
		return nil, fmt.Errorf("this text has an odd number of hex digits; look for a lost digit, or %s", expected)
	}
	if len(data) < 14 { // shorter than any header, so only a number in the text
		return nil, nil
	}
	begin := 0
	link, length, _ := guessLink(data)
	for i, start := range starts[1:] {
		const longLine = 40 // bytes; tools that wrap a frame put fewer on a line
		apart := start.apart || starts[i].at == begin && start.at-begin >= longLine
		if next, n, ok := guessLink(data[start.at:]); ok && (apart && next == link || start.at-begin >= length) {
			frames = append(frames, data[begin:start.at])
			begin = start.at
			length = n
		}
	}
	return append(frames, data[begin:]), nil
}

// shortByte is a byte written without its leading zero, as Go and Python print it.
var shortByte = regexp.MustCompile(`\b0[xX]([[:xdigit:]])\b`)

func bareDigits(line string) string {
	line = decoration.ReplaceAllString(shortByte.ReplaceAllString(line, "0$1"), " ")
	return strings.Join(strings.Fields(line), "")
}

func isHex(s string) bool { return s != "" && strings.Map(dropHex, s) == "" }

func dropHex(r rune) rune {
	if strings.ContainsRune("0123456789abcdefABCDEF", r) {
		return -1
	}
	return r
}
