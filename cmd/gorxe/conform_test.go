package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/native"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/internal/tool/conform"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/rxe"
)

func TestConformList(t *testing.T) {
	require.Equal(t, len(conformance.Cases()), strings.Count(commandOutput(t, 0, "conform", "--list"), "\n"))
	require.Regexp(t, `^uc/send +UC messages .*\[rxe_req.c.*\]\n$`, commandOutput(t, 0, "conform", "--list", "--run", "^uc/send$"))
	require.Contains(t, commandOutput(t, 0, "conform", "--list", "--json"), `"name": "uc/send"`)
}

func TestConformJSONGivesEachCaseItsDuration(t *testing.T) {
	out := commandOutput(t, 0, "conform", "--json", "--run", "^responder/write/only$",
		"--addr", testnet.Addr(t).String(), "--device-addr", testnet.Addr(t).String())
	require.Regexp(t, `"duration_ns": [1-9]`, out)
}

func TestAgentGetsTheDefaultPort(t *testing.T) {
	for given, want := range map[string]string{"host": "host:18520", "host:9": "host:9", "::1": "[::1]:18520", "[::1]": "[::1]:18520", "[::1]:9": "[::1]:9"} {
		f := conformFlags{link: "udp", icrc: "loose", config: conformance.Config{Agent: given, TimeScale: 1}}
		f.fixed.register()
		require.NoError(t, f.configureTester(io.Discard))
		require.Equal(t, want, f.config.Agent)
	}
}

func TestConformRefusesBadUsage(t *testing.T) {
	known := filepath.Join(t.TempDir(), "known")
	require.NoError(t, os.WriteFile(known, []byte("uc/sned a typo\n"), 0o666))
	const fixed = "--peer 127.0.0.9 --qpn 5 --rkey 1 --va 0 "
	for args, want := range map[string]string{
		"--run (":                               "--run: error parsing",
		"--run nothing":                         "matches no case",
		"--time-scale 0":                        "from 0.1 to 1000",
		"--time-scale NaN":                      "from 0.1 to 1000",
		"--link tap":                            "udp or raw",
		"--icrc maybe":                          "loose or off",
		"--addr 0.0.0.0":                        "unicast",
		"--known " + known:                      `no case "uc/sned"`,
		"--known " + known + ".absent":          "--known: open",
		"--junit " + known + "/x":               "--junit: open",
		"--random 0":                            "at least 1",
		"--seed 3":                              "needs --random",
		"--recovery slow":                       "fast, classic or both",
		"--recovery fast --agent x":             "none of the others",
		"--html " + known + "/x":                "--html: ",
		"--html " + known + " --junit " + known: "a file of its own",
		"--qpn 5":                               "needs --peer",
		"--reset true":                          "needs --peer",
		fixed + "--length 64 --agent x":         "none of the others",
		fixed:                                   "--length is missing",
		fixed + "--length 8":                    "at least 64 bytes",
		fixed + "--length 64 --ops read":        "needs WRITE",
		fixed + "--ops none":                    "a way to make it send",
		fixed + "--ops none --post true":        "a way to reset it",
		fixed + "--length 64 --poll true":       "a way to post work",
		fixed + "--length 64 --reset-each":      "a way to reset it",
		fixed + "--streams --post true":         "not both",
		fixed + "--length 64 --ops teleport":    "--ops takes",
	} {
		require.Contains(t, commandOutput(t, exitUsage, strings.Fields("conform "+args)...), want)
	}
}

// junitSuite is what a CI server reads.
type junitSuite struct {
	Tests   int `xml:"tests,attr"`
	Errors  int `xml:"errors,attr"`
	Skipped int `xml:"skipped,attr"`
	Cases   []struct {
		Failure junitMessage `xml:"failure"`
		Skipped junitMessage `xml:"skipped"`
	} `xml:"testcase"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
}

// conformRun runs the command with --json and --junit, and returns both reports and the progress.
func conformRun(t *testing.T, status int, args ...string) (report conform.Report, suite junitSuite, progress string) {
	t.Helper()
	dir := t.TempDir()
	junit := filepath.Join(dir, "junit.xml")
	args = append([]string{"conform", "--json", "--junit", junit, "--pcap-dir", dir, "--addr", testnet.Addr(t).String()}, args...)
	var stdout, stderr strings.Builder
	require.Equal(t, status, execute(t.Context(), args, &stdout, &stderr), stderr.String())
	require.NoError(t, json.Unmarshal([]byte(stdout.String()), &report))
	text, err := os.ReadFile(junit)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(text, &suite))
	return report, suite, stderr.String()
}

func TestConformTestsGorxe(t *testing.T) {
	report, suite, progress := conformRun(t, 0, "--device-addr", testnet.Addr(t).String(), "--run", "/mtu/")
	require.Equal(t, []int{10, 10, 10}, []int{report.Pass, len(report.Cases), suite.Tests})
	require.Contains(t, progress, " 10/10 pass  requester/mtu/4096\n\n10 passed, 0 failed")
	require.Regexp(t, `(?s)Testing gorxe with fast recovery.* 10/10 pass.*Testing gorxe with classic recovery`, progress)
}

// deafToFences is a device with one fault.
type deafToFences struct{ agent.Verbs }

func (v deafToFences) PostSend(handle agent.QPHandle, wrs []agent.SendWR) error {
	wrs[0].Flags &^= qp.Fence
	return v.Verbs.PostSend(handle, wrs)
}

// faultyAgent serves a device that ignores fences, and that dies after so many sessions.
func faultyAgent(t *testing.T, sessions int32) (address string) {
	device, err := rxe.Open(rxe.Config{Addr: testnet.Addr(t), Recovery: rxe.RecoveryClassic})
	require.NoError(t, err)
	var opened atomic.Int32
	server := agent.Server{Open: func() (agent.Verbs, error) {
		if opened.Add(1) > sessions {
			return nil, io.ErrClosedPipe
		}
		return deafToFences{native.Open(device)}, nil
	}}
	listener, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener) }()
	t.Cleanup(func() {
		cancel()
		assert.NoError(t, <-served)
		assert.NoError(t, device.Close())
	})
	return listener.Addr().String()
}

func TestConformReportsFailures(t *testing.T) {
	known := filepath.Join(t.TempDir(), "known")
	require.NoError(t, os.WriteFile(known, []byte("requester/fence/read no fences yet\n"), 0o666))
	args := []string{"--agent", faultyAgent(t, 100), "--known", known, "--time-scale", "4", "--run"}

	report, suite, progress := conformRun(t, exitFailed, append(args, "fence/(read|atomic)|uc/send$")...)
	require.Equal(t, []int{1, 1, 1}, []int{report.Known, report.Fail, report.Pass})
	require.FileExists(t, report.Cases[1].Capture)
	require.Equal(t, "known failure: no fences yet", suite.Cases[0].Skipped.Message)
	require.Contains(t, suite.Cases[1].Failure.Message, "expected silence, but got RC WRITE Only")
	require.Contains(t, progress, "FETCH_ADD  psn 5000")

	conformRun(t, 0, append(args, "fence/read")...)
}

func TestConformRandom(t *testing.T) {
	page := filepath.Join(t.TempDir(), "report.html")
	report, suite, progress := conformRun(t, 0, "--device-addr", testnet.Addr(t).String(), "--random", "20", "--seed", "7", "--html", page)
	require.Equal(t, []int{1, 1, 20}, []int{report.Pass, suite.Tests, report.Random.Passed})
	require.Contains(t, progress, "--seed 7")
	require.Regexp(t, `responder +\S+ +< MTU +\d+`, progress)
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Contains(t, string(text), "20 sequences passed")
}

func TestConformKeepsResultsWhenTheDeviceDies(t *testing.T) {
	const sessionsToOpen = 2
	report, suite, progress := conformRun(t, exitFailed, "--agent", faultyAgent(t, sessionsToOpen+3), "--run", "/mtu/")
	require.Equal(t, []int{3, 7, 1}, []int{report.Pass, report.NotRun, suite.Errors})
	require.Contains(t, report.Error, "stopped at responder/mtu/2048")
	require.Contains(t, progress, "3 passed, 0 failed, 0 known, 0 skipped, 7 not run")
}

func TestConformWithNothingToTest(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	report, _, _ := conformRun(t, exitFailed, "--agent", listener.Addr().String())
	require.Contains(t, report.Error, "cannot reach an agent")

	fixed := strings.Fields(fmt.Sprintf("--peer %v --qpn 5 --rkey 1 --va 0 --length 64 --time-scale 0.1", testnet.Addr(t)))
	report, _, _ = conformRun(t, exitFailed, fixed...)
	require.Contains(t, report.Error, "does not acknowledge a WRITE to QP 0x000005")

	report, _, progress := conformRun(t, exitFailed, append(fixed, "--reset", "echo no board; exit 3")...)
	require.Contains(t, report.Error, "exit status 3")
	require.Contains(t, progress, "no board")
}

func TestConformTestsGorxePeerAsAFixedQP(t *testing.T) {
	tester, device := testnet.Addr(t), testnet.Addr(t)
	const shared = "--pkey 0x8123 --mtu 512 --rkey 0x1234 --va 0x80000000 --length 65536"
	startJob(t, fmt.Sprintf("peer --addr %v --peer %v --qpn 0x33 --local-qpn 0x22 --local-psn 77 %s", device, tester, shared)).await("0x000022")
	report, _, _ := conformRun(t, 0, strings.Fields(fmt.Sprintf(
		"--addr %v --peer %v --qpn 0x22 --local-qpn 0x33 --psn 77 --ops write,read,atomic,send %s", tester, device, shared))...)
	require.Greater(t, report.Pass, 50)
}

func TestConformRunsScripts(t *testing.T) {
	dir := t.TempDir()
	save := func(name, text string) string {
		name = filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o777))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o666))
		return name
	}
	shown := save("a.case", commandOutput(t, 0, "conform", "--show", "responder/gap/nak"))
	save("sub/wrong.case", "rule Clear \x1b[2J it.\ninject write-only\nsilence\n")
	save("sub/.#wrong.case", "an editor's lock")
	known := save("known.txt", "\ufeffwrong\t\x1b]0;title\a\r")
	device := []string{"--device-addr", testnet.Addr(t).String(), dir}

	report, _, progress := conformRun(t, exitFailed, device...)
	require.Equal(t, []int{1, 1}, []int{report.Pass, report.Fail})
	require.Equal(t, filepath.Join(dir, "sub", "wrong.case:3"), report.Cases[1].Line)
	report, _, more := conformRun(t, 0, append(device, "--known", known)...)
	require.Equal(t, 1, report.Known)
	printed := progress + more + commandOutput(t, 0, "conform", "--list", dir)
	require.NotContains(t, printed, "\x1b")
	require.Equal(t, 3, strings.Count(printed, `\x1b`))

	for want, args := range map[string][]string{
		"already a case":     {shown, dir},
		"no file whose name": {t.TempDir()},
		"no such file":       {shown + ".absent"},
		`typo.txt:2: there is no statement "expcet"; did you mean "expect"?`: {save("typo.txt", "inject write-only\nexpcet ack\n")},
		"is written in Go": {"--show", "uc/send"},
		"there is no case": {"--show", "uc/sned"},
	} {
		require.Contains(t, commandOutput(t, exitUsage, append([]string{"conform"}, args...)...), want)
	}
}

func TestConformTellsItsCommandsWhatACaseNeeds(t *testing.T) {
	tester, device, log := testnet.Addr(t), testnet.Addr(t), filepath.Join(t.TempDir(), "log")
	const shared = "--rkey 0x1234 --va 0x8000 --length 65536"
	startJob(t, fmt.Sprintf("peer --addr %v --peer %v --qpn 0x33 --local-qpn 0x22 %s", device, tester, shared)).await("0x000022")
	args := append(strings.Fields(fmt.Sprintf("--addr %v --peer %v --qpn 0x22 --local-qpn 0x33 --ops write %s", tester, device, shared)),
		"--run", "^responder/(write/only|wrap/write)$|^requester/send/immediate$",
		"--setup", `[ -z "$GORXE_NEEDS" ] || { echo "$GORXE_NEEDS $GORXE_SEND_PSN $GORXE_MTU" >>`+log+`; exit 77; }`,
		"--post", `echo "$GORXE_OP $GORXE_LENGTH $GORXE_NEEDS $GORXE_IMM $GORXE_RKEY" >>`+log+`; exit 77`)
	report, suite, progress := conformRun(t, 0, args...)
	require.Equal(t, []int{1, 2, 3}, []int{report.Unchecked, report.Skip, suite.Skipped})
	require.Equal(t, "unchecked: memory was not checked: the device has no READ", suite.Cases[0].Skipped.Message)
	require.Contains(t, progress, "0 passed, 0 failed, 0 known, 2 skipped, 1 unchecked")
	told, err := os.ReadFile(log)
	require.NoError(t, err)
	require.Equal(t, "psn 16777214 1024\nsend 8 imm 0x1020304 0xa0b0c0d\n", string(told))
}
