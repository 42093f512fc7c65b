package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/testnet"
)

// TestMain lets the test binary be gorxe, for the benchmark, which starts its own program again.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "bench" {
		main()
	}
	os.Exit(m.Run())
}

func TestBenchStartsItsOwnPeer(t *testing.T) {
	j := startJob(t, fmt.Sprintf("bench read --addr %v --size 5k --mtu 1024 --qps 2 --duration 20ms --json", testnet.Addr(t))).ends(0)
	var result map[string]any
	require.NoError(t, json.Unmarshal([]byte(j.stdout.String()), &result))
	require.Subset(t, result, map[string]any{"size": 5120.0, "mtu": 1024.0, "qps": 2.0, "verified": true})
	for _, field := range []string{"mib_per_s", "msgs_per_s", "p50_us", "p99_us"} {
		require.Positive(t, result[field], field)
	}
	require.Contains(t, result, "retransmits")
}

func TestBenchBetweenHosts(t *testing.T) {
	addr := testnet.Addr(t)
	server := startJob(t, fmt.Sprintf("bench --listen --addr %v", addr)).await("listening on ")
	client := startJob(t, fmt.Sprintf("bench send --addr %v --peer %v --all-sizes --duration 1ms", testnet.Addr(t), addr)).ends(0, "MiB/s")
	require.Equal(t, 23, strings.Count(client.stdout.String(), "true\n"))
	server.ends(0)
}

func TestPeerKilledInMidTransfer(t *testing.T) {
	addr := testnet.Addr(t)
	server := exec.CommandContext(t.Context(), os.Args[0], "bench", "--listen", "--trace", "--addr", addr.String())
	said, err := server.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	lines := bufio.NewScanner(said)
	require.True(t, lines.Scan())
	client := startJob(t, fmt.Sprintf("bench write --addr %v --peer %v --size 1M --duration 50s", testnet.Addr(t), addr))
	for lines.Scan() && !strings.Contains(lines.Text(), "WRITE Middle") {
		continue
	}
	require.NoError(t, server.Process.Kill())
	require.Error(t, server.Wait())
	client.ends(exitFailed, "retry count exceeded", "check that it is running")
}

func TestBenchUsage(t *testing.T) {
	for line, says := range map[string]string{
		"bench":                         "write, read, send or atomic",
		"bench atomic --size 16":        "always 8 bytes",
		"bench write --size 0":          "at least 1",
		"bench write --size 3G":         "at most 2GiB",
		"bench write --mtu 1500":        "256, 512, 1024, 2048 or 4096",
		"bench send --latency --qps 2":  "leave out --qps",
		"bench write --icrc off":        "always checks",
		"bench write --faults loss=two": "such as 1%",
		"bench write --link wet":        "udp or raw",
	} {
		startJob(t, line).ends(exitUsage, says)
	}
}

func TestFailedStartKeepsAnEarlierCapture(t *testing.T) {
	addr, dir := testnet.Addr(t), t.TempDir()
	taken, err := net.ListenPacket("udp", addr.String()+":4791")
	require.NoError(t, err)
	defer taken.Close()
	earlier := filepath.Join(dir, "earlier.pcap")
	require.NoError(t, os.WriteFile(earlier, []byte("precious"), 0o600))
	for _, name := range []string{earlier, filepath.Join(dir, "new.pcap")} {
		startJob(t, fmt.Sprintf("bench write --addr %v --pcap %s", addr, name)).ends(exitFailed, "port 4791", "use another address")
	}
	kept, err := os.ReadFile(earlier)
	require.NoError(t, err)
	require.Equal(t, "precious", string(kept))
	require.NoFileExists(t, filepath.Join(dir, "new.pcap"))
}
