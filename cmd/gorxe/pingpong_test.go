package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/internal/tool/pingpong"
	"github.com/gorxe/gorxe/rxe"
)

const patientPingpong = "pingpong --timeout 1s --idle 30s"

func pingpongServer(t *testing.T, flags string) (*job, netip.Addr) {
	addr := testnet.Addr(t)
	return startJob(t, fmt.Sprintf("%s --addr %v %s", patientPingpong, addr, flags)).await("waiting for a client"), addr
}

func pingpongClient(t *testing.T, server netip.Addr, flags string) *job {
	return startJob(t, fmt.Sprintf("%s --addr %v %s %v", patientPingpong, testnet.Addr(t), flags, server))
}

func TestPingpong(t *testing.T) {
	for flags, bytes := range map[string]int{
		"-n 5":                      40960,
		"-n 5 -e -s 0":              0,
		"-n 50 -e -r 1 -s 1 -g 3":   100,
		"-n 3 -e -s 100001 -m 4096": 600006,
		"-n 5 -e --qp uc":           40960,
		"-n 9 -e --qp ud -r 2":      18432,
	} {
		t.Run(flags, func(t *testing.T) {
			server, addr := pingpongServer(t, "-c "+flags)
			client := pingpongClient(t, addr, "-c --json "+flags).ends(0)
			var result pingpong.Result
			require.NoError(t, json.Unmarshal([]byte(client.stdout.String()), &result))
			require.EqualValues(t, bytes, result.Bytes)
			server.ends(0, fmt.Sprintf("\n%d bytes in ", bytes), fmt.Sprint("  remote address: ", result.Local), "GID ::ffff:"+addr.String())
		})
	}
}

func TestPingpongRefusesBadUsage(t *testing.T) {
	for flags, want := range map[string]string{
		"-m 1500": "256, 512, 1024, 2048 or 4096", "-s -1": "--size must be from 0 to 2147483648", "-n 0": "--iters must be at least 1",
		"-r 0": "--rx-depth must be from 1", "--qp xrc": "rc|uc|ud", "--qp ud -s 4097": "at most 4096 for UD", "-p 65536": "--port",
		"--timeout 3h": "up to 2h26m", "--idle -1s": "--idle", "a b": "at most 1 arg",
	} {
		startJob(t, "pingpong "+flags).ends(exitUsage, want)
	}
}

func TestPingpongCannotStart(t *testing.T) {
	server, addr := pingpongServer(t, "")
	startJob(t, fmt.Sprint("pingpong --addr ", addr)).ends(exitFailed, "4791", "in use")
	server.interrupt()
	server.ends(exitFailed)
	pingpongClient(t, addr, "").ends(exitFailed, "refused", "start the server first")

	listener := rxetest.Must(net.Listen("tcp", netip.AddrPortFrom(addr, 18515).String()))
	defer listener.Close()
	startJob(t, fmt.Sprint("pingpong --addr ", addr)).ends(exitFailed, "choose another port with -p")
}

func TestPingpongNamesMismatchedFlags(t *testing.T) {
	for _, c := range []struct{ server, client, want string }{
		{"-s 100", "-s 99", "99 bytes came, not 100; both sides need the same -s"},
		{"-s 100", "-s 101", "same -m and -s"},
		{"-m 1024", "-m 4096", "same -m and -s"},
		{"-m 4096 -s 9000", "-m 1024 -s 9000", "same -m and -s"},
		{"-n 4 --idle 2s", "-n 3", "after 3 of 4 iterations: nothing came from 127."},
	} {
		server, addr := pingpongServer(t, "-e "+c.server)
		pingpongClient(t, addr, "-e "+c.client)
		server.ends(exitFailed, c.want)
	}
}

func wireAddress(lid int, qpn rxe.QPN, psn rxe.PSN, gid netip.Addr) string {
	return fmt.Sprintf("%04x:%06x:%06x:%x\x00", lid, uint32(qpn), psn, gid.As16())
}

// scriptedServer answers one client with what reply makes of the client's endpoint.
func scriptedServer(t *testing.T, flags string, reply func(client rxe.Endpoint) string) *job {
	addr := testnet.Addr(t)
	listener := rxetest.Must(net.Listen("tcp", netip.AddrPortFrom(addr, 18515).String()))
	defer listener.Close()
	client := pingpongClient(t, addr, flags)
	conn := rxetest.Must(listener.Accept())
	t.Cleanup(func() { conn.Close() })
	var (
		lid, qpn, psn uint32
		gid           []byte
	)
	rxetest.Must(fmt.Fscanf(conn, "%x:%x:%x:%x\x00", &lid, &qpn, &psn, &gid))
	rxetest.Must(io.WriteString(conn, reply(rxe.Endpoint{Addr: netip.AddrFrom16([16]byte(gid)), QPN: rxe.QPN(qpn), PSN: rxe.PSN(psn)})))
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	return client
}

func TestPingpongExplainsABadPeer(t *testing.T) {
	withGID := func(gid string) string { return wireAddress(0, 17, 0, netip.MustParseAddr(gid)) }
	for _, transport := range []string{"rc", "ud"} {
		for reply, want := range map[string][]string{
			withGID("fe80::1"):     {"fe80::1 is link-local, but ours is 127.", "-g"},
			withGID("::"):          {"GID is zero", "-g"},
			withGID("::1"):         {"different IP versions", "-g"},
			"":                     {"hung up", "-g N"},
			"HTTP/1.1 400 Bad\r\n": {"not a pingpong address"},
		} {
			scriptedServer(t, "--qp "+transport, func(rxe.Endpoint) string { return reply }).ends(exitFailed, want...)
		}
	}
}

func TestPingpongGivesUpOnASilentPeer(t *testing.T) {
	for flags, want := range map[string]string{"--timeout 1ms": "is silent", "--qp uc --idle 50ms": "UC never resends"} {
		scriptedServer(t, flags, func(rxe.Endpoint) string { return wireAddress(0, 17, 0, testnet.Addr(t)) }).ends(exitFailed, want, "4791")
	}
}

// An Intel E810 announces LID 1, which says nothing about the link.
func TestPingpongIgnoresTheLIDAndChecksTheEcho(t *testing.T) {
	for damage, status := range map[byte]int{0: 0, 1: exitFailed} {
		server := rxetest.Live(t, rxe.Config{}, 4096)
		client := scriptedServer(t, "-c -e -n 1", func(client rxe.Endpoint) string {
			require.NoError(t, server.QP.Connect(client, func(a *rxe.Attr) { a.Timeout = 18 }))
			server.Receive(1, 0, 4096)
			own := server.QP.Endpoint()
			return wireAddress(1, own.QPN, own.PSN, own.Addr)
		})
		server.Expect(rxe.StatusSuccess)
		server.MR.Bytes()[3000] ^= damage
		server.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: server.SGEs(0, 4096)})
		client.ends(status, "remote address: LID 0x0001")
		if damage != 0 {
			require.Contains(t, client.output(), "invalid data: byte 3000")
		}
	}
}
