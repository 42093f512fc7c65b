package tester

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/packet"
)

// mistaken expects a NAK for a good WRITE.
var mistaken = Case{Name: "my/case", Rule: "A rule.", Source: "a source", Script: func(t *T) {
	q := t.Connect(packet.RC)
	m := q.Request(Write(q.ThreePackets()))
	q.Inject(m.Packets...)
	q.ExpectNAK(m.Last().PSN, packet.NAKRemoteAccess)
}}

func TestAFailureTellsItsStoryAndLeavesACapture(t *testing.T) {
	result, err := openGorxe(t, Config{CaptureDir: t.TempDir() + "/new"}).Run(t.Context(), mistaken)
	require.NoError(t, err)
	require.Regexp(t, `(?s)^FAIL  my/case.*A rule.*a source.*expected: RC NAK \(remote access error\).*actual:   RC ACK`+
		`.*my_case.pcap.*WRITE First  psn 1000.*WRITE Last.*ACK  psn 1002`, result.String())

	info, err := os.Stat(result.Capture)
	require.NoError(t, err)
	require.Zero(t, info.Mode()&0o077, "a capture shows keys, so it is for its owner alone")
	file, err := os.Open(result.Capture)
	require.NoError(t, err)
	defer file.Close()
	report, err := analyze.Read(file, analyze.Options{})
	require.NoError(t, err)
	require.EqualValues(t, 4, report.Packets)
	require.Zero(t, report.ICRCBad)
}

func TestKnownFailures(t *testing.T) {
	dir := t.TempDir()
	r := openGorxe(t, Config{CaptureDir: dir, Known: map[string]string{mistaken.Name: "why", "uc/send": "mended"}})
	result, err := r.Run(t.Context(), mistaken)
	require.NoError(t, err)
	require.Equal(t, "known my/case  (why)", result.String())
	require.NoFileExists(t, dir+"/my_case.pcap")

	result, err = r.Run(t.Context(), caseNamed(t, "uc/send"))
	require.NoError(t, err)
	require.Equal(t, "pass  uc/send  (listed as a known failure, but it passes)", result.String())
}

func TestIgnoreICRCSparesTheOtherCases(t *testing.T) {
	r := openGorxe(t, Config{IgnoreICRC: true})
	mangle(r).fromDevice.edit = func(h *hop) { h.badICRC = true }
	for name, want := range map[string]Outcome{"responder/write/only": Pass, "responder/icrc/sent": Fail} {
		result, err := r.Run(t.Context(), caseNamed(t, name))
		require.NoError(t, err)
		require.Equal(t, want, result.Outcome, name)
	}
}

func TestADeviceThatFallsSilentStopsTheRun(t *testing.T) {
	t.Parallel()
	r := openGorxe(t, Config{})
	r.patience = 200 * time.Millisecond
	mangle(r).fromDevice.edit = drop
	result, err := r.Run(t.Context(), caseNamed(t, "responder/write/only"))
	require.Equal(t, Unchecked, result.Outcome)
	require.ErrorContains(t, err, "does not answer a WRITE")
	result, again := r.Run(t.Context(), mistaken)
	require.Empty(t, result.Outcome)
	require.ErrorIs(t, err, again) // the first may have a hint too, if the host dropped any packet meanwhile
}

func TestCancellingEndsACase(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	result, err := openGorxe(t, Config{TimeScale: 1000}).Run(ctx, Case{Script: func(t *T) {
		q := t.Connect(packet.RC)
		time.AfterFunc(time.Millisecond, cancel)
		q.Expect(q.Request(Write(8)).Responses...)
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.Empty(t, result.Outcome)
}

// serveGorxe offers a gorxe device as gorxe-agent would, until stop is called.
func serveGorxe(t *testing.T) (address string, stop func()) {
	h, err := gorxeHost(Config{DeviceAddr: testnet.Addr(t)})
	require.NoError(t, err)
	server := agent.Server{Token: "secret", Open: func() (agent.Verbs, error) { return h.newSession(t.Context()) }}
	listener, err := server.Listen("127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		assert.NoError(t, errors.Join(server.Serve(ctx, listener), h.close()))
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func TestAnAgentThatDiesStopsTheRun(t *testing.T) {
	address, stop := serveGorxe(t)
	config := Config{Agent: address, Addr: testnet.Addr(t)}
	_, err := Open(t.Context(), config, nil)
	require.ErrorContains(t, err, "token")

	config.Token = "secret"
	r := open(t, config)
	r.Test(t, caseNamed(t, "requester/send/only"))
	result, err := r.Run(t.Context(), Case{Script: func(t *T) {
		q := t.Connect(packet.RC)
		stop()
		q.Post(Send(8))
	}})
	require.ErrorIs(t, err, agent.ErrLost)
	require.Empty(t, result.Outcome)

	require.NoError(t, r.Close())
	_, err = Open(t.Context(), config, nil)
	require.ErrorContains(t, err, "cannot reach an agent")
	holder, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(config.Addr, packet.Port)))
	require.NoError(t, err, "the tester must have let go of its address")
	require.NoError(t, holder.Close())
}

func TestChooseAddr(t *testing.T) {
	parse := netip.MustParseAddr
	addrs := []netip.Addr{parse("fe80::1"), parse("2001:db8::2"), parse("192.0.2.2"), parse("192.0.2.3")}
	for want, config := range map[string]Config{
		"192.0.2.2":   {Agent: "example.test:1"},
		"192.0.2.3":   {Agent: "192.0.2.3:1"},
		"2001:db8::2": {Agent: "192.0.2.3:1", Addr: parse("2001:db8::1")},
		"fe80::1%eth": {DeviceAddr: parse("fe80::1%eth")},
	} {
		got, err := chooseAddr(addrs, config)
		require.NoError(t, err)
		require.Equal(t, want, got.String())
	}
	_, err := chooseAddr(addrs, Config{DeviceAddr: parse("192.0.2.9")})
	require.ErrorIs(t, err, ErrConfig)
	_, err = chooseAddr(addrs[:1], Config{})
	require.ErrorContains(t, err, "routable")
}

func TestShortWaitsAreNotRoundedAway(t *testing.T) {
	for d, want := range map[time.Duration]string{0: "0s", 300_010: "300µs", 655_360_000: "655ms", 3_067_108_864: "3.07s"} {
		require.Equal(t, want, Rounded(d).String())
	}
}

func TestNoTwoCasesShareAFile(t *testing.T) {
	long := strings.Repeat("é", 200)
	seen := map[string]bool{}
	for _, name := range []string{"a_b/c", "a/b_c", "a/b/c", "A/b/c", "é", "ü", "/", long + "a", long + "b"} {
		file := strings.ToLower(FileName(name))
		require.False(t, seen[file], name)
		require.Less(t, len(file), 240)
		seen[file] = true
	}
}

func TestSealAgreesWithAnEnvelope(t *testing.T) {
	for udpAt, addr := range map[int]string{20: "192.0.2.1", 40: "2001:db8::1"} {
		e := packet.Envelope{Src: netip.MustParseAddr(addr), Dst: netip.MustParseAddr(addr).Next(), SrcPort: 0xc123, TrafficClass: 0x6a, HopLimit: 9, FlowLabel: 0x12345}
		roce := (&packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, BECN: true, PSN: 7}}).Append(nil)
		got := append(e.AppendHeaders(nil, len(roce)), roce...)
		seal(got, udpAt, udpAt == 20)
		e.Seal(roce)
		require.Equal(t, append(e.AppendHeaders(nil, len(roce)), roce...), got)
	}
}
