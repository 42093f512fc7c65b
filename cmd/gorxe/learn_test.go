package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLearnListsAndPlaysEveryLesson(t *testing.T) {
	var lessons []struct{ Name, Title string }
	require.NoError(t, json.Unmarshal([]byte(commandOutput(t, 0, "learn", "--json")), &lessons))
	require.Len(t, lessons, 16)
	list, pcap, page := commandOutput(t, 0, "learn"), filepath.Join(t.TempDir(), "l.pcap"), filepath.Join(t.TempDir(), "l.html")
	for _, l := range lessons {
		require.Regexp(t, l.Name+" +"+l.Title, list)
		require.Contains(t, commandOutput(t, 0, "learn", l.Name, "--pcap", pcap, "--html", page), l.Title+"\n\n")
		require.Contains(t, commandOutput(t, 0, "analyze", pcap), "No violation")
		html, err := os.ReadFile(page)
		require.NoError(t, err)
		require.Contains(t, string(html), "<h1>"+l.Title)
	}
}

func TestLearnSavesAChangedRun(t *testing.T) {
	page := filepath.Join(t.TempDir(), "l.html")
	text := commandOutput(t, 0, "learn", "loss", "--set", "mtu=512", "--set", "faults=drop:2", "--set", "faults=drop:9", "--html", page)
	html, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, saved := range []string{text, string(html)} {
		require.Contains(t, saved, "MTU: 512")
		require.Contains(t, saved, "512 B")
		require.Contains(t, saved, "the ACK timer expired")
	}
}

func TestLearnUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"choose from rdma":   {"nothing"},
		"name the lesson":    {"--pcap", "out.pcap"},
		"lesson to change":   {"--set", "mtu=512"},
		`no setting "mut"`:   {"loss", "--set", "mut=512"},
		"must be one of 256": {"loss", "--set", "mtu=1500", "--serve"},
		"given 2 times":      {"loss", "--set", "mtu=512", "--set", "mtu=256"},
		"needs --serve":      {"--port", "8080"},
		"--json lists":       {"loss", "--json"},
		"the same file":      {"loss", "--pcap", "out", "--html", "out"},
		"--html: open":       {"loss", "--html", filepath.Join(t.TempDir(), "no", "out.html")},
	} {
		require.Contains(t, commandOutput(t, exitUsage, append([]string{"learn"}, args...)...), want)
	}
}

func TestLearnServes(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	printed, stdout := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer stdout.Close()
		status <- execute(ctx, []string{"learn", "rnr", "--serve"}, stdout, io.Discard)
	}()
	defer stop()
	line, err := bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/rnr\n$`, line)
	reply, err := http.Get(strings.TrimSpace(line))
	require.NoError(t, err)
	defer reply.Body.Close()
	html, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.Contains(t, string(html), "<h1>Receiver not ready")
	require.Contains(t, commandOutput(t, exitUsage, "learn", "--serve", "--port", reply.Request.URL.Port()), "choose another --port")
	stop()
	require.Zero(t, <-status)
}
