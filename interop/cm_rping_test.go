//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// cmWaitGuestListening waits until something in the guest listens on a port of its connection manager.
func cmWaitGuestListening(t *testing.T, port int) {
	listening := regexp.MustCompile(fmt.Sprintf(`state LISTEN .*src-addr \S*:%d\b`, port))
	lab.Eventually(t, "the guest's CM listener", func() bool { return listening.MatchString(lab.Guest(t, "rdma resource show cm_id")) })
}

// Both ends print every ping, so each checks the other's idea of the pattern too.
func cmRequireSamePings(t *testing.T, count int, client, server string) {
	pings := regexp.MustCompile(`ping data: (.*)`)
	var texts [2][]string
	for i, output := range []string{client, server} {
		for _, match := range pings.FindAllStringSubmatch(output, -1) {
			texts[i] = append(texts[i], match[1])
		}
	}
	require.Len(t, texts[0], count)
	require.Equal(t, texts[0], texts[1])
}

func TestCMRping(t *testing.T) {
	const count = 60 // the pattern's first letter comes round after 58
	for _, family := range lab.Families {
		size := map[bool]int{true: 64, false: 10001}[family == lab.IPv4]
		t.Run(family.Name+"/gorxe serves", func(t *testing.T) {
			port := lab.Port()
			server := lab.StartGorxe(t, "rping", "-s", "-a", family.Host.String(), "-p", strconv.Itoa(port), "-vV")
			server.WaitFor("listening on")
			client := lab.Guest(t, "rping -c -a %v -p %d -C %d -S %d -vV 2>/dev/null", family.Host, port, count, size)
			cmRequireSamePings(t, count, client, server.Succeed())
			require.Regexp(t, `(?m)^60 pings with .* data validated$`, server.Stdout())
		})
		t.Run(family.Name+"/gorxe calls", func(t *testing.T) {
			port := lab.Port()
			server := lab.StartGuest(t, "rping -s -a %v -p %d -S %d -vV 2>/dev/null", family.Guest, port, size)
			cmWaitGuestListening(t, port)
			client := lab.StartGorxe(t, "rping", "-c", "-a", family.Guest.String(), "-p", strconv.Itoa(port), "-C", strconv.Itoa(count), "-S", strconv.Itoa(size), "-vV")
			cmRequireSamePings(t, count, client.Succeed(), server.Succeed())
		})
	}
}

func TestCMRpingPersistentServer(t *testing.T) {
	port := lab.Port()
	server := lab.StartGorxe(t, "rping", "-sPV", "-a", lab.HostIPv4.String(), "-p", strconv.Itoa(port))
	server.WaitFor("listening on")
	lab.Guest(t, "ping() { rping -c -a %v -p %d -V \"$@\"; }; ping -C 7 -S 65535 & ping -C 8 -q && wait $!", lab.HostIPv4, port)
	server.WaitFor("7 pings")
	server.WaitFor("8 pings")

	// It also tells the kernel that nobody listens on another port.
	closed := lab.StartGuest(t, "rping -c -a %v -p %d -C 1", lab.HostIPv4, lab.Port())
	require.NotZero(t, closed.Wait())
	require.Contains(t, closed.Output(), "RDMA_CM_EVENT_REJECTED, error 8")
	server.Signal(syscall.SIGINT)
	server.Succeed()
}

func TestCMRpingNamesAClosedPort(t *testing.T) {
	client := lab.StartGorxe(t, "rping", "-c", "-a", lab.GuestIPv4.String(), "-p", strconv.Itoa(lab.Port()))
	require.Equal(t, 1, client.Wait())
	require.Contains(t, client.Output(), "rejected with reason 8: nobody is listening on that port")
}

// gorxe's first SEND is its REQ, and its second the RTU.
func TestCMRpingAfterLoss(t *testing.T) {
	for _, faults := range []string{"drop=send:1", "drop=send:2", "dup=100%"} {
		t.Run(faults, func(t *testing.T) {
			port := lab.Port()
			server := lab.StartGuest(t, "rping -s -a %v -p %d", lab.GuestIPv4, port)
			cmWaitGuestListening(t, port)
			client := lab.StartGorxe(t, "rping", "-cV", "-a", lab.GuestIPv4.String(), "-p", strconv.Itoa(port), "-C", "3", "--json", "--faults", faults)
			client.Succeed()
			server.Succeed()
			var result struct {
				Peer      netip.AddrPort
				Pings     int
				Validated bool
			}
			require.NoError(t, json.Unmarshal([]byte(client.Stdout()), &result))
			require.Equal(t, netip.AddrPortFrom(lab.GuestIPv4, uint16(port)), result.Peer)
			require.Equal(t, 3, result.Pings)
			require.True(t, result.Validated)
		})
	}
}

// A server's first SEND is its REP.
func TestCMRpingServerAfterLoss(t *testing.T) {
	for _, faults := range []string{"drop=send:1", "dup=100%"} {
		t.Run(faults, func(t *testing.T) {
			port := lab.Port()
			server := lab.StartGorxe(t, "rping", "-sV", "-a", lab.HostIPv4.String(), "-p", strconv.Itoa(port), "--faults", faults)
			server.WaitFor("listening on")
			lab.Guest(t, "rping -cV -a %v -p %d -C 3", lab.HostIPv4, port)
			require.Regexp(t, `(?m)^3 pings with .* data validated$`, server.Succeed())
		})
	}
}
