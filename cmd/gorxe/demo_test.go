package main

import (
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/tool/demo"
)

func TestDemo(t *testing.T) {
	pcap := filepath.Join(t.TempDir(), "demo.pcap")
	out := commandOutput(t, 0, "demo", "--pcap", pcap)
	for _, want := range []string{
		`received "hello, RoCE"`, "WRITE Last  psn 4  452 B", "READ_RESPONSE Middle  psn 6", "the counter went from 41 to 42", "All four operations succeeded",
	} {
		require.Contains(t, out, want)
	}
	require.Contains(t, commandOutput(t, 0, "analyze", pcap), "1 FETCH_ADD, 1 READ, 1 SEND, 1 WRITE")
}

func TestDemoRecoversFromLoss(t *testing.T) {
	var out strings.Builder
	require.Zero(t, execute(t.Context(), []string{"demo", "--sim", "--json", "--faults", "drop=write:2"}, &out, io.Discard))
	var result demo.Result
	require.NoError(t, json.Unmarshal([]byte(out.String()), &result))
	require.True(t, result.OK && result.Simulated)
	require.Len(t, result.Operations, 4)
	require.Len(t, result.Operations[1].Packets, 7, "three, a NAK, two again and an ACK")
}

func TestDemoFailures(t *testing.T) {
	require.Contains(t, commandOutput(t, exitFailed, "demo", "--sim", "--faults", "loss=100%"), "retry count exceeded")
	require.Contains(t, commandOutput(t, exitUsage, "demo", "--addr", "::1"), "IPv4 loopback")
}
