//go:build interop

package interop

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

var recordHost = flag.Bool("record-host", false, "rewrite "+hostRecords+" with the guest's answers")

// hostRecords holds what each probe printed on Linux 7.3. A guest of that version must still print the same.
const hostRecords = "testdata/host/linux-7.3/"

// A difference is a line of Linux's and the line that gorxe prints instead. Either may be empty.
type difference struct{ linux, gorxe string }

// hostProbes lists the programs in testdata/host, with all the differences that are meant.
var hostProbes = map[string][]difference{
	"files.py": {
		{`rxe0/node_desc: 'rxe\n'`, `rxe0/node_desc: 'gorxe\n'`},
		// rxe leaves out the flag for GIDs that are IP addresses, although they are.
		{`rxe0/ports/1/cap_mask: '0x00010000\n'`, `rxe0/ports/1/cap_mask: '0x04010000\n'`},
		// Counters that are read through an open folder are refreshed less often.
		{`rxe0/ports/1/hw_counters/lifespan: '12\n'`, `rxe0/ports/1/hw_counters/lifespan: '100\n'`},
		// Programs written for NICs look for the interface here.
		{"", `rxe0/device/net/INTERFACE/dev_port: '0\n'`},
		// Prometheus's node exporter 1.5 shows no device without these, and so fails on rxe.
		{"", `rxe0/board_id: 'gorxe\n'`}, {"", `rxe0/hca_type: 'gorxe\n'`},
		// This is how a nested gorxe run knows that it is one.
		{"", `rdma_cm/gorxe: '192.0.2.1\n'`},
	},
	"addresses.c": {{ // rxe has all the addresses of its interface, and our device has one, which is IPv4.
		"resolve fe80::1 from anywhere: ok, RDMA_CM_EVENT_ADDR_ERROR -110, after the timeout",
		"resolve fe80::1 from anywhere: ok, RDMA_CM_EVENT_ADDR_ERROR -19",
	}},
	"resources.py": nil,
	"netlink.py":   nil,
	"paging.c":     nil,
}

func TestRunAnswersAsLinuxDoes(t *testing.T) {
	askGuest := *recordHost || strings.HasPrefix(lab.Guest(t, "uname -r"), "7.3.")
	for source, differences := range hostProbes {
		t.Run(source, func(t *testing.T) {
			interpreter, program := prepareProbe(t, source)
			record := hostRecords + strings.TrimSuffix(source, filepath.Ext(source)) + ".txt"
			var live string
			if askGuest {
				lab.Host(t, "install", program, filepath.Join(lab.ShareDir(), "probe"))
				live = lab.Guest(t, "setpriv --reuid=65534 --regid=65534 --clear-groups %s /share/probe %v", interpreter, lab.GuestIPv4)
			}
			if *recordHost {
				require.NoError(t, os.WriteFile(record, []byte(live), 0o644))
			}
			linux, err := os.ReadFile(record)
			require.NoError(t, err)
			if askGuest {
				require.Equal(t, string(linux), live, "the record is stale; run this test with -record-host")
			}
			withEachInterceptor(t, func(t *testing.T) {
				probe := startRun(t, lab.HostIPv4, fmt.Sprint(interpreter, " ", program, " ", lab.HostIPv4))
				probe.Succeed()
				want, got := strings.Split(string(linux), "\n"), strings.Split(probe.Stdout(), "\n")
				for _, d := range differences {
					want, got = without(t, want, d.linux), without(t, got, d.gorxe)
				}
				assert.Equal(t, strings.Join(want, "\n"), strings.Join(got, "\n"))
			})
		})
	}
}

// prepareProbe returns a program that any user can run, and its interpreter if it needs one.
func prepareProbe(t *testing.T, source string) (interpreter, program string) {
	source, program = "testdata/host/"+source, filepath.Join(lab.TempDir(t), "probe")
	if filepath.Ext(source) == ".py" {
		lab.Host(t, "install", source, program)
		return "/usr/bin/python3", program
	}
	lab.Host(t, "gcc", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o", program, source, "-lrdmacm", "-libverbs")
	return "", program
}

// without removes a line, which must be there unless it is empty.
func without(t *testing.T, lines []string, line string) []string {
	if line == "" || !assert.Contains(t, lines, line) {
		return lines
	}
	return slices.DeleteFunc(lines, func(l string) bool { return l == line })
}

func TestRunShowsTheDeviceToTools(t *testing.T) { withEachInterceptor(t, testRunShowsTheDeviceToTools) }

func testRunShowsTheDeviceToTools(t *testing.T) {
	const device = "/sys/class/infiniband/rxe0"
	cases := map[string]string{
		"ibstat":                                `(?s)CA 'rxe0'.*State: Active.*Physical state: LinkUp.*Link layer: Ethernet`,
		"rdma link":                             `^link rxe0/1 state ACTIVE physical_state LINK_UP netdev lo \n$`,
		"realpath " + device + "/ports/1":       `^/sys/devices/virtual/infiniband/rxe0/ports/1\n$`,
		"ls -l /sys/class/infiniband":           ` rxe0 -> \.\./\.\./devices/virtual/infiniband/rxe0\n$`,
		"cat /sys/class/infiniband/*/p*/*/s*te": `^4: ACTIVE\n$`,
	}
	const wildcard = "rping -s & until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done; rdma resource show cm_id; kill $!"
	cases[wildcard] = `^link rxe0/- cm-idn \d+ state LISTEN ps TCP pid \d+ comm rping src-addr 0.0.0.0:7174 \n$` // once, as on Linux
	if runInterceptor == "library" {                                                                             // the filter cannot change a program's directory
		cases["ibstatus"] = `(?s)'rxe0' port 1 status:.*4: ACTIVE.*Ethernet`
		cases["cd "+device+"/ports && pwd -P && cat 1/state"] = `^/sys/devices/virtual/infiniband/rxe0/ports\n4: ACTIVE\n$`
	}
	for script, want := range cases {
		assert.Regexp(t, want, startRunArgs(t, runServerAddr, "bash", "-c", "PATH=$PATH:/usr/sbin; "+script).Succeed(), script)
	}
}

// The list is far longer than a socket's buffer.
func TestRunListsManyResources(t *testing.T) {
	const script = `
import subprocess, pyverbs.device, pyverbs.pd
context = pyverbs.device.Context(name="rxe1")
held = [pyverbs.pd.PD(context) for _ in range(3000)]
subprocess.run(["rdma", "resource", "show", "pd"], check=True)`
	withEachInterceptor(t, func(t *testing.T) {
		list := startRunArgs(t, runServerAddr, "--devices", "2", "/usr/bin/python3", "-c", script).Succeed()
		assert.Equal(t, 3000, strings.Count(list, "dev rxe1 pdn "))
		assert.NotContains(t, list, "rxe0")
	})
}

func TestRunTellsAnIdleProgramOfItsLink(t *testing.T) {
	withEachInterceptor(t, testRunTellsAnIdleProgramOfItsLink)
}

func testRunTellsAnIdleProgramOfItsLink(t *testing.T) {
	addr := addVeth(t)
	// After each event, three ways of asking must agree with it.
	watcher := startRunArgs(t, addr, "sh", "-c", `stdbuf -oL ibv_asyncwatch | while read -r line; do
		echo $line / $(ibv_devinfo | grep -o 'PORT_[A-Z]*') / $(cat /sys/class/infiniband/rxe0/ports/1/state) / $(rdma link | cut -d' ' -f4,6); done`)
	watcher.WaitFor(" / PORT_ACTIVE / 4: ACTIVE / ACTIVE LINK_UP")
	lab.Host(t, "ip", "link", "set", "far0", "down")
	watcher.WaitFor("IBV_EVENT_PORT_ERR (10), port 1 / PORT_DOWN / 1: DOWN / DOWN DISABLED")
	lab.Host(t, "ip", "link", "set", "far0", "up")
	watcher.WaitFor("IBV_EVENT_PORT_ACTIVE (9), port 1 / PORT_ACTIVE / 4: ACTIVE / ACTIVE LINK_UP")
	assert.Equal(t, 2, strings.Count(watcher.Stdout(), "IBV_EVENT"), "each is told once")
}

// addVeth returns the address of a new interface, whose other end is far0.
func addVeth(t *testing.T) netip.Addr {
	addr := netip.MustParseAddr("203.0.113.1")
	lab.Host(t, "ip", "link", "add", "near0", "up", "type", "veth", "peer", "name", "far0")
	t.Cleanup(func() { assert.NoError(t, exec.Command("ip", "link", "delete", "near0").Run()) })
	lab.Host(t, "ip", "link", "set", "far0", "up")
	lab.Host(t, "ip", "addr", "add", addr.String()+"/24", "dev", "near0")
	return addr
}

// libfabric offers connected endpoints only if it can bind 127.0.0.1.
func TestRunLibfabric(t *testing.T) { withEachInterceptor(t, testRunLibfabric) }

func testRunLibfabric(t *testing.T) {
	for _, endpoint := range []string{"verbs -e dgram", "verbs -e msg", "verbs;ofi_rxm -e rdm"} {
		t.Run(endpoint, func(t *testing.T) {
			provider, kind, _ := strings.Cut(endpoint, " ")
			script := runPlaceholders(lab.HostIPv4)(`pingpong() { fi_pingpong -p "$0" ` + kind + ` -c -I 20 -S 900 "$@"; }
				pingpong -B PORT & until ss -Hltn sport PORT | grep -q .; do kill -0 $! && sleep 0.05 || exit 1; done
				pingpong -P PORT SERVER && wait $!`)
			assert.Regexp(t, `(?m)^900 +20 +=20 `, startRunArgs(t, lab.HostIPv4, "sh", "-c", script, provider).Succeed())
		})
	}
}
