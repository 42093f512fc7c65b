//go:build interop

package interop

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// startOnStream starts gorxe, as the user nobody, with the guest at the other end of its link.
func startOnStream(t *testing.T, format string, args ...any) *lab.Process {
	t.Helper()
	socket := filepath.Join(lab.TempDir(t), "s")
	gorxe := lab.StartGorxe(t, append(strings.Fields(fmt.Sprintf(format, args...)), "--link", "stream:"+socket)...)
	lab.Eventually(t, "gorxe's socket", func() bool {
		found, _ := filepath.Glob(socket)
		return len(found) > 0
	})
	lab.PlugStream(t, socket)
	return gorxe
}

func TestStreamLinkToTheKernel(t *testing.T) {
	lab.AddStreamDevice(t)
	for _, family := range lab.StreamFamilies {
		const pings = "-C 20 -S 10001 -vV" // each is SENDs, a READ and a WRITE
		t.Run("rping/"+family.Name+"/gorxe serves", func(t *testing.T) {
			port := lab.Port()
			server := startOnStream(t, "rping -s -a %v -p %d -vV", family.Host, port)
			server.WaitFor("listening on")
			client := lab.Guest(t, "rping -c -a %v -p %d %s 2>/dev/null", family.Host, port, pings)
			cmRequireSamePings(t, 20, client, server.Succeed())
		})
		t.Run("rping/"+family.Name+"/gorxe calls", func(t *testing.T) {
			port := lab.Port()
			server := lab.StartGuest(t, "rping -s -a %v -p %d -S 10001 -vV 2>/dev/null", family.Guest, port)
			cmWaitGuestListening(t, port)
			client := startOnStream(t, "rping -c -a %v --addr %v -p %d %s", family.Guest, family.Host, port, pings)
			cmRequireSamePings(t, 20, client.Succeed(), server.Succeed())
		})
	}

	family := lab.StreamFamilies[0]
	t.Run("pingpong", func(t *testing.T) { // only its TCP connection takes the first link
		port := lab.Port()
		const both = "-c -m 4096 -s 65536 -n 20"
		stock := lab.StartGuest(t, "ibv_rc_pingpong -d %s -g %d -e -p %d %s", lab.StreamDevice, lab.StreamGID(t, family.Guest), port, both)
		lab.WaitGuestListening(t, port)
		gorxe := startOnStream(t, "pingpong --addr %v -p %d --timeout 500ms --idle 30s %s %v", family.Host, port, both, lab.GuestIPv4)
		for _, output := range []string{gorxe.Succeed(), stock.Succeed()} {
			require.Contains(t, output, strconv.Itoa(2*65536*20)+" bytes in")
			require.NotContains(t, output, "invalid data")
		}
	})

	t.Run("conform", func(t *testing.T) {
		lab.AgentAddress(t) // puts the program in the guest
		address, token := netip.AddrPortFrom(lab.GuestIPv4, uint16(lab.Port())), rand.Text()
		lab.StartGuest(t, "exec /tmp/gorxe-agent -d %s --listen %v --token %s", lab.StreamDevice, address, token).WaitFor("listening on")
		tester := startOnStream(t, "conform --agent %v --token %s --addr %v --time-scale 1.5 --pcap-dir %s --run %s",
			address, token, family.Host, lab.TempDir(t), "icrc|dont-fragment|/mtu/4096|cm/.*/data")
		require.GreaterOrEqual(t, strings.Count(tester.Succeed(), " pass "), 12)
		require.NotContains(t, tester.Output(), " skip ")
	})
}
