package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func TestRepeatedFaultsAreMerged(t *testing.T) {
	harms := func(flags ...string) bool {
		out := commandOutput(t, 0, append([]string{"demo", "--sim", "--stats"}, flags...)...)
		return strings.Contains(out, "faults_injected")
	}
	require.True(t, harms("--faults", "drop=write:1", "--faults", "seed=7"))
	require.False(t, harms("--faults", "loss=100%", "--faults", "drop=0%"), "the last wins for one setting")
	require.False(t, harms("--faults", "loss=100%", "--faults", ""), "an empty value starts afresh")
}

func TestRepeatedRunAndKnownAreMerged(t *testing.T) {
	out := commandOutput(t, 0, "conform", "--list", "--run", "^uc/send$", "--run", "^responder/write/only$")
	require.Equal(t, 2, strings.Count(out, "\n"), out)

	first, second := filepath.Join(t.TempDir(), "first"), filepath.Join(t.TempDir(), "second")
	require.NoError(t, os.WriteFile(first, []byte("responder/write/only a reason\nuc/send old\n"), 0o666))
	require.NoError(t, os.WriteFile(second, []byte("uc/send new\n"), 0o666))
	out = commandOutput(t, 0, "conform", "--run", "^responder/write/only$", "--known", first, "--known", second,
		"--addr", testnet.Addr(t).String(), "--device-addr", testnet.Addr(t).String())
	require.Contains(t, out, "listed as a known failure")
}

func TestBadValueOfARepeatedFlagIsAnError(t *testing.T) {
	startJob(t, "demo --sim --faults los=1% --faults seed=7").ends(exitUsage, "--faults", "the settings are")
	startJob(t, "conform --list --run ( --run uc/send").ends(exitUsage, "--run", "missing closing )")
	startJob(t, "demo --sim --faults seed=7 --faults los=1%").ends(exitUsage, "the settings are")
}

func TestRepeatOfASingleValueIsReported(t *testing.T) {
	dir := t.TempDir()
	startJob(t, "learn loss --pcap "+dir+"/a --pcap "+dir+"/b").ends(0, "--pcap takes one value, so only the last counts")
	require.FileExists(t, dir+"/b")
	out := startJob(t, "conform --list --token hush --token quiet").ends(0, "--token takes one value").stderr.String()
	require.NotContains(t, out, "hush")
	for _, line := range []string{"conform --list --link raw --link raw", "conform --list --list --ops read --ops write"} {
		require.Empty(t, startJob(t, line).ends(0).stderr.String(), line)
	}
}
