package script

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/tester"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

func TestScriptsThatPass(t *testing.T) {
	r := openGorxe(t)
	for _, lines := range []string{
		"inject write-first;inject write-last;expect ack psn=1 msn=1",
		"inject write-only data=00ff10 va=end-3;expect ack;inject read-request va=end-3 length=3;expect read-response-only data=00ff10 pad=1",
		"inject read-request length=2*mtu+1;expect read-response-first payload=mtu;expect read-response-middle;expect read-response-last payload=1;inject write-only;expect ack psn=3",
		"inject cmp-swap swap=7;expect atomic-ack original=0;inject fetch-add;expect atomic-ack original=7",
		"connect rnr-timer=5 no-receives;inject send-only;expect nak-rnr syndrome=0x25",
		"connect psn=0xffffff;post m write mtu+1;expect write-first psn=0 length=mtu+1;expect write-last psn=1 ackreq=1;inject ack;completion m success",
		"post m send 8;expect send-only;inject nak-rnr;expect m;inject nak-remote-operation;completion m IBV_WC_REM_OP_ERR REM_ACCESS_ERR;state err",
		"request m write 3*mtu;inject m[:-1];wait 1ms;inject m[-1];expect ack psn=m[0]+2;silence 5ms;memory m",
		"inject write-only tclass=3;expect ack;expect cnp becn=1",
		"connect rtr;move rts;post m cmp-swap compare=1 swap=2;expect m compare=1;inject m.answer;completion m",
		"stream 2;stream 3 nak",
		"post a write 8 unsignaled;post b write 8;serve a b",
		"request a atomic-write at=64;request r read 8 at=64;exchange a r",
		"\tINJECT  Write-Only  PSN = 1 - 1   # as people type;Expect ACK psn=00",
	} {
		result, err := r.Run(t.Context(), parseOne(t, lines))
		require.NoError(t, err, lines)
		assert.Equal(t, tester.Pass, result.Outcome, "%s\n%v", lines, result)
	}
}

func TestScriptsThatFailNameTheLine(t *testing.T) {
	r := openGorxe(t)
	for lines, want := range map[string]string{
		"inject write-only;expect ack msn=2":                                "msn of RC ACK: 2 <> .*: 1",
		"inject write-only;expect nak-sequence psn=0":                       "sequence.* <> RC ACK",
		"inject write-only psn=1;expect ack":                                "RC ACK .*psn=1001 <> .*sequence",
		"inject write-only;expect ack qp+=1":                                "RC ACK.* <> RC ACK",
		"inject write-only;silence":                                         "silence <> RC ACK",
		"inject write-only;expect ack;memory":                               "device's region",
		"inject read-request;expect read-response-only payload=4":           "payload: 4 <> .*16",
		"inject read-request length=1;expect read-response-only data=01":    "^01 at byte 0",
		"post m write 8;expect m ackreq=0":                                  "ackreq",
		"post m write 8;expect m rkey^=1":                                   "rkey=.* <> ",
		"post m write 8;expect m;inject ack;completion none":                "no completion",
		"post m write 8;expect m;inject ack;also completion m WR_FLUSH_ERR": "WR_FLUSH_ERR <> .*SUCCESS",
		"inject write-only rkey^=1;expect nak-remote-access;state rts":      "RTS <> .*ERR",
		"inject write-only tclass=3 ackreq=0;silence 1s":                    "silence <> CNP",
		"connect cm;cm inject req;cm event established":                     "CONNECT_REQUEST$",
	} {
		result, err := r.Run(t.Context(), parseOne(t, lines))
		require.NoError(t, err, lines)
		assert.Regexp(t, want, result.Expected+" <> "+result.Actual, lines)
		assert.Equal(t, "my-test", result.Name)
		assert.Equal(t, fmt.Sprint("dir/my test.case:", strings.Count(lines, ";")+1), result.Line, lines)
	}
}

// The first release ran these, given the memory, so stored scripts may be as large.
func TestLargeScriptsRun(t *testing.T) {
	numbered := func(count int, format string) (lines string) {
		for i := range count {
			lines += fmt.Sprintf(format, i)
		}
		return lines
	}
	r := openGorxe(t)
	for name, lines := range map[string]string{
		"4 GB of SENDs":    "connect mtu=256;" + numbered(4000, "request m%d send 0x100000;") + "inject m1000[-1];expect nak-sequence psn=0",
		"69 MiB of WRITEs": "connect mtu=4096;" + numbered(1100, "request m%d write 16*mtu at=0;") + "exchange m0;memory m0",
		"a SEND that is built twice": "post-receive 600;request first send 600;exchange first;" +
			numbered(40, "request m%d send 8;inject m%[1]d icrc=bad;") + "received first",
	} {
		result, err := r.Run(t.Context(), parseOne(t, lines))
		require.NoError(t, err, name)
		assert.Equal(t, tester.Pass, result.Outcome, "%s\n%v", name, result)
	}
}

func TestALongLineIsPlayedInBatches(t *testing.T) {
	s := &Script{posted: map[string]bool{"m": false}}
	line := s.parsePacketLine(strings.Fields(strings.Repeat("m ", 9)+"pkey=7"), false)
	var sizes []int
	_, err := openGorxe(t).Run(t.Context(), tester.Case{Script: func(c *tester.T) {
		p := &player{QP: c.Connect(packet.RC, tester.MTU(256))}
		p.messages = map[string]*tester.Message{"m": p.Request(tester.Send(maxMessageLen))}
		line.eachBatch(p, func(batch []*packet.Packet) {
			sizes = append(sizes, len(batch))
			assert.EqualValues(t, 7, batch[len(batch)-1].PKey)
		})
	}})
	require.NoError(t, err)
	require.Equal(t, []int{maxBatch, maxBatch, 4096}, sizes)
}

func TestManyLinesCostNoMoreThanTheirLength(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c := parseOne(t, strings.Repeat("rule some words;source more;", 20000)+"silence")
	runtime.ReadMemStats(&after)
	require.Len(t, c.Rule, 20000*len("some words ")-1)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<20))
}

func TestMistakesThatDependOnTheDeviceStopTheRun(t *testing.T) {
	for lines, want := range map[string]string{
		"request m write mtu;inject m[1];silence":         "case:2: m[1] is out of range",
		"request m write 8;inject m imm=1;silence":        "case:2: RC WRITE Only has no imm",
		"request m write mtu-2000;silence":                "case:1: a length must be from 0",
		"connect ud;request m send mtu+1;silence":         "case:2: a UD message is at most one MTU",
		"inject write-only version=mtu;expect ack psn=-1": "case:1: version must be from 0 to 15",
	} {
		result, err := openGorxe(t).Run(t.Context(), parseOne(t, lines))
		assert.ErrorContains(t, err, want)
		assert.Empty(t, result.Outcome)
	}
}

var mistakes = map[string]string{
	"":                                                   "f:1: there is no case in it",
	"# only;inject write-only":                           `f:2: case "f" checks nothing`,
	"also memory":                                        "checks nothing",
	"silence;expcet ack":                                 `f:2: there is no statement "expcet"; did you mean "expect"?`,
	"inject write_only":                                  `did you mean "write-only"?`,
	"expect ack pns=1":                                   `there is no field "pns"; did you mean "psn"?`,
	"expect ack 3":                                       "its fields need =",
	"expect ack psn=1 psn=2":                             "given twice",
	"expect ack rkey=1":                                  "ack has no rkey",
	"expect ack icrc=bad":                                "only for packets that the tester injects",
	"expect ack msn=0x1000000":                           "msn must be from 0 to 16777215",
	"expect ack msn=":                                    "a number is missing",
	"expect ack msn=1.5":                                 "is no number",
	"expect ack psn=0x1000000":                           "at most 24 bits",
	"inject write-only data=123":                         "pairs of hexadecimal digits",
	"request m write":                                    "needs a length",
	"request m write 2*mut":                              `did you mean "mtu"?`,
	"request m write 9999999":                            "from 0 to 1048576",
	"request m read 8 imm=1":                             "imm does not go with READ",
	"request m write 8 fence":                            "goes with post",
	"request ack write 8":                                "cannot name a message",
	"request m write 8;request m read 8":                 "already a message",
	"request m write 8;expect m":                         "did you mean to inject it?",
	"request m write 8;expect m.anwser":                  `did you mean ".answer"?`,
	"request m write 8;inject m[":                        "names no packets",
	"request m write 8;completion m":                     "a message from post",
	"request m read 8;memory m":                          "m is a READ, which stores nothing",
	"post-receive 8;request m write 8;received m":        "m takes no receive",
	"post m write 8 unsignaled;completion m":             "m is unsignaled",
	"connect rtr;post m write 8":                         "move RTS",
	"post m write 8 solicited":                           "add imm=",
	"request m send 8;received m":                        "add a post-receive",
	"post m write 8;completion m suxcess":                `did you mean "success"?`,
	"request m fetch-add at=8":                           "add little-endian or big-endian",
	"post m write 8;serve m lose=m.answer":               "add timeout=",
	"post a write 8;post b write 8;serve a lose=b":       "that this line serves",
	"request m write 8;resume m.answer":                  "the end of a READ's answer",
	"silence;stream 3":                                   "has no other steps",
	"stream 3;silence":                                   "has no other steps",
	"connect uc;request m read 8":                        "UC has no such message",
	"connect mtu=1000":                                   "mtu must be 256 or",
	"connect psn=mtu":                                    "a plain number",
	"silence;connect":                                    "connect comes once",
	"wait 5":                                             "like 250us",
	"wait 2h":                                            "up to a minute",
	"also wait 1s":                                       "before a check",
	"cm accept":                                          "connect cm",
	"connect cm;cm accept":                               "after: cm event connect-request",
	"state":                                              "write this line as: state STATE",
	"case a b":                                           "takes one name",
	"case a;silence;case a":                              `f:3: there is already a case "a"`,
	strings.Repeat("post-receive 1;", tester.QueueLen+1): "at most 32 receives",
	strings.Repeat("silence;", maxSteps+1):               "at most 4096 steps",
	strings.Repeat("# padding;", maxScriptSize/10+1):     "larger than 1 MiB",
}

func TestAMistakeGetsItsLineAndASuggestion(t *testing.T) {
	for lines, want := range mistakes {
		cases, err := Cases("f", strings.NewReader(strings.ReplaceAll(lines, ";", "\n")))
		assert.ErrorContains(t, err, want, "%.60s", lines)
		assert.Empty(t, cases)
	}
}

func TestThePageOnScriptsIsCompleteAndItsExamplesPass(t *testing.T) {
	page, err := os.ReadFile("../../docs/cases.md")
	require.NoError(t, err)
	mentions := func(name string) { assert.Regexp(t, "`"+name+"[ =`]", string(page), name) }
	for name := range statements {
		mentions(name)
	}
	for name := range fields {
		mentions(name)
	}
	for name := range settings {
		mentions(name)
	}
	for name := range workOptions {
		mentions(name)
	}
	r, examples := openGorxe(t), regexp.MustCompile("(?s)```text\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, examples)
	for _, example := range examples {
		result, err := r.Run(t.Context(), parseOne(t, string(example[1])))
		require.NoError(t, err)
		assert.Equal(t, tester.Pass, result.Outcome, "%v", result)
	}
}

func FuzzParseScript(f *testing.F) {
	files, err := filepath.Glob("../cases/*.case")
	require.NoError(f, err)
	for _, name := range files {
		text, err := os.ReadFile(name)
		require.NoError(f, err)
		f.Add(string(text))
	}
	for lines := range mistakes {
		if len(lines) < 100 {
			f.Add(strings.ReplaceAll(lines, ";", "\n"))
		}
	}
	placed := regexp.MustCompile(`^f(:\d+: |: line \d+ |: it is larger)`)
	f.Fuzz(func(t *testing.T, text string) {
		scripts, err := Parse("f", strings.NewReader(text))
		if err != nil {
			require.Regexp(t, placed, err.Error())
			return
		}
		for _, s := range scripts {
			again, err := Parse("f", strings.NewReader("# in UTF-8\n"+s.Text))
			require.NoError(t, err)
			require.Len(t, again, 1)
			require.Len(t, again[0].steps, len(s.steps))
		}
	})
}

// parseOne reads a script whose lines are divided by semicolons.
func parseOne(t *testing.T, lines string) tester.Case {
	t.Helper()
	cases, err := Cases("dir/my test.case", strings.NewReader(strings.ReplaceAll(lines, ";", "\n")))
	require.NoError(t, err, lines)
	require.Len(t, cases, 1)
	return cases[0]
}

func openGorxe(t *testing.T) *tester.Tester {
	t.Helper()
	r, err := tester.Open(t.Context(), tester.Config{Addr: testnet.Addr(t), DeviceAddr: testnet.Addr(t)}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}
