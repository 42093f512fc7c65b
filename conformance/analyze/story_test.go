package analyze

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/packet"
)

func to(qp packet.QPN, p *packet.Packet) *packet.Packet {
	return with(p, func(p *packet.Packet) { p.DestQP = qp })
}

func messages(r *Report) string {
	return strings.Join(slices.Concat(bySeverity(r, Violation), bySeverity(r, Warning), bySeverity(r, Info)), "\n")
}

func TestAcksStoredBeforeTheirRequestsAreNoResends(t *testing.T) {
	for _, idle := range []time.Duration{0, 2 * time.Millisecond, timeout} {
		s := newScript(t)
		s.tick = time.Microsecond
		for psn := range packet.PSN(20) {
			for qp := range packet.QPN(3) {
				at := psn.Add(100000 * int(qp))
				s.wait(idle).b(to(0x11+qp, ack(at, packet.Ack))).a(to(0x21+qp, send(at)))
			}
		}
		r := s.report()
		require.Empty(t, r.Findings)
		require.Len(t, r.Connections, 3)
		require.Equal(t, map[string]int{"SEND": 20}, r.Connections[0].Ends[1].Operations)
	}
}

func TestMirrorThatDoublesASenderWithNoIDs(t *testing.T) {
	s := newScript(t)
	for i := range 20 {
		w := writeOf(packet.PSN(4*i), 1000)
		s.wait(time.Millisecond).a(w...)
		if i == 15 {
			s.b(ack(61, packet.NAKSequence)).wait(300 * time.Microsecond).a(w[1:]...)
		}
		s.b(ack(w[3].PSN, packet.Ack))
	}
	for _, lag := range []time.Duration{0, time.Microsecond, 25 * time.Microsecond} {
		frames := slices.Clone(s.frames)
		for _, f := range s.frames {
			frames = append(frames, frame{at: f.at + lag, data: f.data})
		}
		slices.SortStableFunc(frames, func(x, y frame) int { return int(x.at - y.at) })
		r := analyse(t, pcapOf(ethernetLink, frames))
		require.Equal(t, []int{1, 3}, []int{r.SequenceNAKs, r.Retransmits}, lag)
		require.InDelta(t, len(s.frames), r.Packets, 3, "%v: it takes a few copies to know them", lag)
		require.Equal(t, map[Cause]int{CauseSequenceNAK: 3}, r.Connections[0].Ends[0].Causes, lag)
	}
}

func TestSlowAnswerToANAKIsNoTimeout(t *testing.T) {
	for _, ms := range []time.Duration{6, 8, 17, 33, 50, 194} {
		for _, syndrome := range []packet.Syndrome{packet.NAKSequence, packet.RNRNAK(1)} {
			r := newScript(t).a(send(1), send(2)).b(ack(1, syndrome)).wait(ms*time.Millisecond).a(send(1), send(2)).report()
			require.Equal(t, map[Cause]int{CauseUnknown: 2}, r.Connections[0].Ends[0].Causes, "%d ms", ms)
			require.Greater(t, r.TimeLost, ms*time.Millisecond)
		}
	}
}

func TestRequestInsideAReadIsNoResend(t *testing.T) {
	responses := []*packet.Packet{
		request(packet.RCReadResponseFirst, 100, 1024), request(packet.RCReadResponseMiddle, 101, 1024), request(packet.RCReadResponseLast, 102, 352),
	}
	start := func() *script { return newScript(t).a(readOf(100, 0, 2400)) }
	for name, s := range map[string]*script{
		"after the responses":  start().b(responses...).wait(timeout).a(send(102), send(103)),
		"before the responses": start().a(send(101), send(102)).b(responses...),
		"another READ":         start().b(responses...).wait(timeout).a(readOf(101, 0x9000, 8), send(102)),
	} {
		r := s.report()
		require.Zero(t, r.Retransmits, name)
		require.Zero(t, r.TimeLost, name)
		require.Contains(t, messages(r), "does not fit after the RC READ with PSN 100 in frame 1", name)
	}
}

func TestRewrittenSourcePortIsOneFinding(t *testing.T) {
	rewritten := each(framesOf(t, "write-loss"), func(b []byte) []byte {
		if e, _, err := packet.ParseEnvelope(b[14:]); err == nil && e.Src == netip.MustParseAddr("192.0.2.3") {
			be.PutUint16(b[34:], 1234)
		}
		return b
	})
	r := analyse(t, pcapOf(ethernetLink, rewritten))
	requireOnly(t, r, Warning, "in 106 packets, but the capture shows port 1234; the receiver took them")
	require.Equal(t, []int{0, 0, 31}, []int{r.ICRCBad, r.Violations, r.Retransmits})

	// Nothing shows that these arrived, so it may be NAT on their real path.
	s := newScript(t).a(send(1), send(2))
	r = analyse(t, pcapOf(ethernetLink, each(s.frames, func(b []byte) []byte { return slices.Replace(b, 34, 36, 0xc0, 1) })))
	requireOnly(t, r, Violation, "right for UDP source port 4791 in 2 packets")
	require.Equal(t, []int{2, 2}, []int{r.ICRCBad, r.Violations})
}

func TestConstantICRCIsNamed(t *testing.T) {
	s := newScript(t).a(send(1), send(2), send(3))
	r := analyse(t, pcapOf(ethernetLink, each(s.frames, func(b []byte) []byte { return append(b[:len(b)-4], 0xde, 0xad, 0xbe, 0xef) })))
	require.Equal(t, 3, strings.Count(messages(r), "this constant in every packet"))
}

func TestIPChecksum(t *testing.T) {
	s := newScript(t).a(send(1), send(2)).b(ack(2, packet.Ack))
	s.frames[1].data[24] ^= 1
	requireOnly(t, s.report(), Violation, "PSN 2 has a wrong IPv4 header checksum")
	for _, f := range s.frames[:2] {
		clear(f.data[24:26])
	}
	requireBlameless(t, s.report(), "a NIC fills it in")
	s.frames = s.frames[:2]
	requireOnly(t, s.report(), Violation, "checksum is zero in 2 packets")
}

func TestAnswersToTheWrongPort(t *testing.T) {
	s := newScript(t)
	for range 4 {
		e, roce := s.envelope(0), to(0x22, send(1)).Append(nil)
		e.SrcPort = 0xc123
		e.Seal(roce)
		s.raw(e, roce).b(ack(1, packet.Ack)).wait(timeout)
		be.PutUint16(s.frames[len(s.frames)-1].data[36:], 0xc123)
	}
	for _, snaplen := range []int{58, 200} {
		r := analyse(t, pcapOf(ethernetLink, each(s.frames, func(b []byte) []byte { return b[:min(len(b), snaplen)] })))
		require.Contains(t, messages(r), "10.0.0.2 sent 4 RoCEv2 packets to UDP port 49443 at 10.0.0.1, the source port of the requests")
		require.Contains(t, messages(r), "the answers go to the wrong UDP port")
	}
}

func TestWholeMessageMissingFromACutCapture(t *testing.T) {
	for name, packets := range map[string][]*packet.Packet{
		"WRITEs":       slices.Concat(writeOf(0, 500), writeOf(4, 500)),
		"small WRITEs": slices.Concat(writeOf(1, 200), writeOf(4, 200), writeOf(5, 200)),
		"small SENDs":  {request(packet.RCSendOnly, 0, 200), request(packet.RCSendOnly, 1, 200), request(packet.RCSendOnly, 4, 200)},
	} {
		s := newScript(t).a(packets...)
		r := analyse(t, pcapOf(ethernetLink, each(s.frames, func(b []byte) []byte { return b[:128] })))
		require.Contains(t, messages(r), "the capture lacks the run of PSNs 2 to 3", name)
	}
}

func TestShortSnaplenIsNamed(t *testing.T) {
	for _, snaplen := range []int{10, 30, 40, 50} {
		r := analyse(t, pcapOf(ethernetLink, each(framesOf(t, "rping"), func(b []byte) []byte { return b[:snaplen] })))
		requireOnly(t, r, Warning, "the snaplen is too short")
	}
}

func TestArraysAreReadOneByOne(t *testing.T) {
	s := newScript(t).a(request(packet.RCSendOnly, 1, 280)).b(ack(1, packet.Ack))
	for _, form := range []string{"static unsigned char a[] = {\n%s\n};\n", "uint8_t face[334] =\n{ %s }; ", "  { %s },\n", "dead = bytes([%s])\n", "[%s],\n"} {
		var text strings.Builder
		for _, data := range [][]byte{s.frames[0].data[14:34], s.frames[0].data, s.frames[1].data[14:]} {
			fmt.Fprintf(&text, form, strings.ReplaceAll(fmt.Sprintf("% #x", data), " ", ", "))
		}
		r := analyse(t, []byte(text.String()))
		require.Equal(t, []int{3, 2, 0}, []int{r.Frames, r.Packets, r.ICRCBad + r.ICRCUnchecked}, form)
	}
}

func TestTheWorstFindingsAreKept(t *testing.T) {
	s := newScript(t)
	const losses = 3 * maxFindings
	for i := range packet.PSN(losses) {
		qp, psn := packet.QPN(i%40), i%40*10000+i/40*3
		from, back := func(n packet.PSN) *packet.Packet { return to(0x200+qp, send(psn+n)) }, 0x100+qp
		s.a(from(1), from(2)).b(to(back, ack(psn+1, packet.NAKSequence))).a(from(1), from(2)).b(to(back, ack(psn+2, packet.Ack)))
	}
	r := s.a(to(0x200, send(300))).wait(timeout).a(to(0x200, send(300))).report()
	worst := slices.MinFunc(r.Findings, WorstFirst)
	require.Contains(t, worst.Message, "the ACK timeout expired")
	require.Equal(t, r.Duration, worst.Time)
	require.InDelta(t, maxFindings, len(r.Findings), float64(topicCount))
	require.Equal(t, 1, strings.Count(messages(r), "the capture missed it and the devices did not"))
}

func TestSlowHostAndPauseSourceAreNamed(t *testing.T) {
	s := newScript(t)
	for psn := range packet.PSN(8) {
		for host := range byte(5) {
			s.addrs[1] = netip.AddrFrom4([4]byte{10, 0, 1, host})
			s.a(send(psn))
			if host == 3 || host == 1 && psn == 0 { // one stall does not make a slow host
				s.wait(time.Millisecond)
			}
			s.b(ack(psn, packet.Ack))
			s.frames[len(s.frames)-1].data[11] = 0x10 + host
		}
		s.frames = append(s.frames, frame{at: s.now, data: unhex("0180c2000001 020000000013 8808 0001 ffff")})
	}
	r := s.report()
	requireOnly(t, r, Warning, "10.0.1.3 takes 1.01ms to acknowledge")
	require.Len(t, r.PauseSources, 1)
	require.Equal(t, "02:00:00:00:00:13 (10.0.1.3)", r.PauseSources[0].Name())
	require.Equal(t, 8, r.PauseSources[0].Link)
}

func TestOutageThatOutlastsTheCapture(t *testing.T) {
	r := newScript(t).a(send(1)).b(ack(1, packet.Ack)).a(send(2)).wait(50 * time.Millisecond).a(send(3)).report()
	require.Contains(t, messages(r), "PSN 2 has no answer in the last 50ms of the capture")
}

func TestTimelineAddsUp(t *testing.T) {
	file := pcapOf(ethernetLink, append(framesOf(t, "read-bw"), framesOf(t, "write-loss")...))
	for _, options := range []Options{{}, {QPNs: []packet.QPN{0x1b}}} {
		r := analyse(t, file, options)
		var sum, want Activity
		for _, interval := range r.Timeline {
			sum.add(interval.Activity)
		}
		for _, c := range r.Connections {
			want.Bytes += c.Ends[0].Bytes + c.Ends[1].Bytes
		}
		want.Retransmits = 31
		want.NAKs = 5
		require.Equal(t, want, sum)
		require.Greater(t, len(r.Timeline), maxIntervals/2)
		require.LessOrEqual(t, len(r.Timeline), maxIntervals)
	}
}

// manyQPs has each of n QPs send one request, and then n others answer, in the opposite order, with PSNs that are off by miss.
func manyQPs(t testing.TB, n, miss int) []byte {
	s := newScript(t)
	for i := range n {
		s.a(to(packet.QPN(2+i), send(packet.PSN(7*i))))
	}
	for i := n - 1; i >= 0; i-- {
		s.b(to(packet.QPN(2+i), ack(packet.PSN(7*i+miss), packet.Ack)))
	}
	return pcapOf(ethernetLink, s.frames)
}

func TestManyQPsArePaired(t *testing.T) {
	r := analyse(t, manyQPs(t, 3000, 0))
	require.Len(t, r.Connections, 3000)
	for _, c := range r.Connections {
		require.Equal(t, PairedByPSN, c.Pairing)
		require.Equal(t, c.Ends[0].QPN, c.Ends[1].QPN)
	}
}

func BenchmarkQPsThatNeverPair(b *testing.B) {
	for _, n := range []int{maxFlows / 8, maxFlows / 2} {
		file := manyQPs(b, n, 1<<22)
		b.Run(fmt.Sprint(2*n), func(b *testing.B) {
			for b.Loop() {
				analyse(b, file)
			}
		})
	}
}

// Captures of hardware are other people's, so they are not in the repository.
func TestCapturesOfOtherDevicesGiveOnlyTrueFindings(t *testing.T) {
	names, err := filepath.Glob("../../../shared/captures/[pr]*/*.pcap")
	require.NoError(t, err)
	if len(names) == 0 {
		t.Skip("no captures of hardware beside the repository")
	}
	want := map[string][]string{
		"df-clear.pcap":           {"without the IPv4 DF flag"},
		"resumes-with-first.pcap": {"RC WRITE First with PSN 2 does not fit after", "a slow answer to the NAK in frame 4", "refuses PSN 2"},
	}
	for _, name := range names {
		if strings.Contains(name, "rocev1") {
			continue
		}
		file, err := os.ReadFile(name)
		require.NoError(t, err)
		r := analyse(t, file)
		require.NotZero(t, r.Packets, name)
		require.Len(t, r.Findings, len(want[filepath.Base(name)]), name)
		for _, text := range want[filepath.Base(name)] {
			require.Contains(t, messages(r), text)
		}
	}
}
