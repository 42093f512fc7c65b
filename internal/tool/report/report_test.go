package report

import (
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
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

func TestSummaryPutsTheGravestFindingsFirst(t *testing.T) {
	summary := Summary(&analyze.Report{Packets: 2, Violations: 1, Findings: []analyze.Finding{
		{Severity: analyze.Info, Frame: 1, Message: "routine"}, {Severity: analyze.Violation, Frame: 2, Message: "broken"},
	}}, 1)
	require.Contains(t, summary, "violation broken\n  and 1 more findings; --all lists them\n\n1 violation.\n")
}

func TestPageTreatsCapturedTextAsText(t *testing.T) {
	const markup = "<img src=x>"
	send := packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly}}
	send.SetPayload([]byte(markup))
	roce, host := send.Append(nil), netip.MustParseAddr("10.0.0.1")
	var page Page
	for range MaxPagePackets + 1 {
		page.Add(analyze.Packet{Envelope: packet.Envelope{Src: host, Dst: host.Next()}, Bytes: roce, Length: len(roce), Note: markup})
	}
	drawn := page.Finish(markup, &analyze.Report{Findings: []analyze.Finding{{Message: markup}}})
	require.Len(t, drawn.Ladder.Steps, 1+MaxPagePackets)
	drawn.Ladder.Steps = drawn.Ladder.Steps[:2]
	var html strings.Builder
	require.NoError(t, drawn.WriteHTML(&html))
	require.NotContains(t, html.String(), "<img")
	require.Equal(t, 5, strings.Count(html.String(), "&lt;img src=x&gt;"), "in both titles, the summary, the note and the payload")
	require.Contains(t, html.String(), "first 2000 of 2001 packets")
}
