package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

func startRpingServer(t *testing.T, flags string) (server *rxetest.Server, clientArgs func(...string) []string) {
	addr := testnet.Addr(t).String()
	server = rxetest.Serve(t, func(ctx context.Context, out io.Writer) error {
		if status := execute(ctx, []string{"rping", flags, "-a", addr}, out, out); status != 0 {
			return fmt.Errorf("exit status %d", status)
		}
		return nil
	})
	return server, func(more ...string) []string {
		return append([]string{"rping", "-c", "-a", addr, "-I", testnet.Addr(t).String()}, more...)
	}
}

func TestRping(t *testing.T) {
	server, client := startRpingServer(t, "-svV")
	out := commandOutput(t, 0, client("-C", "2", "-S", "23", "-vV")...)
	require.Regexp(t, `^ping data: rdma-ping-0: ABCDEFGHI\nping data: rdma-ping-1: BCDEFGHIJ\n2 pings with \S+:7174 in \S+ s, data validated\n$`, out)
	out, err := server.Wait()
	require.NoError(t, err, out)
	require.Contains(t, out, "server ping data: rdma-ping-1: BCDEFGHIJ\n2 pings with")
}

func TestRpingPersistentServer(t *testing.T) {
	server, client := startRpingServer(t, "-sP")
	for _, size := range []string{"64", "65535"} {
		var result map[string]any
		require.NoError(t, json.Unmarshal([]byte(commandOutput(t, 0, client("-VC3", "-S", size, "--json")...)), &result))
		require.Subset(t, result, map[string]any{"role": "client", "pings": 3.0, "validated": true})
	}
	require.Contains(t, commandOutput(t, exitFailed, client("-p", "9")...), "rejected with reason 8: nobody is listening on that port")
	out, err := server.Stop()
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(out, "3 pings with"), out)
}

func TestRpingUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                                 "[server client] is required",
		"-s -c":                            "none of the others can be",
		"-c":                               "give it with -a",
		"-s -S 22":                         "from 23 to 65535",
		"-s -C -1":                         "-C is -1",
		"-s -a 0.0.0.0":                    "give the server's own address",
		"-s -a 127.0.0.1 --addr 127.0.0.2": "give one",
		"-c -a 127.0.0.1:7174":             "the port with -p",
	} {
		require.Contains(t, commandOutput(t, exitUsage, append([]string{"rping"}, strings.Fields(args)...)...), want)
	}
}
