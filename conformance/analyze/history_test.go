package analyze

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

// writeOf returns the packets of a WRITE at MTU 256.
func writeOf(psn packet.PSN, length int) (packets []*packet.Packet) {
	count := packet.Count(uint32(length), 256)
	for i := range count {
		opcode, _ := packet.FindOpcode(packet.RC, packet.OpWrite, packet.PositionOf(i, count), 0)
		p := request(opcode, psn.Add(i), min(256, length-256*i))
		p.RETH.Length = uint32(length)
		packets = append(packets, p)
	}
	return packets
}

func readOf(psn packet.PSN, addr uint64, length int) *packet.Packet {
	return with(request(packet.RCReadRequest, psn, length), func(p *packet.Packet) { p.RETH.Addr = addr })
}

// goBack sends some requests, has a NAK ask for a PSN, and sends the others.
func goBack(t *testing.T, sent []*packet.Packet, psn packet.PSN, again ...*packet.Packet) *Report {
	return newScript(t).a(sent...).b(ack(psn, packet.NAKSequence)).a(again...).report()
}

func requireBlameless(t *testing.T, r *Report, name string) {
	t.Helper()
	require.Empty(t, slices.Concat(bySeverity(r, Violation), bySeverity(r, Warning)), name)
}

func TestResendMustMatch(t *testing.T) {
	for _, at := range []packet.PSN{10, packet.MaxPSN - 1} {
		w := writeOf(at, 1000)
		two := at.Add(2)
		only := func(p ...*packet.Packet) []*packet.Packet { return p }
		add := func(n uint64) *packet.Packet {
			return with(request(packet.RCFetchAdd, at, 0), func(p *packet.Packet) { p.AtomicETH.Compare = n })
		}
		for want, r := range map[string]*Report{
			"was RC WRITE Middle in frame 3":        goBack(t, w, two, writeOf(two, 488)...),
			"WRITE has 488 bytes to come":           goBack(t, only(w[0], w[1], w[3]), two, writeOf(two, 488)...),
			"WRITE has 744 bytes to come":           goBack(t, only(w[0], send(at.Add(4))), at.Add(1), writeOf(two, 488)[0]),
			"does not fit after the RC WRITE Mid":   goBack(t, only(w[0], w[1], w[2], send(at.Add(4))), at.Add(3), request(packet.RCWriteLast, at.Add(3), 8)),
			"does not fit before the RC SEND Last":  goBack(t, only(send(at), request(packet.RCSendLast, two, 8)), at.Add(1), send(at.Add(1))),
			"has 12 bytes of payload, but had 8":    goBack(t, only(send(at)), at, request(packet.RCSendOnly, at, 12)),
			"000003e8 in frame 1":                   goBack(t, w, at, writeOf(at, 2000)[0]),
			"0002 after its BTH":                    goBack(t, only(add(1)), at, add(2)),
			"another address or rkey":               goBack(t, only(readOf(at, 0x1000, 8)), at, readOf(at, 0x2000, 8)),
			"advances the address by an MTU for ea": goBack(t, only(readOf(at, 0, 16384)), two, readOf(two, 0, 8192)),
		} {
			requireOnly(t, r, Violation, want)
		}
	}
}

func TestLegalResends(t *testing.T) {
	flagged := with(send(1), func(p *packet.Packet) { p.AckReq, p.FECN, p.BECN, p.MigReq = false, true, true, true })
	marked := newScript(t).a(send(1)).b(ack(1, packet.NAKSequence))
	marked.class = packet.ECNCongestion
	long := []*packet.Packet{readOf(1, 0x1000, 16384), send(17)}
	for name, r := range map[string]*Report{
		"other flags and ECN": marked.a(flagged).report(),
		"mid-message":         goBack(t, writeOf(1, 1000), 3, writeOf(1, 1000)[2:]...),
		"the whole message":   goBack(t, writeOf(1, 1000), 3, writeOf(1, 1000)...),
		"READ part-way":       goBack(t, long, 3, readOf(3, 0x1800, 14336), send(17)),
		"READ in pieces":      goBack(t, long, 1, readOf(1, 0x1000, 1024), readOf(2, 0x1400, 2048), readOf(4, 0x1c00, 13312)),
		"READ, then all":      goBack(t, []*packet.Packet{readOf(3, 0x1800, 14336), send(17)}, 1, long...),
		"empty READ":          goBack(t, []*packet.Packet{readOf(1, 5, 0)}, 1, readOf(1, 0, 0)),
	} {
		requireBlameless(t, r, name)
	}
}

func TestResendWithOtherDataIsAWarning(t *testing.T) {
	r := goBack(t, []*packet.Packet{send(1)}, 1, with(send(1), func(p *packet.Packet) { p.Payload[7] = 1 }))
	requireOnly(t, r, Warning, "other data than in frame 1")
}

func TestQPConnectedAnewAtTheSamePSNIsNoViolation(t *testing.T) {
	first := func() *script { return newScript(t).a(writeOf(0, 2000)...) }
	for name, s := range map[string]*script{
		"all acknowledged":  first().b(ack(7, packet.Ack)),
		"part acknowledged": first().b(ack(2, packet.Ack)),
		"one direction":     first(),
		"refused":           first().b(ack(1, packet.NAKRemoteAccess)),
		"not ready":         first().b(ack(0, packet.RNRNAK(0))),
	} {
		before := len(s.frames)
		s.wait(time.Second).a(writeOf(0, 600)...).a(readOf(3, 0, 4096), readOf(4, 0, 4096), send(5)).b(ack(5, packet.Ack))
		require.Contains(t, strings.Join(bySeverity(s.report(), Warning), "\n"), "unless the QP was connected anew", name)
		for lost := before; lost <= len(s.frames); lost++ {
			frames := slices.Delete(slices.Clone(s.frames), lost, min(lost+1, len(s.frames)))
			require.Empty(t, bySeverity(analyse(t, pcapOf(ethernetLink, frames)), Violation), "%s, without %d", name, lost)
		}
	}
	// CM would have shown a new connection.
	r := newScript(t).connect(256, 1).a(send(100)).b(ack(100, packet.Ack)).wait(timeout).a(read(100)).report()
	requireOnly(t, r, Violation, "was RC SEND Only")
}

func TestQPConnectedAnewWhereItStoppedIsNoViolation(t *testing.T) {
	timedOut := func() *script { return newScript(t).a(writeOf(0, 2000)...).b(ack(2, packet.Ack)).wait(timeout) }
	r := timedOut().a(writeOf(3, 600)...).b(ack(5, packet.Ack)).report()
	requireOnly(t, r, Warning, "unless the QP was connected anew")
	// No connection starts in the middle of a message.
	r = timedOut().a(request(packet.RCWriteLast, 3, 256)).report()
	requireOnly(t, r, Violation, "was RC WRITE Middle")
	// A simulated device may take this long to act on a NAK.
	r = newScript(t).a(writeOf(0, 2000)...).b(ack(3, packet.NAKSequence)).wait(timeout).a(writeOf(3, 600)[0]).report()
	requireOnly(t, r, Violation, "was RC WRITE Middle")
}

func TestPSNsComeRoundAgain(t *testing.T) {
	s := newScript(t)
	for i := range 70 { // twice round, with other addresses the second time
		psn := packet.PSN(0).Add(i << 19)
		s.a(readOf(psn, uint64(i), 8)).b(data(psn))
	}
	requireBlameless(t, s.report(), "")
}

func TestHistoryIsBounded(t *testing.T) {
	spent, kept := 0, 0
	for range 2 * historyBudget / maxHistory {
		var h history
		for psn := range packet.PSN(maxHistory + 1) {
			h.makeRoom(psn, &spent)
			h.records = append(h.records, record{psn: psn})
		}
		require.LessOrEqual(t, cap(h.records), maxHistory)
		kept += cap(h.records) - minHistory
	}
	require.LessOrEqual(t, kept, historyBudget)
}

func TestReservedNAKEndsNothing(t *testing.T) {
	r := newScript(t).a(send(1)).b(ack(1, 0x65), ack(1, packet.Ack)).report()
	requireOnly(t, r, Violation, "reserved syndrome 0x65")
	require.Zero(t, r.Connections[0].Ends[1].FatalNAKs)
}

func TestIPAndUDPLengthsMustAgree(t *testing.T) {
	for _, addr := range []string{"10.0.0.1", "fd00::1"} {
		s := newScript(t)
		s.addrs[0] = netip.MustParseAddr(addr)
		s.addrs[1] = s.addrs[0].Next()
		s.a(send(1))
		s.frames[0].data[map[bool]int{true: 14 + 3, false: 14 + 5}[s.addrs[0].Is4()]] -= 4
		requireOnly(t, s.report(), Violation, "leaves 20 bytes from BTH to ICRC, but the UDP header's leaves 24")
	}
}

func TestCutGSOSendAsLongAsAnotherMTU(t *testing.T) {
	s := newScript(t).a(writeOf(1, 4*256+208)...) // three Middles and this Last are as long as a Middle of 1024
	var run []byte
	for _, f := range s.frames[1:] {
		run = append(run, f.data[42:]...)
	}
	s.frames = s.frames[:1]
	s.raw(s.envelope(0), run)
	s.frames[1].data = s.frames[1].data[:400]
	require.Empty(t, bySeverity(s.report(), Violation))
}

func TestCopiesHideNothing(t *testing.T) {
	s := newScript(t)
	e, roce := s.envelope(0), with(send(1), func(p *packet.Packet) { p.DestQP = 0x22 }).Append(nil)
	e.ID = 0x1234
	e.Seal(roce)
	r := s.raw(e, roce).wait(timeout).raw(e, roce).report()
	require.Equal(t, []int{0, 1}, []int{r.Copies, r.Retransmits}, "a constant IP ID")

	s = newScript(t).a(request(packet.RCSendOnly, 1, 64))
	damaged := each(s.frames, func(b []byte) []byte {
		b[len(b)-8] ^= 1
		return b
	})
	require.Equal(t, 1, analyse(t, pcapngIn(le, 9, nanoseconds, twice(s.frames, damaged))).ICRCBad, "damaged between two interfaces")
}

func TestMissingPacketsArePlaced(t *testing.T) {
	missing := map[int][]Gap{}
	s := newScript(t).a(send(1), send(3), send(4), send(5), send(6)).b(ack(2, packet.NAKSequence)).
		a(send(3), send(5), send(7)).b(ack(9, packet.Ack))
	analyse(t, pcapOf(ethernetLink, s.frames), Options{OnPacket: func(p Packet) {
		if p.Missing != nil {
			missing[p.Frame] = p.Missing
		}
	}})
	from := s.addrs[0]
	require.Equal(t, map[int][]Gap{
		2: {{from, 2, 1, false}}, 7: {{from, 2, 1, true}}, 8: {{from, 4, 1, true}}, 9: {{from, 6, 1, true}}, 10: {{from, 8, 2, false}},
	}, missing)
}
