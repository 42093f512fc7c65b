//go:build browser

package learn_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/conformance/random"
	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/tool/conform"
	"github.com/gorxe/gorxe/internal/tool/report"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
	"github.com/gorxe/gorxe/trace"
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
	result, err := analyze.Read(bytes.NewReader(pcap), analyze.Options{})
	require.NoError(t, err)
	page, err := report.ReadPage(filepath.Base(path), result, bytes.NewReader(pcap))
	require.NoError(t, err)
	var html bytes.Buffer
	require.NoError(t, page.WriteHTML(&html))
	saved := filepath.Join(t.TempDir(), "saved.html")
	require.NoError(t, os.WriteFile(saved, html.Bytes(), 0o600))
	return saved
}

func analysisLeadsToItsFrames(t *testing.T, v visit) {
	// shownAt returns the text of what the reader sees in the middle of an element.
	shownAt := func(selector string) (text string) {
		v.Evaluate(`{
			const box = document.querySelector("`+selector+`").getBoundingClientRect();
			document.elementFromPoint(box.x + box.width/2, box.y + box.height/2)?.closest("li")?.innerText ?? "" }`, &text)
		return text
	}
	fitsTheWindow(t, v, "analysis")
	v.Resize(1400, 860)
	for range 2 { // the second time, the address does not change
		v.Click("#findings a", "frame 58")
		v.Until(`document.querySelector("#frame58[aria-current]:focus")`)
		require.Contains(t, shownAt("#frame58"), "#58 WRITE Last")
		require.Equal(t, "192.0.2.3\n192.0.2.2", shownAt(".ends"))
		v.Do(`document.activeElement.blur()`)
	}
	v.Screenshot("analyze-frame")
	require.Contains(t, v.Text("li:has(+ li > #frame50) .missing.left"), "psn 1979855 missing")
	require.Contains(t, v.Text("li:has(+ li > #frame58) .missing.left"), "resend of psn 1979855 missing")
	v.Click("#detail a", "frame 57")
	v.Until(`document.querySelector("#frame57[aria-current]")`)
}

// outage returns the path of a capture of eight connections to one server, the sixth of which is cut for a while near the end.
func outage(t *testing.T) string {
	var pcap bytes.Buffer
	w := capture.NewWriter(&pcap)
	network := rxetest.Must(sim.New(sim.Config{Seed: 1, Faults: fault.Spec{Aimed: []fault.Aim{{Action: fault.Drop, Op: packet.OpWrite, Nth: 2002}}}}))
	open := func() *rxetest.Host {
		return rxetest.NewHost(t, rxetest.Must(network.Open(rxe.Config{Tracer: func(e trace.Event) {
			if e.Kind == trace.PacketSent {
				w.WritePacket(e.Time, e.Envelope, e.Packet)
			}
		}})), 1<<14)
	}
	server := open()
	cut := false
	network.Intercept(func(p sim.Packet) fault.Action {
		if cut && p.Envelope.Src == netip.MustParseAddr("10.0.0.7") {
			return fault.Drop
		}
		return 0
	})
	network.After(800*time.Millisecond, func() { cut = true })
	network.After(900*time.Millisecond, func() { cut = false })
	for i := range 8 {
		client := open()
		rxetest.Connect(t, client.QP, server.NewQP(rxe.QPConfig{}), func(a *rxe.Attr) { a.PathMTU = 1024 })
		busy := false
		for at := time.Duration(i) * 400 * time.Microsecond; at < time.Second; at += 4 * time.Millisecond {
			network.After(at, func() {
				if busy && rxetest.Must(client.CQ.Poll(make([]rxe.Completion, 1))) == 0 {
					return
				}
				busy = true
				client.Post(rxe.SendWR{Op: rxe.OpWrite, SGEs: client.SGEs(0, 4000), Remote: server.MR.Remote(0)})
			})
		}
	}
	network.Run(time.Second)
	require.NoError(t, w.Close())
	path := filepath.Join(t.TempDir(), "outage.pcap")
	require.NoError(t, os.WriteFile(path, pcap.Bytes(), 0o600))
	return path
}

func analysisShowsAnOutage(t *testing.T, v visit) {
	v.Open("file://" + savedAnalysis(t, outage(t)))
	require.Contains(t, v.Text("#verdict"), "The worst is 10.0.0.7 QP")
	require.Contains(t, v.Text("#connections li:first-child"), "10.0.0.7")
	fitsTheWindow(t, v, "outage")
	for _, width := range []int{390, 1280} {
		v.Resize(width, 800)
		// Nothing of the summary is cut off or too small to read.
		require.Zero(t, v.Number(`[...document.querySelectorAll("section, section p, section li")].filter(e =>
			e.scrollWidth > e.clientWidth + 1 || parseFloat(getComputedStyle(e).fontSize) < 12).length`), width)
		v.Do(`scrollTo(0, 0)`)
		v.Screenshot(fmt.Sprint("outage-top-", width))
		v.Click(`.columns a[title*="resend"]:nth-child(n+100)`, "")
		v.awaitFocus(chosenStep, "the ACK timeout expired")
		v.Screenshot(fmt.Sprint("outage-packets-", width))
		v.Press("Escape")
	}

	v.Click("#detail button", "this connection alone")
	v.Until(`document.querySelector("li[hidden] .step") && document.querySelector(".step:focus")?.innerText.includes("timeout expired")`)
	v.Click("#detail button", "every connection")
	v.Click("#connections a", "show alone")
	v.Until(`document.getElementById("only").value != ""`)
	require.Equal(t, 2.0, v.Number(`new Set([...document.querySelectorAll("li:not([hidden]) .label small")].map(e => e.innerText)).size`), "one QP at each end")
	require.Contains(t, v.Text(".ends:not([hidden])"), "10.0.0.7")
	v.Screenshot("outage-alone")
	v.Click("#findings li:last-child a", "frame") // of another connection
	v.Until(`document.getElementById("only").value == "" && document.querySelector(".step:focus")`)
}

func analysisShowsDetail(t *testing.T, v visit) {
	v.Resize(1280, 800)
	v.Open("file://" + savedAnalysis(t, filepath.Join(filepath.Dir(writeLoss(t)), "rping.pcap")))
	v.Click("#cm a", "frame")
	v.Until(`/StartingPSN\s+\d+/.test(document.getElementById("detail").innerText)`)
	v.Screenshot("analyze-cm")

	var pcap bytes.Buffer
	w := capture.NewWriter(&pcap)
	host := netip.MustParseAddr("10.0.0.1")
	for i, addr := range []uint64{0x1000, 0x2000} {
		write := packet.Packet{BTH: packet.BTH{Opcode: packet.RCWriteOnly, DestQP: 2}, RETH: packet.RETH{Addr: addr, Length: 4}}
		write.SetPayload([]byte{1, 2, 3, byte(i)})
		e := packet.Envelope{Src: host, Dst: host.Next()}
		roce := write.Append(nil)
		e.Seal(roce)
		w.WritePacket(time.Unix(int64(1+i), 0), e, roce)
	}
	require.NoError(t, w.Close())
	path := filepath.Join(t.TempDir(), "differs.pcap")
	require.NoError(t, os.WriteFile(path, pcap.Bytes(), 0o600))
	v.Open("file://" + savedAnalysis(t, path))
	v.Click("#findings a", "frame 2")
	v.Until(`/RETH Address\s+0x1000\s+0x2000\s+Payload from byte 3\s+00\s+01/.test(document.querySelector("#detail .state")?.innerText)`)
	v.Screenshot("analyze-differs")
}

func capturedTextStaysText(t *testing.T, v visit) {
	const markup = "</pre><u>x</u>"
	send := packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, DestQP: 2}}
	send.SetPayload([]byte(markup))
	var pcap bytes.Buffer
	w := capture.NewWriter(&pcap)
	host := netip.MustParseAddr("10.0.0.1")
	w.WritePacket(time.Now(), packet.Envelope{Src: host, Dst: host.Next()}, send.Append(nil))
	require.NoError(t, w.Close())
	path := filepath.Join(t.TempDir(), "<u>name")
	require.NoError(t, os.WriteFile(path, pcap.Bytes(), 0o600))
	v.Open("file://" + savedAnalysis(t, path))
	require.Equal(t, "<u>name", v.Text("h1"))
	require.Contains(t, v.Text("#detail"), markup)
	require.Empty(t, v.Text("u"))
}

func conformanceTablesFit(t *testing.T, v visit) {
	report := conform.Report{
		Cases:  []conformance.Result{{Name: "responder/a-family-with-a-long-name/only", Outcome: conformance.Pass, Source: "CA17-9"}},
		Random: &random.Summary{Coverage: random.Coverage{{Role: "responder", Operation: "WRITE with immediate", Length: "several packets"}}},
	}
	var page bytes.Buffer
	require.NoError(t, report.WriteHTML(&page))
	path := filepath.Join(t.TempDir(), "report.html")
	require.NoError(t, os.WriteFile(path, page.Bytes(), 0o600))
	v.Open("file://" + path)
	require.Equal(t, 3.0, v.Number(`document.querySelectorAll("table").length`))
	for _, width := range []int{360, 761, 1400} {
		v.Resize(width, 860)
		require.Zero(t, v.Number(`[...document.querySelectorAll("html, section, table")].filter(e => e.scrollWidth > e.clientWidth + 1).length`), "at %d px", width)
		v.Screenshot(fmt.Sprint("conform-", width))
	}
}
