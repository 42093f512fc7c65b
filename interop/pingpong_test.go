//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// A match is one run of gorxe pingpong against the guest's stock program.
type match struct {
	transport   string
	family      lab.Family
	gorxeServes bool
	both        string // flags for both programs
	gorxe       string
	stock       string // replaces the right -g
}

func (m match) role() string {
	if m.gorxeServes {
		return "server"
	}
	return "client"
}

func (m match) start(t *testing.T) (gorxe, stock *lab.Process) {
	t.Helper()
	port := lab.Port()
	if m.stock == "" {
		m.stock = fmt.Sprint("-g ", lab.GuestGID(t, m.family.Guest))
	}
	// With -e the stock program sleeps, leaving the guest's one processor to rxe.
	stockCommand := fmt.Sprintf("ibv_%s_pingpong -e -p %d %s %s", m.transport, port, m.both, m.stock)
	args := strings.Fields(fmt.Sprintf("pingpong --qp %s --addr %v -p %d --timeout 500ms --idle 30s %s %s", m.transport, m.family.Host, port, m.both, m.gorxe))
	if m.gorxeServes {
		gorxe = lab.StartGorxe(t, args...)
		gorxe.WaitFor("waiting for a client")
		return gorxe, lab.StartGuest(t, "%s %v", stockCommand, m.family.Host)
	}
	stock = lab.StartGuest(t, "%s", stockCommand)
	lab.WaitGuestListening(t, port)
	// A stock server listens on IPv4 only, whatever its GID.
	return lab.StartGorxe(t, append(args, lab.GuestIPv4.String())...), stock
}

// play requires both programs to exchange iterations messages of size bytes, and to find them intact.
func (m match) play(t *testing.T, size, iterations int) {
	t.Helper()
	m.both += fmt.Sprintf(" -c -s %d -n %d", size, iterations)
	gorxe, stock := m.start(t)
	for _, output := range []string{gorxe.Succeed(), stock.Succeed()} {
		require.Contains(t, output, fmt.Sprintf("%d bytes in", 2*size*iterations))
		require.NotContains(t, output, "invalid data")
	}
}

func everyMatch(t *testing.T, transport string, test func(t *testing.T, m match)) {
	for _, family := range lab.Families {
		for _, serves := range []bool{false, true} {
			m := match{transport: transport, family: family, gorxeServes: serves}
			t.Run(family.Name+"/"+m.role(), func(t *testing.T) { test(t, m) })
		}
	}
}

func TestPingpongRC(t *testing.T) {
	everyMatch(t, "rc", func(t *testing.T, m match) {
		for size, iterations := range map[int]int{1: 20, 1501: 20, 4096: 20, 1_000_000: 2} {
			t.Run(fmt.Sprint(size), func(t *testing.T) { m.play(t, size, iterations) })
		}
		for _, flag := range []string{"--offload", "--no-offload"} {
			m.gorxe = flag
			t.Run(flag, func(t *testing.T) { m.play(t, 100_001, 20) })
		}
	})
}

func TestPingpongRCWithOtherFlags(t *testing.T) {
	for _, serves := range []bool{false, true} {
		m := match{transport: "rc", family: lab.IPv4, gorxeServes: serves, both: "-m 4096 -r 3", gorxe: "-e -g 1"}
		t.Run(m.role(), func(t *testing.T) { m.play(t, 10_000, 50) })
	}
}

func TestPingpongUC(t *testing.T) {
	everyMatch(t, "uc", func(t *testing.T, m match) { m.play(t, 4099, 20) })
}

func TestPingpongUD(t *testing.T) {
	everyMatch(t, "ud", func(t *testing.T, m match) { m.play(t, 1501, 20) })
}

// The mistakes that make two stock programs hang must end in advice.
func TestPingpongExplainsAWrongGID(t *testing.T) {
	for name, flag := range map[string]string{"link-local": "-g 0", "is zero": "-i 1", "different IP versions": fmt.Sprint("-g ", lab.GuestGID(t, lab.GuestIPv6))} {
		for _, serves := range []bool{false, true} {
			m := match{transport: "rc", family: lab.IPv4, gorxeServes: serves, stock: flag}
			t.Run(name+"/"+m.role(), func(t *testing.T) {
				gorxe, _ := m.start(t)
				require.Equal(t, 1, gorxe.Wait())
				require.Contains(t, gorxe.Output(), "-g")
				if serves { // a stock server hangs up without saying what its GID is
					require.Contains(t, gorxe.Output(), name)
				}
			})
		}
	}
}

func TestPingpongExplainsAnMTUMismatch(t *testing.T) {
	for _, serves := range []bool{false, true} {
		m := match{transport: "rc", family: lab.IPv4, gorxeServes: serves, both: "-s 10000", gorxe: "-m 4096"}
		t.Run(m.role(), func(t *testing.T) {
			gorxe, _ := m.start(t)
			require.Equal(t, 1, gorxe.Wait())
			require.Contains(t, gorxe.Output(), "same -m")
		})
	}
}

func TestTsharkDecodesPcap(t *testing.T) {
	for _, family := range lab.Families {
		t.Run(family.Name, func(t *testing.T) {
			file := filepath.Join(lab.TempDir(t), "pingpong.pcap")
			match{transport: "rc", family: family, gorxe: "--pcap " + file}.play(t, 2501, 1)
			got := tsharkFields(t, file, "ip.src", "ipv6.src", "ip.checksum.status", "infiniband.bth.opcode", "infiniband.bth.padcnt", "_ws.malformed")
			checksum := ""
			if family == lab.IPv4 {
				checksum = " 1" // good
			}
			// SEND First, Middle and Last, padded by 3, and an ACK, from each side. A resend only repeats a line.
			var want []string
			for _, source := range []fmt.Stringer{family.Host, family.Guest} {
				for _, header := range []string{"0 0", "1 0", "2 3", "17 0"} {
					want = append(want, fmt.Sprintf("%v%s %s", source, checksum, header))
				}
			}
			slices.Sort(got)
			require.ElementsMatch(t, want, slices.Compact(got))
		})
	}
}

// Kernel rxe could not live in a network namespace for years; gorxe needs nothing special.
func TestPingpongBetweenTwoNamespaces(t *testing.T) {
	var names [2]string
	for i := range names {
		names[i] = fmt.Sprintf("gorxe-veth-%d", lab.Port())
		lab.Host(t, "ip", "netns", "add", names[i])
		t.Cleanup(func() { require.NoError(t, exec.Command("ip", "netns", "del", names[i]).Run()) })
	}
	lab.Host(t, "ip", "-n", names[0], "link", "add", "veth", "type", "veth", "peer", "name", "veth", "netns", names[1])
	for i, name := range names {
		lab.Host(t, "ip", "-n", name, "addr", "add", fmt.Sprintf("198.51.100.%d/24", i+1), "dev", "veth")
		lab.Host(t, "ip", "-n", name, "addr", "add", fmt.Sprintf("2001:db8:1::%d/64", i+1), "dev", "veth", "nodad")
		lab.Host(t, "ip", "-n", name, "link", "set", "veth", "up")
	}
	pingpong := func(t *testing.T, namespace, flags string) *lab.Process {
		args := strings.Fields("netns exec " + namespace + " setpriv --reuid 65534 --regid 65534 --clear-groups")
		args = append(args, lab.Build(t, "cmd/gorxe"), "pingpong")
		return lab.Start(t, exec.Command("ip", append(args, strings.Fields(flags)...)...))
	}
	for _, server := range []string{"198.51.100.1", "2001:db8:1::1"} {
		t.Run(server, func(t *testing.T) {
			const flags = "-c -e -s 100000 -n 20 --timeout 500ms --idle 30s --json "
			first := pingpong(t, names[0], flags+"--addr "+server)
			first.WaitFor("waiting for a client")
			for _, p := range []*lab.Process{pingpong(t, names[1], flags+server), first} {
				p.Succeed()
				var report struct{ Bytes int }
				require.NoError(t, json.Unmarshal([]byte(p.Stdout()), &report))
				require.Equal(t, 4_000_000, report.Bytes)
			}
		})
	}
	t.Run("MTU too big for the link", func(t *testing.T) {
		p := pingpong(t, names[0], "-m 4096 --addr 198.51.100.1")
		require.NotZero(t, p.Wait())
		require.Contains(t, p.Output(), "1500")
		require.Contains(t, p.Output(), "ip link set veth mtu")
	})
}

// 208 KiB is all that Linux gives most users, and less than rxe sends at once.
func TestPingpongRCWithASmallSocketBuffer(t *testing.T) {
	match{transport: "rc", family: lab.IPv4, both: "-m 4096", gorxe: "--socket-buffer 208KiB"}.play(t, 1_000_000, 2)
}
