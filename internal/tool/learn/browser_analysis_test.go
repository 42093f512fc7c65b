//go:build browser

package learn_test

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/tool/report"
	"github.com/gorxe/gorxe/packet"
)

func writeLoss(t *testing.T) string {
	path, err := filepath.Abs("../../../testdata/kernel-rxe/write-loss.pcap")
	require.NoError(t, err)
	return path
}

// savedAnalysis returns the path of the page that `gorxe analyze --html` makes of a capture.
func savedAnalysis(t *testing.T, path string) string {
	pcap, err := os.ReadFile(path)
	require.NoError(t, err)
	var page report.Page
	result, err := analyze.Read(bytes.NewReader(pcap), analyze.Options{OnPacket: page.Add})
	require.NoError(t, err)
	var html bytes.Buffer
	require.NoError(t, page.Finish(filepath.Base(path), result).WriteHTML(&html))
	saved := filepath.Join(t.TempDir(), "saved.html")
	require.NoError(t, os.WriteFile(saved, html.Bytes(), 0o600))
	return saved
}

func analysisLeadsToItsFrames(t *testing.T, v visit) {
	// shownAt returns the text of what the reader sees in the middle of an element.
	shownAt := func(selector string) (text string) {
		v.evaluate(`{
			const box = document.querySelector("`+selector+`").getBoundingClientRect();
			document.elementFromPoint(box.x + box.width/2, box.y + box.height/2)?.closest("li")?.innerText ?? "" }`, &text)
		return text
	}
	fitsTheWindow(t, v, "analysis")
	v.resize(1400, 860)
	for range 2 { // the second time, the address does not change
		v.click(".listing a", "frame 58")
		v.until(`document.querySelector("#frame58[aria-current]:focus")`)
		require.Contains(t, shownAt("#frame58"), "#58 WRITE Last")
		require.Equal(t, "192.0.2.3\n192.0.2.2", shownAt(".ends"))
		v.number(`document.activeElement.blur(), 0`)
	}
	v.screenshot("analyze-frame")
	require.Contains(t, v.text("li:has(+ li > #frame50) .missing.left"), "psn 1979855 missing")
	require.Contains(t, v.text("li:has(+ li > #frame58) .missing.left"), "resend of psn 1979855 missing")
	v.click("#detail a", "frame 57")
	v.until(`document.querySelector("#frame57[aria-current]")`)
}

func capturedTextStaysText(t *testing.T, v visit) {
	const markup = "</pre><u>x</u>"
	send := packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, DestQP: 2}}
	send.SetPayload([]byte(markup))
	var pcap bytes.Buffer
	w, host := capture.NewWriter(&pcap), netip.MustParseAddr("10.0.0.1")
	w.WritePacket(time.Now(), packet.Envelope{Src: host, Dst: host.Next()}, send.Append(nil))
	require.NoError(t, w.Close())
	path := filepath.Join(t.TempDir(), "<u>name")
	require.NoError(t, os.WriteFile(path, pcap.Bytes(), 0o600))
	v.open("file://" + savedAnalysis(t, path))
	require.Equal(t, "<u>name", v.text("h1"))
	require.Contains(t, v.text("#detail"), markup)
	require.Empty(t, v.text("u"))
}
