package capture

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

func readAll(file []byte) (frames []Frame, err error) {
	r, err := NewReader(bytes.NewReader(file))
	for err == nil {
		var f *Frame
		if f, err = r.Next(); err == nil {
			frames = append(frames, *f)
			frames[len(frames)-1].Data = slices.Clone(f.Data)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return frames, err
}

// samples are the same two frames, as real tools save and print them.
func samples(t testing.TB) map[string][]byte {
	names, err := filepath.Glob("testdata/two.*")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	files := map[string][]byte{}
	for _, name := range names {
		files[filepath.Base(name)], err = os.ReadFile(name)
		require.NoError(t, err)
	}
	return files
}

func requireSamePackets(t *testing.T, want []Frame, file []byte, name string) {
	t.Helper()
	got, err := readAll(file)
	require.NoError(t, err, name)
	require.Len(t, got, len(want), name)
	for i := range want {
		require.Equal(t, RoCEv2, got[i].Unwrap().Kind, name)
		require.Equal(t, want[i].Unwrap().Data, got[i].Unwrap().Data, name)
	}
}

func TestEveryToolsOutputReadsTheSame(t *testing.T) {
	files := samples(t)
	want, err := readAll(files["two.pcap"])
	require.NoError(t, err)
	require.Len(t, want, 2)
	for name, file := range files {
		requireSamePackets(t, want, file, name)
		if !strings.HasSuffix(name, ".txt") {
			continue
		}
		text := string(file)
		wide := []byte("\xff\xfe")
		for _, unit := range utf16.Encode([]rune(text)) {
			wide = le.AppendUint16(wide, unit)
		}
		for how, pasted := range map[string]string{
			"from Windows": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
			"as UTF-16":    string(wide),
			"in a mail":    "Hi,\n\nI see this on port 4791:\n\n> " + strings.ReplaceAll(text, "\n", "\n> ") + "\nThanks,\nEd\n",
			"in colour":    "\x1b[1;32m" + strings.ReplaceAll(text, " ", "\x1b[0m "),
			"in Markdown":  "```\n" + text + "```\n",
			"from a page":  strings.ReplaceAll(strings.ReplaceAll(text, " ", "\u00a0"), "\n", "\n\n"),
		} {
			requireSamePackets(t, want, []byte(pasted), name+" "+how)
		}
	}
}

func TestSourceCodeIsAHexDump(t *testing.T) {
	want, err := readAll(samples(t)["two.pcap"])
	require.NoError(t, err)
	data := want[0].Data
	for _, text := range []string{
		fmt.Sprintf("frame := %#v", data),
		fmt.Sprintf("frame = b'\\x%s'", strings.ReplaceAll(fmt.Sprintf("% x", data), " ", `\x`)),
		fmt.Sprintf("bytes.fromhex(\n  %q\n  %q\n)", hex.EncodeToString(data[:30]), hex.EncodeToString(data[30:])),
		strings.ReplaceAll(fmt.Sprintf("% X", data), " ", ":"),
	} {
		requireSamePackets(t, want[:1], []byte(text), text)
	}
}

// Run together, the two would make one whole frame with a bad ICRC.
func TestCutFramesOnALineEachStayApart(t *testing.T) {
	whole, err := readAll(samples(t)["two.pcap"])
	require.NoError(t, err)
	got, err := readAll(fmt.Appendf(nil, "%x\n%x\n", whole[0].Data[:54], whole[1].Data[:54]))
	require.NoError(t, err)
	require.Len(t, got, 2)
	require.Equal(t, whole[1].Data[:54], got[1].Data)
}

func TestMistypedHexDumpNamesTheLine(t *testing.T) {
	lines := strings.SplitAfter(string(samples(t)["two.xxd.txt"]), "\n")
	for want, text := range map[string]string{
		"line 2: offset 00000020 does not follow": lines[0] + lines[2],
		"line 3: offset 00000010 does not follow": lines[0] + lines[1] + lines[1],
		"past the limit":                 lines[0] + "*\n7fffff00: 0000 0000\n",
		`line 1: "O" is not hexadecimal`: "02 00 00 00 00 01 02 0O 00 00 00 02 08 00",
		"a NUL on line 2":                lines[0] + "\x00" + lines[1],
		"odd number":                     "02 00 00 00 00 01 02 0 00 00 00 02 08 00",
		"8 MiB at most":                  strings.Repeat("00", MaxHexDump),
	} {
		_, err := readAll([]byte(text))
		require.ErrorContains(t, err, want)
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	for name, cleanEnds := range map[string]int{"two.pcap": 2, "two.pcapng": 3} {
		file, clean := samples(t)[name], 0
		for n := 4; n < len(file); n++ {
			if _, err := readAll(file[:n]); err == nil {
				clean++
			} else {
				require.ErrorIs(t, err, ErrCut)
			}
		}
		require.Equal(t, cleanEnds, clean, "%s: only a cut between records looks like an end", name)
	}
}

func TestHugeBlockIsRefused(t *testing.T) {
	for _, kind := range []uint32{blockPacket, 0xbad} {
		_, err := readAll(le.AppendUint32(le.AppendUint32(samples(t)["two.pcapng"], kind), 1<<31))
		require.ErrorContains(t, err, "the limit is")
	}
}

func FuzzReader(f *testing.F) {
	for _, file := range samples(f) {
		f.Add(file)
	}
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x82\x04\x00\x1a\x00\x00\x00\x00\x11extens.\x00\x00")) // ERF
	f.Fuzz(func(t *testing.T, file []byte) {
		frames, _ := readAll(file)
		for i, frame := range frames {
			require.Equal(t, i+1, frame.Number)
			require.True(t, bytes.HasSuffix(frame.Data, frame.Unwrap().Data))
		}
	})
}
