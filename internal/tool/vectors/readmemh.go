package vectors

import (
	"bytes"
	"fmt"
)

// Readmemh returns files for Verilog's $readmemh, by their names, and a header with their sizes.
func Readmemh(all []Vector) map[string][]byte {
	var frames, masked, icrcs bytes.Buffer
	var frameBytes, maskedBytes int
	for i, v := range all {
		comment := fmt.Sprintf("// %d: %s\n", i, v.Name)
		frameBytes += writeBeats(&frames, comment, v.Frame)
		maskedBytes += writeBeats(&masked, comment, v.Masked)
		fmt.Fprintf(&icrcs, "%x%08x %s", bit(v.Valid), v.ICRC, comment)
	}
	return map[string][]byte{
		"frames.hex": frames.Bytes(), "masked.hex": masked.Bytes(), "icrcs.hex": icrcs.Bytes(),
		"vectors.vh": fmt.Appendf(nil, `// The number of words in each file.
localparam FRAME_WORDS = %d;  // frames.hex: 9 bits, {last, byte}
localparam MASKED_WORDS = %d;  // masked.hex: likewise
localparam VECTORS = %d;  // icrcs.hex: 33 bits, {valid, ICRC}
`, frameBytes, maskedBytes, len(all)),
	}
}

// writeBeats writes a word for each byte, with a ninth bit that marks the last, and returns how many.
func writeBeats(w *bytes.Buffer, comment string, data []byte) int {
	const perLine = 16
	w.WriteString(comment)
	for i, b := range data {
		last, separator := i == len(data)-1, ' '
		if last || i%perLine == perLine-1 {
			separator = '\n'
		}
		fmt.Fprintf(w, "%x%02x%c", bit(last), b, separator)
	}
	return len(data)
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
