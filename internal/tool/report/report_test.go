package report

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
)

func TestProgress(t *testing.T) {
	var terminal strings.Builder
	p := &Progress{Reader: strings.NewReader(strings.Repeat("x", 4000)), Size: 4000, Terminal: &terminal}
	for range 2 {
		_, err := io.ReadFull(p, make([]byte, 1000))
		require.NoError(t, err)
	}
	require.Equal(t, "\r[===============               ]  50%  2 kB read", terminal.String())
	p.Erase()
	require.True(t, strings.HasSuffix(terminal.String(), "     \r"))
}

func TestSummaryOpensWithItsVerdictAndPutsTheWorstFirst(t *testing.T) {
	end := func(addr string) [2]analyze.End {
		return [2]analyze.End{{Addr: netip.MustParseAddr(addr)}, {Addr: netip.IPv6Loopback()}}
	}
	summary := Summary(&analyze.Report{
		Packets: 2, Violations: 1, TimeLost: time.Second, Filter: analyze.Filter{QPNs: []packet.QPN{0x11}},
		Connections: []analyze.Connection{{Ends: end("10.0.0.1"), Pairing: analyze.PairedByCM}, {Ends: end("10.0.0.2"), TimeLost: time.Second}},
		Findings:    []analyze.Finding{{Severity: analyze.Info, Frame: 1, Message: "routine"}, {Severity: analyze.Violation, Frame: 2, Message: "broken"}},
	}, 1)
	require.True(t, strings.HasPrefix(summary, "1 violation.\n10.0.0.2 QP ? <-> ::1 QP ? lost 1s to resends.\n"), summary)
	require.Contains(t, summary, "Set-up: captured for 1 of 2 connections\nFilter: --qpn 0x000011\n")
	require.NotContains(t, summary, "10.0.0.1")
	require.Contains(t, summary, "violation at 0.000000 s, broken\n  and 1 more finding; --all lists them\n")
}

func TestConnectionsOfSlowHostsRankAfterThoseThatLostTime(t *testing.T) {
	host := func(n byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, n}) }
	between := func(a, b byte) [2]analyze.End { return [2]analyze.End{{Addr: host(a)}, {Addr: host(b)}} }
	r := &analyze.Report{
		Connections: []analyze.Connection{{Ends: between(1, 2)}, {Ends: between(3, 1)}, {Ends: between(3, 4)}, {Ends: between(1, 5), TimeLost: 1}},
		SlowHosts:   []analyze.SlowHost{{Addr: host(4), AckDelay: time.Second}, {Addr: host(3), AckDelay: time.Millisecond}},
	}
	require.Equal(t, []int{3, 2, 1, 0}, ranked(r, Short))
}

// pageOf returns the page for some WRITEs on eight connections. Those that are lost go again after a timeout.
func pageOf(t *testing.T, title string, writes int, lost func(i int) bool, payload []byte) (*analyze.Report, string) {
	var pcap bytes.Buffer
	w := capture.NewWriter(&pcap)
	now := time.Unix(1, 0)
	id := uint16(0)
	put := func(from, to byte, p packet.Packet) {
		id++
		now = now.Add(7 * time.Microsecond)
		e := packet.Envelope{Src: netip.AddrFrom4([4]byte{10, 0, 0, from}), Dst: netip.AddrFrom4([4]byte{10, 0, 0, to}), ID: id}
		roce := p.Append(nil)
		e.Seal(roce)
		w.WritePacket(now, e, roce)
	}
	for i := range writes {
		host := byte(2 + i%8)
		psn := packet.PSN(i%8*1000000 + i/8)
		write := packet.Packet{BTH: packet.BTH{Opcode: packet.RCWriteOnly, DestQP: 2, PSN: psn, AckReq: true}, RETH: packet.RETH{Addr: uint64(i) << 30, Length: 16}}
		write.SetPayload(fmt.Appendf(nil, "%s%04d", payload, i%10000))
		if lost(i) {
			put(host, 1, write)
			now = now.Add(67*time.Millisecond + time.Duration(i))
		}
		put(host, 1, write)
		put(1, host, packet.Packet{BTH: packet.BTH{Opcode: packet.RCAck, DestQP: 3, PSN: psn}, AETH: packet.AETH{Syndrome: packet.Ack, MSN: packet.MSN(i)}})
	}
	require.NoError(t, w.Close())
	r, err := analyze.Read(bytes.NewReader(pcap.Bytes()), analyze.Options{})
	require.NoError(t, err)
	page, err := ReadPage(title, r, &pcap)
	require.NoError(t, err)
	var html strings.Builder
	require.NoError(t, page.WriteHTML(&html))
	return r, html.String()
}

func TestPageKeepsThePacketsAroundItsFindingsAndStaysSmall(t *testing.T) {
	for _, every := range []int{4000, 20} {
		r, html := pageOf(t, "", 8000, func(i int) bool { return i%every == every-1 }, []byte("twelve bytes"))
		t.Log(len(html), "bytes")
		require.Less(t, len(html), 2_000_000)
		require.LessOrEqual(t, strings.Count(html, `class="step arrow `), maxPagePackets)
		findings := worstFindings(r)
		require.Equal(t, 8000/every, len(findings)+r.Omitted)
		for _, f := range findings[:min(len(findings), maxPageItems)] {
			for frame := f.Frame - 1; frame <= f.Frame+1; frame++ { // the original, the resend and its ACK
				require.True(t, strings.Contains(html, fmt.Sprintf(`id="frame%d"`, frame)), frame)
			}
		}
		for _, link := range regexp.MustCompile(`href="#(\w+)"`).FindAllStringSubmatch(html, -1) {
			require.True(t, strings.Contains(html, `id="`+link[1]+`"`), link[1])
		}
	}
	_, html := pageOf(t, "", maxPagePackets/2, func(int) bool { return false }, []byte("twelve bytes"))
	t.Log(len(html), "bytes")
	require.Equal(t, maxPagePackets, strings.Count(html, `class="step arrow `))
	require.Less(t, len(html), 2_000_000)
}

func TestPageTreatsCapturedTextAsText(t *testing.T) {
	const markup = "</script><i>"
	_, html := pageOf(t, markup, 1, func(int) bool { return false }, []byte(markup))
	require.NotContains(t, html, markup)
	require.Contains(t, html, "<h1>&lt;/script&gt;&lt;i&gt;")
	require.Contains(t, html, `\u003c/script\u003e\u003ci\u003e`, "the payload")
}
