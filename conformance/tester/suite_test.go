package tester

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func open(t *testing.T, config Config) *Tester {
	t.Helper()
	r, err := Open(t.Context(), config, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func openGorxe(t *testing.T, config Config) *Tester {
	t.Helper()
	config.Addr, config.DeviceAddr = testnet.Addr(t), testnet.Addr(t)
	return open(t, config)
}

func caseNamed(t *testing.T, name string) Case {
	t.Helper()
	cases := Cases()
	i := slices.IndexFunc(cases, func(c Case) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, "there is no case %s", name)
	return cases[i]
}

// together runs n subtests, so many at once. They mostly wait, so the limit of
// t.Parallel, one for each CPU, would only make them slow.
func together(t *testing.T, n, atOnce int, subtest func(i int) (string, func(*testing.T))) {
	t.Parallel()
	var running sync.WaitGroup
	slots := make(chan struct{}, atOnce)
	for i := range n {
		slots <- struct{}{}
		running.Go(func() {
			t.Run(subtest(i))
			<-slots
		})
	}
	running.Wait()
}

func togetherByName(t *testing.T, subtests map[string]func(*testing.T)) {
	names := slices.Sorted(maps.Keys(subtests))
	together(t, len(names), len(names), func(i int) (string, func(*testing.T)) { return names[i], subtests[names[i]] })
}

func TestGorxePassesEveryCase(t *testing.T) {
	const shards = 6
	together(t, 2*shards, 2*shards, func(shard int) (string, func(*testing.T)) {
		config := Config{FastRecovery: shard >= shards}
		return fmt.Sprint(config.recovery(), shard%shards), func(t *testing.T) {
			r := openGorxe(t, config)
			for i, c := range slices.Backward(Cases()) { // the slowest are near the end
				if i%shards == shard%shards {
					want := Pass
					if strings.HasPrefix(c.Name, "responder/ip/drops-") { // they need a stream link
						want = Unchecked
					}
					result, err := r.Run(t.Context(), c)
					require.NoError(t, err)
					assert.Equal(t, want, result.Outcome, "%v", result)
				}
			}
		}
	})
}

func TestKnownFileAndDocsMatchTheSuite(t *testing.T) {
	list, err := os.ReadFile("../known/linux-rxe.txt")
	docs, docsErr := os.ReadFile("../../docs/conformance.md")
	require.NoError(t, cmp.Or(err, docsErr))
	known, err := ParseKnown(strings.NewReader(string(list)))
	require.NoError(t, err)
	require.NotEmpty(t, known)
	for _, count := range []string{fmt.Sprintf("There are %d.", len(Cases())), fmt.Sprintf("%d faulty devices", len(faults))} {
		require.True(t, strings.Contains(string(docs), count), "docs/conformance.md should say %q", count)
	}
	for name, reason := range known {
		caseNamed(t, name)
		require.NotEmpty(t, reason)
		require.True(t, strings.Contains(string(docs), "`"+name+"`"), "docs/conformance.md lacks %s", name)
	}
}

func TestTesterSharesNoStateMachineWithTheEngine(t *testing.T) {
	files, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	for _, name := range files {
		if name == "../tester/builtin.go" || strings.HasPrefix(name, "../analyze/") || strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		require.NoError(t, err)
		for _, imported := range file.Imports {
			require.NotRegexp(t, `gorxe/(requester|responder|rxe|internal/(engine|cm|agent/native))\b`, imported.Path.Value, name)
		}
	}
}

func TestKnownFilesAsEditorsSaveThem(t *testing.T) {
	const text = "# a list\na/b  why né\n\nc/d\n"
	inUTF16 := func(order binary.AppendByteOrder, text string) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for name, saved := range map[string]string{
		"BOM":         "\ufeff" + text,
		"joined":      strings.Replace(text, "c/d", "\ufeffc/d", 1),
		"CR":          strings.ReplaceAll(text, "\n", "\r"),
		"CRLF and ^Z": strings.ReplaceAll(text, "\n", "\r\n") + "\x1a",
		"UTF-16LE":    inUTF16(binary.LittleEndian, "\ufeff"+text),
		"UTF-16BE":    inUTF16(binary.BigEndian, "\ufeff"+text),
	} {
		known, err := ParseKnown(strings.NewReader(saved))
		require.NoError(t, err, name)
		require.Equal(t, map[string]string{"a/b": "why né", "c/d": ""}, known, name)
	}
	known, err := ParseKnown(strings.NewReader("a/b n\xe9"))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a/b": "n\xe9"}, known)
	for _, saved := range []string{inUTF16(binary.LittleEndian, text), "\xff\xfe\x00\x00a\x00\x00\x00"} {
		_, err = ParseKnown(strings.NewReader(saved))
		require.ErrorContains(t, err, "line 1 holds a NUL; save the file as UTF-8")
	}
}

func FuzzParseKnown(f *testing.F) {
	f.Add("# comment\n\na/b  two  words\r\nc\n")
	f.Add("a\na\n")
	f.Fuzz(func(t *testing.T, text string) {
		known, err := ParseKnown(strings.NewReader(text))
		if err != nil {
			require.ErrorContains(t, err, "line ")
			return
		}
		var again strings.Builder
		again.WriteString("# UTF-8\n")
		for name, reason := range known {
			fmt.Fprintln(&again, name, reason)
		}
		reread, err := ParseKnown(strings.NewReader(again.String()))
		require.NoError(t, err)
		require.Equal(t, known, reread)
	})
}

// parseOne reads a script whose lines are divided by semicolons.
func parseOne(t *testing.T, lines string) Case {
	t.Helper()
	cases, err := ParseScript("dir/my test.case", strings.NewReader(strings.ReplaceAll(lines, ";", "\n")))
	require.NoError(t, err, lines)
	require.Len(t, cases, 1)
	return cases[0]
}
