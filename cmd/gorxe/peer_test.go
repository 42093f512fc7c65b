package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
)

// peers starts a target and then an initiator with matching numbers, which later flags can override.
func peers(t *testing.T, targetFlags, initiatorFlags string) (target, initiator *job) {
	const line = "peer --addr %v --peer %v --local-qpn %d --qpn %d --local-psn %d --psn %d " +
		"--pkey 0x8123 --rkey 0x42 --va 0x80000000 --length 10000 --timeout 500ms %s"
	a, b := testnet.Addr(t), testnet.Addr(t)
	target = startJob(t, fmt.Sprintf(line, a, b, 5, 6, 0xfffffe, 9, targetFlags)).await("waiting for requests")
	return target, startJob(t, fmt.Sprintf(line, b, a, 6, 5, 9, 0xfffffe, initiatorFlags))
}

func TestPeerReportsEachOperation(t *testing.T) {
	const operations = `WRITE 4001 bytes at 0x80000000: verified
WRITE 4001 bytes at 0x80000fa1: verified
WRITE 4001 bytes at 0x80000000: verified
READ 4001 bytes at 0x80000000
READ 4001 bytes at 0x80000fa1
READ 4001 bytes at 0x80000000
SEND 4001 bytes: verified
SEND 4001 bytes: verified
SEND 4001 bytes: verified
3 READ, 3 SEND, 3 WRITE; 36009 bytes; 6 of 6 matched the pattern
`
	// Repeats, and the first packets of later messages after a gap, must not confuse the report.
	for _, faults := range []string{"", "--faults dup=50%,drop=write:3"} {
		target, initiator := peers(t, "--verify --count 9 --pattern words",
			"--size 4001 --count 3 --depth 3 --verify --pattern words --json write read send "+faults)
		var report peerReport
		require.NoError(t, json.Unmarshal([]byte(initiator.ends(0).stdout.String()), &report))
		require.Equal(t, map[string]int{"WRITE": 3, "READ": 3, "SEND": 3}, report.Operations)
		require.Equal(t, 3, report.Verified)
		target.ends(0, operations, "QPN 0x000005, expects PSN 0xfffffe first", "P_Key 0x8123, MTU 1024, ACK timeout 536ms",
			"rkey 0x00000042, address 0x80000000, 10000 bytes")
	}
}

func TestPeerDumpsWhatFailsVerification(t *testing.T) {
	region, fetched := filepath.Join(t.TempDir(), "region"), filepath.Join(t.TempDir(), "fetched")
	require.NoError(t, os.WriteFile(region, make([]byte, 20000), 0o666))
	target, initiator := peers(t, "--pattern aa --verify --dump "+region, "--pattern aaaabb --size 300 --count 2 --dump "+fetched+" write read")
	initiator.ends(0)
	target.interrupt()
	target.ends(exitFailed, "MISMATCH: 100 of 300 bytes differ; at offset 0x12e is 0xbb, not 0xaa", "2 of 2 operations")
	written := bytes.Repeat([]byte{0xaa, 0xaa, 0xbb}, 200)
	require.Equal(t, written, rxetest.Must(os.ReadFile(fetched)))
	require.Equal(t, append(written, bytes.Repeat([]byte{0xaa}, 9400)...), rxetest.Must(os.ReadFile(region)))

	_, initiator = peers(t, "--pattern 00", "--verify read")
	initiator.ends(exitFailed, "at offset 0x1 is 0x00, not 0x01")
}

func TestPeerOverUC(t *testing.T) {
	target, initiator := peers(t, "--qp uc --verify --count 3", "--qp uc --size 2500 --count 2 --faults drop=write:2 write send")
	initiator.ends(0)
	target.ends(0, "WRITE 2500 bytes at 0x800009c4: verified", "2 SEND, 1 WRITE")
}

func TestPeerExplainsWrongNumbers(t *testing.T) {
	for flags, want := range map[string][2]string{ // at the target, and at the initiator
		"--rkey 0x43 write":                          {"rkey=0x00000043", "remote access error"},
		"--va 0x80000001 read":                       {"check --rkey, --va", "remote access error"},
		"--mtu 256 write":                            {"refused a request", "same path MTU"},
		"--qpn 7 --timeout 1ms --retries 1 send":     {"no queue pair has its destination QPN", "did not answer"},
		"--pkey 0xffff --timeout 1ms write":          {"another partition", "did not answer"},
		"--psn 100 --timeout 50ms --retries 1 write": {"ahead of the expected PSN", "retry count exceeded"},
	} {
		t.Run(flags, func(t *testing.T) {
			target, initiator := peers(t, "--count 1", flags)
			initiator.ends(exitFailed, want[1])
			target.await(want[0]).interrupt()
			target.ends(exitFailed)
		})
	}
}

func TestPeerTargetStopsWhenIdle(t *testing.T) {
	line := fmt.Sprintf("peer --addr %v --peer %v --qpn 2 --idle 20ms ", testnet.Addr(t), testnet.Addr(t))
	require.NotContains(t, startJob(t, line).ends(0, "no operations").output(), "rkey 0x00000000")
	startJob(t, line+"--rkey 0").ends(0, "rkey 0x00000000")
	startJob(t, line+"--verify").ends(exitFailed, "nothing was verified")
	startJob(t, line+"--count 2").ends(exitFailed, "after 0 of 2 operations")
	startJob(t, line+"--dump "+filepath.Join(t.TempDir(), "no", "file")).ends(exitUsage, "--dump")
	startJob(t, line+"--peer ::1").ends(exitUsage, "different IP versions")
}

func TestPeerSendsNoProbesUnlessAsked(t *testing.T) {
	for flag, want := range map[string]bool{"": false, "--recovery fast": true} {
		_, initiator := peers(t, "--count 1", "--qpn 7 --timeout 67ms --stats send "+flag)
		require.Equal(t, want, strings.Contains(initiator.ends(exitFailed).stderr.String(), "probes_sent"), flag)
	}
}

func TestPeerRefusesBadUsage(t *testing.T) {
	startJob(t, "peer --qpn 2").ends(exitUsage, "--peer must be")
	startJob(t, "peer --peer 127.0.0.1").ends(exitUsage, "--qpn is missing")
	for flags, want := range map[string]string{
		"--qpn 1": "from 2 to 0xfffffe", "--psn 0x1000000": "from 0 to 0xffffff", "--local-psn ff": "after 0x", "--pkey 0x8000": "no partition",
		"--mtu 1500": "--mtu must be", "--length 0": "from 1 to", "--va 0xffffffffffffffff": "past the end",
		"--pattern abc": "bytes, words", "--qp ud": "rc|uc", "--retries 8": "0 to 7", "--depth 129": "1 to 128", "--count -1": "--count",
		"copy": "unknown operation", "write": "--rkey is missing", "--count 0 send": "--count", "--idle 1s send": "for a target",
		"--rkey 1 --length 8 --size 9 read": "does not fit", "--rkey 1 --qp uc read": "UC has no READ", "--verify send": "add the operation read",
	} {
		startJob(t, "peer --peer 127.0.0.1 --qpn 2 "+flags).ends(exitUsage, want)
	}
}

func FuzzNumberFlag(f *testing.F) {
	for _, seed := range []string{"010", "0x10", "0b1", "-1", "0x", "256"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var value uint32
		if numberIn(&value, 1, 255).Set(text) != nil {
			require.Zero(t, value)
		} else if !strings.ContainsAny(text, "xX") {
			require.Equal(t, strings.TrimLeft(text, "0"), fmt.Sprint(value), "a leading zero must not mean octal")
		}
	})
}

func TestPeerSaysWhyANumberIsReserved(t *testing.T) {
	for args, want := range map[string]string{
		"--qpn 0": "subnet manager", "--local-qpn 1": "connection manager", "--qpn 0xffffff": "multicast", "--pkey 0": "invalid",
	} {
		require.Contains(t, commandOutput(t, exitUsage, strings.Fields("peer --peer 127.0.0.9 "+args)...), want)
	}
}
