//go:build browser

package learn

import (
	"bytes"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance/analyze"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/internal/tool/report"
	"github.com/gorxe/gorxe/packet"
)

func TestPageInChromium(t *testing.T) {
	server := httptest.NewServer(Handler())
	defer server.Close()
	b := startBrowser(t)
	inChromium := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.t, b.requests, b.errors = t, nil, nil
			test(t)
			require.Empty(t, b.errors)
			for _, url := range b.requests {
				require.Regexp(t, `^(file:|data:|`+server.URL+`/)`, url, "the page needs no network")
			}
		})
	}

	inChromium("a click drops a packet", func(t *testing.T) {
		b.open(server.URL)
		b.screenshot("packet")
		b.loading(func() { b.click("nav a", "Messages and packets") })
		require.NotContains(t, b.text(".ladder"), "NAK")
		b.click(".step", "WRITE Middle  psn 101")
		require.Contains(t, strings.ReplaceAll(b.text(".bits"), "\n", ""), "PSN101000000000000000001100101")
		require.Regexp(t, `Next PSN to send\s+104\s+500`, b.text(".state"))

		b.loading(func() { b.click(".actions a", "Drop") })
		require.Contains(t, b.text(".lost[aria-current]"), "WRITE Middle  psn 101")
		require.Contains(t, b.text(".ladder"), "NAK (sequence error)  psn 101")
		require.Contains(t, b.text(".ladder"), "psn 103  428 B  again")
		var scrolled int
		b.evaluate("scrollY", &scrolled)
		require.Zero(t, scrolled, "the page stays where it was")

		b.loading(func() { b.click(".change", "drop packet 2") })
		require.NotContains(t, b.text(".ladder"), "NAK")
	})

	inChromium("a NAK shows its syndrome and what changed", func(t *testing.T) {
		defer b.resize(1400, 860)
		b.resize(1340, 790)
		b.open(server.URL + "/loss")
		b.click(".step", "NAK (sequence error)")
		require.Contains(t, strings.ReplaceAll(b.text(".bits"), "\n", ""), "NAK (sequence error)01100000")
		require.Equal(t, "101", b.text(".changed"), "the PSN that the server expects")
		b.screenshot("learn") // docs/learn.png
	})

	inChromium("the keyboard does it all", func(t *testing.T) {
		b.open(server.URL + "/packet")
		b.press("ArrowDown")
		b.press("j")
		require.Equal(t, "ACK  psn 100", b.text("#chosen"))
		b.loading(func() { b.press("c") })
		require.Contains(t, b.text(".ladder"), "its ICRC is wrong")
		require.Contains(t, b.text(".ladder"), "the ACK timer expired")

		b.press("Tab") // from the chosen step to its actions
		b.press("Tab")
		require.Contains(t, b.text(":focus"), "Duplicate")
		b.loading(func() { b.press("Enter") })
		require.Contains(t, b.text(".ladder"), "already settled")

		b.open(server.URL + "/loss#mtu")
		b.loading(func() { b.press("ArrowUp") })
		require.Contains(t, b.text(".lost"), "psn 101  512 B", "the MTU changes and the fault stays")
		b.press("Tab")
		b.loading(func() { b.press("ArrowUp") })
		require.Equal(t, "512\n1.05ms", b.text("option:checked"))
	})

	inChromium("every lesson fits the window", func(t *testing.T) {
		defer b.resize(1400, 860)
		for name, width := range map[string]int{"laptop": 1200, "tablet": 1000, "phone": 400} {
			b.resize(width, 720)
			for _, l := range Lessons {
				b.open(server.URL + "/" + l.Name)
				var overflow int
				b.evaluate("document.documentElement.scrollWidth - innerWidth", &overflow)
				require.LessOrEqual(t, overflow, 0, "%s on a %s", l.Name, name)
				if l.Name == "loss" || l.Name == "cm" {
					b.screenshot(l.Name + "-" + name)
				}
			}
		}
	})

	openSaved := func(t *testing.T, page *ladder.Page) {
		var html bytes.Buffer
		require.NoError(t, page.WriteHTML(&html))
		name := filepath.Join(t.TempDir(), "saved.html")
		require.NoError(t, os.WriteFile(name, html.Bytes(), 0o600))
		b.open("file://" + name)
	}
	inChromium("a saved lesson stands alone", func(t *testing.T) {
		openSaved(t, play(t, "rnr", nil).Page())
		b.click(".step", "RNR NAK (wait")
		require.Contains(t, b.text("#detail"), "Syndrome")
		require.Empty(t, b.text("a, form"))
	})

	inChromium("text from a capture stays text", func(t *testing.T) {
		const markup = "</pre><u>x</u>"
		send := packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, DestQP: 2}}
		send.SetPayload([]byte(markup))
		var pcap bytes.Buffer
		w, host := capture.NewWriter(&pcap), netip.MustParseAddr("10.0.0.1")
		w.WritePacket(time.Now(), packet.Envelope{Src: host, Dst: host.Next()}, send.Append(nil))
		require.NoError(t, w.Close())
		var page report.Page
		result, err := analyze.Read(&pcap, analyze.Options{OnPacket: page.Add})
		require.NoError(t, err)
		openSaved(t, page.Finish(markup, result))
		require.Equal(t, markup, b.text("h1"))
		require.Contains(t, b.text("#detail"), markup)
		require.Empty(t, b.text("u"))
	})
}
