//go:build interop

package interop

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorxe/gorxe/internal/testing/lab"
)

// captureLink records the next count packets on the link that match a tcpdump
// filter. The function returned waits for them and returns the file's name.
func captureLink(t *testing.T, count, filter string) func() string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "link.pcap")
	tcpdump := lab.Start(t, exec.Command("tcpdump", "-Z", "root", "--immediate-mode", "-i", lab.HostLink, "-c", count, "-w", file, filter))
	tcpdump.WaitFor("listening on")
	return func() string {
		tcpdump.Succeed()
		return file
	}
}

// tsharkFields returns one line for each packet, with the named fields separated by spaces.
func tsharkFields(t *testing.T, file string, fields ...string) []string {
	t.Helper()
	args := []string{"-n", "-r", file, "-o", "ip.check_checksum:TRUE", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	var lines []string
	for line := range strings.Lines(lab.Host(t, "tshark", args...)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}
