//go:build interop && linux

package lab

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The two ends of the link, whose MTU is 4200.
var (
	HostIPv4  = netip.MustParseAddr("192.0.2.1")
	HostIPv6  = netip.MustParseAddr("2001:db8::1")
	GuestIPv4 = netip.MustParseAddr("192.0.2.2")
	GuestIPv6 = netip.MustParseAddr("2001:db8::2")
)

// Interface names.
const (
	HostLink  = "tap0"
	GuestLink = "eth0"
)

// A Family is the link's pair of addresses in one IP version.
type Family struct {
	Name        string
	Host, Guest netip.Addr
}

// The link's address families.
var (
	IPv4     = Family{"IPv4", HostIPv4, GuestIPv4}
	IPv6     = Family{"IPv6", HostIPv6, GuestIPv6}
	Families = []Family{IPv4, IPv6}
)

// Patience bounds every wait. It is long because the guest is emulated.
const Patience = 60 * time.Second

var (
	scratch  string // readable by every user; holds built programs and TempDirs
	built    = map[string]string{}
	lastPort atomic.Uint32
)

// Main is the body of TestMain. Outside the lab it fails: these tests never skip.
func Main(m *testing.M) int {
	_, err := net.InterfaceByName(HostLink)
	if err != nil || os.Getenv("RXE_LAB_DIR") == "" {
		fmt.Fprintln(os.Stderr, "these tests need the kernel lab: run them with lab/interop")
		return 1
	}
	// Not under $TMPDIR, which may be closed to other users.
	if scratch, err = os.MkdirTemp("/tmp", "gorxe-interop-"); err == nil {
		defer os.RemoveAll(scratch)
		err = os.Chmod(scratch, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer stopAgent()
	return m.Run()
}

// ShareDir returns the directory that the guest sees as /share.
func ShareDir() string { return filepath.Join(os.Getenv("RXE_LAB_DIR"), "share") }

// TempDir returns a new directory that the unprivileged user can write to.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "test-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chown(dir, nobody, nobody))
	return dir
}

// Port returns a port number that this run has not used, below the ephemeral range.
func Port() int { return 20000 + os.Getpid()%10*1000 + int(lastPort.Add(1)) }

// Build builds one of the project's commands, such as "cmd/gorxe", once in a
// run, and returns the path of a program that any user can run.
func Build(t testing.TB, pkg string, tags ...string) string {
	t.Helper()
	if program, ok := built[pkg]; ok {
		return program
	}
	program := filepath.Join(scratch, path.Base(pkg))
	output, err := exec.Command("go", "build", "-buildvcs=false", "-tags", strings.Join(tags, ","),
		"-o", program, "github.com/gorxe/gorxe/"+pkg).CombinedOutput()
	require.NoError(t, err, "building %s:\n%s", pkg, output)
	require.NoError(t, os.Chmod(program, 0o755))
	built[pkg] = program
	return program
}

// Eventually waits until done reports true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for %s", Patience, what)
		}
	}
}
