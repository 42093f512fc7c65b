package conformance

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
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
	m := q.Request(Write(q.threePackets()))
	q.Inject(m.Packets...)
	q.ExpectNAK(m.last().PSN, packet.NAKRemoteAccess)
}}

func TestAFailureTellsItsStoryAndLeavesACapture(t *testing.T) {
	result, err := openGorxe(t, Config{CaptureDir: t.TempDir() + "/new"}).Run(t.Context(), mistaken)
	require.NoError(t, err)
	require.Regexp(t, `(?s)^FAIL  my/case.*A rule.*a source.*expected: RC NAK \(remote access error\).*actual:   RC ACK`+
		`.*my_case.pcap.*WRITE First  psn 1000.*WRITE Last.*ACK  psn 1002`, result.String())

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
	require.Equal(t, Fail, result.Outcome)
	require.ErrorContains(t, err, "does not answer a WRITE")
	result, again := r.Run(t.Context(), mistaken)
	require.Empty(t, result.Outcome)
	require.Equal(t, err, again)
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
	_, err := Open(t.Context(), config)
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
	_, err = Open(t.Context(), config)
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

// A board is gorxe dressed as a device with a fixed QP.
type board struct {
	FixedQP
	tester netip.Addr
	verbs  agent.Verbs
	qp     agent.QP
	resets int
}

func newBoard(t *testing.T, length int) *board {
	b := &board{tester: testnet.Addr(t)}
	b.FixedQP = FixedQP{Addr: testnet.Addr(t), TesterQPN: 0x11, PSN: packet.MaxPSN - 100, PKey: packet.DefaultPKey, MTU: 512, Lacks: []packet.Operation{packet.OpSend}}
	h, err := gorxeHost(Config{DeviceAddr: b.Addr})
	require.NoError(t, err)
	b.verbs, _ = h.newSession(t.Context())
	t.Cleanup(func() { require.NoError(t, errors.Join(b.verbs.Close(), h.close())) })
	pd, errPD := b.verbs.AllocPD()
	cq, errCQ := b.verbs.CreateCQ(16)
	mr, errMR := b.verbs.RegMR(pd, agent.MRSpec{Length: length, Access: agent.AccessLocalWrite | agent.AccessRemote})
	b.qp, err = b.verbs.CreateQP(pd, agent.QPSpec{Type: agent.RC, SendCQ: cq, RecvCQ: cq, MaxSendWR: 1, MaxRecvWR: 1, MaxSendSGE: 1, MaxRecvSGE: 1})
	require.NoError(t, errors.Join(errPD, errCQ, errMR, err, b.reset(t.Context())))
	b.QPN, b.RKey, b.VA, b.Length = b.qp.QPN, mr.RKey, mr.Addr, length
	return b
}

func (b *board) reset(context.Context) error {
	b.resets++
	return errors.Join(
		b.verbs.ModifyQP(b.qp.Handle, agent.QPAttr{State: agent.StateReset}, agent.QPMaskState),
		agent.Advance(b.verbs, b.qp.Handle, agent.RC, agent.StateReset, agent.QPAttr{
			State: agent.StateRTR, Access: agent.AccessRemote, Path: agent.Path{Local: b.Addr, Remote: b.tester},
			PathMTU: b.MTU, DestQPN: b.TesterQPN, RQPSN: b.PSN, MaxDestRdAtomic: 1,
		}))
}

func (b *board) config() Config { return Config{Fixed: &b.FixedQP, Addr: b.tester} }

// passed runs every case, of which none may fail, and returns the names of those that passed.
func (b *board) passed(t *testing.T) (names []string) {
	r := open(t, b.config())
	defer r.Close()
	for _, c := range Cases() {
		result, err := r.Run(t.Context(), c)
		require.NoError(t, err, c.Name)
		require.NotEqual(t, Fail, result.Outcome, "%v", result)
		if result.Outcome == Pass {
			require.False(t, strings.HasPrefix(c.Name, "requester/"), c.Name)
			names = append(names, c.Name)
		}
	}
	return names
}

func TestFixedQP(t *testing.T) {
	const fatal = "responder/access/write-past-end"
	subtests := map[string]func(*testing.T){
		"without a reset it stays usable, even for a second run": func(t *testing.T) {
			b := newBoard(t, 100001)
			first := b.passed(t)
			require.Subset(t, first, []string{"responder/gap/one-nak", "responder/atomic/duplicate-add", "responder/mtu/512"})
			require.NotContains(t, first, fatal)
			require.Equal(t, first, b.passed(t))
		},
		"with a reset it gets the fatal cases": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.Reset = b.reset
			require.Contains(t, b.passed(t), fatal)
			require.Greater(t, b.resets, 20)
		},
		"a small region and only WRITE": func(t *testing.T) {
			b := newBoard(t, minFixedRegion)
			b.Reset, b.Lacks = b.reset, []packet.Operation{packet.OpSend, packet.OpRead, packet.OpFetchAdd, packet.OpCompareSwap}
			passed := b.passed(t)
			require.Contains(t, passed, "responder/write/only")
			require.NotContains(t, passed, "responder/write/segmented")
			require.NotContains(t, passed, "responder/read/only")
		},
		"a failure does not spoil the next case": func(t *testing.T) {
			r := open(t, newBoard(t, 1<<16).config())
			result, err := r.Run(t.Context(), Case{Script: func(t *T) {
				q := t.Connect(packet.RC)
				q.Request(Read(q.threePackets()))
				q.exchange(q.Request(Write(8))) // after a gap
			}})
			require.NoError(t, err)
			require.Equal(t, Fail, result.Outcome)
			r.Test(t, caseNamed(t, "responder/gap/nak"))
		},
		"wrong numbers are named": func(t *testing.T) {
			b := newBoard(t, 1<<16)
			b.RKey ^= wrongKey
			_, err := Open(t.Context(), b.config())
			require.ErrorContains(t, err, "check the key")
			config := b.config()
			config.TimeScale = 0.1
			_, err = Open(t.Context(), config) // the QP has failed
			require.ErrorContains(t, err, "does not acknowledge a WRITE")
		},
	}
	names := slices.Sorted(maps.Keys(subtests))
	together(t, len(names), len(names), func(i int) (string, func(*testing.T)) { return names[i], subtests[names[i]] })
}
