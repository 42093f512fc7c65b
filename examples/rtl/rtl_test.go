//go:build rtl && linux

package rtl_test

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/conformance"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/rxe"
)

// workshop returns a folder with gorxe and a copy of the hardware's sources, in which any user may work.
func workshop(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "gorxe-rtl-") // not under $TMPDIR, which may be closed to other users
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o777))
	succeed(t, exec.Command("go", "build", "-buildvcs=false", "-o", dir, "../../cmd/gorxe"))
	succeed(t, exec.Command("sh", "-c", `cd ../.. && cp -r --parents hdl examples/rtl/*.sv examples/rtl/run "$0" && chmod -R a+rX "$0"`, dir))
	return dir
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

type report struct{ Cases []conformance.Result }

func (r report) names(outcome conformance.Outcome) (names []string) {
	for _, c := range r.Cases {
		if c.Outcome == outcome {
			names = append(names, c.Name)
		}
	}
	return names
}

// suite runs the example's one command, never as root.
func suite(t *testing.T, dir, bug string, status int, args ...string) (r report) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "examples/rtl/run", append(args, "--json")...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+dir, "TMPDIR=/tmp", "GORXE=./gorxe", "BUILD=build", "BUG="+bug)
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, _ := cmd.Output()
	require.Equal(t, status, cmd.ProcessState.ExitCode(), "%s", &stderr)
	require.NoError(t, json.Unmarshal(stdout, &r), "%s", &stderr)
	return r
}

func TestResponder(t *testing.T) {
	dir := workshop(t)
	good := suite(t, dir, "", 0)
	require.GreaterOrEqual(t, len(good.names(conformance.Pass)), 80)
	require.Subset(t, good.names(conformance.Pass), []string{"responder/ip/well-formed", "responder/ip/drops-checksum", "responder/ip/drops-options"})
	require.Equal(t, good, suite(t, dir, "", 0), "a run repeats to the nanosecond")

	// Each bug fails the case that is meant for it. Those listed after that one meet it on their way.
	for bug, cases := range map[string][]string{
		"icrc_skips_padding": {"responder/icrc/sent", "responder/read/padding"},
		"naks_every_packet":  {"responder/gap/one-nak"},
		"repeats_duplicates": {"responder/atomic/duplicate-add", "responder/atomic/duplicate-swap"},
		"psn_does_not_wrap":  {"responder/wrap/gap", "responder/wrap/read", "responder/wrap/duplicate", "responder/duplicate/far-behind"},
		"checks_start_only":  {"responder/access/write-past-end", "responder/access/read-past-end", "responder/access/whole-length"},
	} {
		t.Run(bug, func(t *testing.T) {
			require.ElementsMatch(t, cases, suite(t, dir, bug, 1).names(conformance.Fail))
		})
	}
	findRareBugs(t, dir)
}

func findRareBugs(t *testing.T, dir string) {
	random := []string{"--random", "500", "--seed", "1"}
	require.Len(t, suite(t, dir, "", 0, "--random", "100", "--seed", "1").names(conformance.Pass), 1)

	// What each one's shrunk case cannot do without.
	for bug, needs := range map[string]string{
		"slips_at_4k":          `write \d+ at=`,
		"miscounts_read":       `read (2047|3071|4095) `,
		"replay_moves_write":   `(?s)read .*ackreq=1.*repeat`,
		"nak_forgets_atomic":   `(?s)nak-sequence.*repeat`,
		"atomic_tears_at_line": `(fetch-add|cmp-swap) .*at=`,
	} {
		t.Run(bug, func(t *testing.T) {
			suite(t, dir, bug, 0)
			failure := suite(t, dir, bug, 1, random...).Cases[0]
			require.Regexp(t, needs, failure.Script)
			require.LessOrEqual(t, strings.Count(failure.Script, "\n"), 15, failure.Script)
			saved, _, _ := strings.Cut(failure.Line, ":")
			require.Equal(t, failure.Line, suite(t, dir, bug, 1, saved).Cases[0].Line)
			suite(t, dir, "", 0, saved)
		})
	}
}

// A queue pair that is connected to itself through a mirror has every byte cross the testbench's side twice.
func TestBenchesCarryPackets(t *testing.T) {
	dir := workshop(t)
	succeed(t, exec.Command(dir+"/gorxe", "vectors", dir))
	succeed(t, exec.Command("verilator", "--binary", "-j", "2", "-Wall", "-Wno-UNUSEDPARAM", "--timescale", "1ns/1ps", "--top-module", "mirror", "--Mdir", dir, "-I"+dir,
		"roce_pkg.sv", dir+"/hdl/testdata/mirror.sv", dir+"/hdl/gorxe_stream.sv", dir+"/hdl/gorxe_stream.c"))
	for name, testbench := range map[string]func(address string) *exec.Cmd{
		"SystemVerilog": func(address string) *exec.Cmd {
			return exec.CommandContext(t.Context(), dir+"/Vmirror", "+gorxe="+address, "+vectors="+dir)
		},
		"Python": func(address string) *exec.Cmd {
			return exec.CommandContext(t.Context(), "env", "PYTHONPATH="+dir+"/hdl", "python3", dir+"/hdl/testdata/mirror.py", address)
		},
	} {
		for _, link := range []string{filepath.Join(dir, "s") + ",clock", filepath.Join(dir, "s"), freePort(t) + ",clock"} {
			address, _, _ := strings.Cut(link, ",")
			var output bytes.Buffer
			cmd := testbench(address)
			cmd.Stdout, cmd.Stderr = &output, &output
			require.NoError(t, cmd.Start())
			talkToSelf(t, "stream:"+link+",bth")
			require.NoError(t, cmd.Wait(), "%s on %s: %s", name, link, &output)
			if name == "SystemVerilog" {
				require.Contains(t, output.String(), "59 vectors agree, with 0 words left")
			}
		}
	}
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func talkToSelf(t *testing.T, link string) {
	const size = 20001
	h := rxetest.NewHost(t, rxetest.Must(rxe.Open(rxe.Config{Link: rxe.Link(link)})), 3*size)
	self := h.QP.Endpoint()
	self.Addr = self.Addr.Next()
	require.NoError(t, h.QP.Connect(self, func(a *rxe.Attr) { a.Timeout = 22 })) // 17 s, for the testbench to start
	data := rxetest.Fill(h.MR.Bytes()[:size], 1)
	h.Do(rxe.SendWR{Op: rxe.OpWrite, SGEs: h.SGEs(0, size), Remote: h.MR.Remote(size)})
	h.Do(rxe.SendWR{Op: rxe.OpRead, SGEs: h.SGEs(2*size, size), Remote: h.MR.Remote(size)})
	require.NoError(t, h.Close())
	require.Equal(t, slices.Repeat(data, 3), h.MR.Bytes())
}
