package main

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// startOnStream starts a command that listens on a new socket, and connects to it.
func startOnStream(t *testing.T, line, options string) (*job, net.Conn) {
	dir, err := os.MkdirTemp("", "s") // t.TempDir may be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	j := startJob(t, line+" --link stream:"+path+options).await("waiting for a simulator")
	conn, err := net.Dial("unix", path)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return j, conn
}

func splice(a, b net.Conn) {
	go func() { _, _ = io.Copy(a, b) }()
	go func() { _, _ = io.Copy(b, a) }()
}

func TestCommandsWorkOverAStream(t *testing.T) {
	const region = " --rkey 7 --length 50000 --verify --timeout 10s"
	for _, options := range []string{"", ",bth"} {
		target, a := startOnStream(t, "peer --addr 192.0.2.2 --peer 192.0.2.1 --qpn 0x11 --count 2"+region, options)
		target.await("waiting for requests")
		initiator, b := startOnStream(t, "peer --peer 192.0.2.2 --qpn 0x11 write read"+region, options)
		splice(a, b)
		initiator.ends(0, "READ 50000 bytes at 0x0: verified")
		target.ends(0, "WRITE 50000 bytes at 0x0: verified")
	}

	server, a := startOnStream(t, "rping -sV -a 2001:db8::2", "")
	server.await("listening on")
	client, b := startOnStream(t, "rping -cV -C 3 -a 2001:db8::2", "")
	splice(a, b)
	client.ends(0, "3 pings")
	server.ends(0, "3 pings")

	for serve, call := range map[string]string{
		"pingpong -p 0 -n 5 -e --timeout 10s": "pingpong -n 5 -e --timeout 10s -c 127.0.0.1 -p ",
		"bench --listen --port 0":             "bench write --duration 10ms --peer 127.0.0.1 --port ",
	} {
		server, a = startOnStream(t, serve+" --addr 192.0.2.2", "")
		_, port, _ := strings.Cut(server.await(" on 127.0.0.1:").stderr.String(), " on 127.0.0.1:")
		client, b = startOnStream(t, call+port, "")
		splice(a, b)
		client.ends(0)
	}
}

// A testbench with no design in it runs for as long as it may, at once.
func TestTimeoutsAreInTheTestbenchsTime(t *testing.T) {
	j, testbench := startOnStream(t, "peer --peer 192.0.2.2 --qpn 9 --size 8 --timeout 4ms --retries 2 send", ",clock,bth")
	var now uint64
	var sentAt []uint64
	for word := uint32(0x80000002); ; {
		if word == 0x80000002 {
			_, _ = testbench.Write(binary.BigEndian.AppendUint64([]byte{0x80, 0, 0, 1}, now))
		}
		if binary.Read(testbench, binary.BigEndian, &word) != nil {
			break
		}
		if word == 0x80000002 {
			require.NoError(t, binary.Read(testbench, binary.BigEndian, &now))
			continue
		}
		_, _ = io.CopyN(io.Discard, testbench, int64(word))
		sentAt = append(sentAt, now)
	}
	j.ends(exitFailed, "retry count exceeded")
	require.Equal(t, []uint64{0, 4096 << 10, 2 * 4096 << 10}, sentAt)
}

func TestStreamFailuresNameTheFix(t *testing.T) {
	j, _ := startOnStream(t, "peer --peer 192.0.2.2 --qpn 9 --timeout 1ms --retries 0 send", "")
	j.ends(exitFailed, "peer-mac=")
	j, testbench := startOnStream(t, "peer --peer 192.0.2.2 --qpn 9 --retries 0 send", ",clock")
	_, _ = testbench.Write([]byte{0x80, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0})
	j.await("local ")
	require.NoError(t, testbench.Close())
	j.ends(exitFailed, "retry count exceeded", "the simulator has closed the link")

	for line, says := range map[string]string{
		"demo --link stream:s":                            "both ends",
		"bench write --link stream:s":                     "--listen",
		"pingpong --link stream":                          "stream:PATH",
		"pingpong --link stream:s,reset":                  "conformance tester",
		"pingpong --link stream:no/such/folder/s":         "cannot listen",
		"conform --link stream:s":                         "--peer",
		"conform --link stream:s,clock --agent 127.0.0.1": "fixed QP",
		"conform --link stream:s,clk":                     "no option",
	} {
		startJob(t, line).ends(exitUsage, says)
	}
	waiting := startJob(t, "rping -s --link stream:"+filepath.Join(t.TempDir(), "s")).await("waiting for a simulator")
	waiting.interrupt()
	waiting.ends(exitFailed, "no simulator has connected")
}
