package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const lossCapture = "../../testdata/kernel-rxe/write-loss.pcap"

// commandOutput runs a command line that must end with status, and returns both its streams.
func commandOutput(t *testing.T, status int, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.Equal(t, status, execute(t.Context(), args, &out, &out), "%v: %s", args, &out)
	return out.String()
}

func TestAnalyzeJSON(t *testing.T) {
	var report map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(commandOutput(t, 0, "analyze", "--json", lossCapture)), &report))
	for field, want := range map[string]string{
		"packets": "131", "icrc_bad": "0", "icrc_unchecked": "0", "sequence_naks": "5", "rnr_naks": "0", "retransmits": "31", "cm_events": "[]",
	} {
		require.Equal(t, want, string(report[field]), field)
	}
	require.Contains(t, string(report["connections"]), `"sequence_nak": 22`)
	require.Contains(t, string(report["connections"]), `"qpn": 27`)
	require.Regexp(t, `"severity": "info",\s+"frame": 58,\s+"message": "192`, string(report["findings"]))
}

func TestAnalyzeOutputs(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.html")
	out := commandOutput(t, 0, "analyze", "--ladder", "--qpn", "0x1b", "--addr", "192.0.2.3", "--html", page, lossCapture)
	require.Contains(t, out, "─ #57 NAK (sequence error)  psn 1979855 ─")
	require.Contains(t, out, "22 resent after a sequence NAK, 9 resent after a timeout")
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, 131, strings.Count(string(html), `class="step arrow `))

	out = commandOutput(t, 0, "analyze", "--frame", "57", lossCapture)
	require.Regexp(t, `PSN +24 b +1979855`, out)
	require.Contains(t, out, "leading ones   ff ff ff ff ff ff ff ff\n  IP header      45 ff 00 30 2d 66 40 00 ff 11 ff ff")
}

func TestAnalyzePageOfAPipe(t *testing.T) {
	file, err := os.ReadFile(lossCapture)
	require.NoError(t, err)
	page, cmd := filepath.Join(t.TempDir(), "page.html"), newAnalyzeCommand()
	cmd.SetIn(bytes.NewBuffer(file))
	cmd.SetOut(io.Discard)
	cmd.SetArgs([]string{"--html", page, "-"})
	require.NoError(t, cmd.Execute())
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, 131, strings.Count(string(html), `class="step arrow `))
}

func TestErrorsCannotSteerTheTerminal(t *testing.T) {
	const name, shown = "é\x1b[2J\r\u009b\x9b\u202e.pcap", `é\x1b[2J\r\u009b\x9b\u202e.pcap`
	for _, args := range [][]string{{name}, {"--" + name}, {"--html", filepath.Join(t.TempDir(), name, "page"), lossCapture}} {
		out := commandOutput(t, exitUsage, append([]string{"analyze"}, args...)...)
		require.Contains(t, out, shown)
		require.NotContains(t, out, "\x1b")
	}
}

func TestCleanVerdictAdmitsWhatItLacks(t *testing.T) {
	require.Contains(t, commandOutput(t, 0, "analyze", lossCapture), "No violation found.")
	require.Contains(t, commandOutput(t, 0, "analyze", "../../testdata/kernel-rxe/cm-reject.pcap"), "No violation found, but note 1 warning.")
}

func TestAnalyzeExitStatus(t *testing.T) {
	file, err := os.ReadFile("../../testdata/kernel-rxe/rping.pcap")
	require.NoError(t, err)
	name := filepath.Join(t.TempDir(), "damaged.pcap")
	file[len(file)-20] ^= 1
	require.NoError(t, os.WriteFile(name, file, 0o600))
	require.Contains(t, commandOutput(t, exitFailed, "analyze", name), "40 good, 1 bad")

	for want, args := range map[string][]string{
		"give one capture file":       {},
		"missing.pcap":                {"missing.pcap"},
		"is a directory":              {"."},
		"not an IPv4 or IPv6 address": {"--addr", "host", name},
		`--qpn "0x1000000"`:           {"--qpn", "0x1000000", name},
		"--frame 99 is not among":     {"--frame", "99", name},
		"would overwrite the capture": {"--html", name, name},
		"give a pcap or pcapng file":  {"../../LICENSE"},
	} {
		require.Contains(t, commandOutput(t, exitUsage, append([]string{"analyze"}, args...)...), want)
	}
}
